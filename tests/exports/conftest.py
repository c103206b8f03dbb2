from cohort_fixtures import analyze_exams, run_cohort, write_exam  # noqa: F401
