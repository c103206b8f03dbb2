"""Telling real study dates from the placeholders that de-identification writes."""

MIN_PLAUSIBLE_DATE = "1950"  # anonymisers write 1900-01-01 and similar dates


def is_plausible_date(study_date: str) -> bool:
    """Return whether a study date is neither missing nor a placeholder.

    Args:
        study_date: YYYY-MM-DD, or blank.
    """
    return study_date > MIN_PLAUSIBLE_DATE
