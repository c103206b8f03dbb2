"""Detection of the placeholder IDs and birth dates that anonymisers write."""

import re
from datetime import date

_PLACEHOLDER_ID = re.compile(
    r"0*|9{4,}|x+|anon(ym(ous|i[sz]ed)?)?(patient|id)?|unknown|none|null|nan?|removed|redacted|deidentified"
    r"|patient(id)?|noid|test|dummy"
)
_LATEST_PLACEHOLDER_BIRTH_DATE = date(1901, 1, 1)
_UNIX_EPOCH = date(1970, 1, 1)


def is_placeholder_id(identifier: str) -> bool:
    """Return whether an ID is blank, or is one that the de-identified files of different patients share.

    Args:
        identifier: A patient ID or accession number. Letter case and punctuation are ignored.
    """
    return bool(_PLACEHOLDER_ID.fullmatch(re.sub(r"[\W_]", "", identifier.lower())))


def is_placeholder_birth_date(birth_date: date, study_date: date | None) -> bool:
    """Return whether a birth date is a common placeholder, or does not precede the study.

    Args:
        birth_date: PatientBirthDate.
        study_date: StudyDate, or None to compare with today.
    """
    is_common_placeholder = birth_date <= _LATEST_PLACEHOLDER_BIRTH_DATE or birth_date == _UNIX_EPOCH
    return is_common_placeholder or birth_date >= (study_date or date.today())
