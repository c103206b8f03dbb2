from exams import analyze_studies, quick_analyze, write_view  # noqa: F401
