from cohort_fixtures import analyze_exams, write_exam  # noqa: F401
