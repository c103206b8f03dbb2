"""What the name and the values of a user's column say about whether it may enter a de-identified export.

An undeclared column passes only if it matches an allowlist here. The patterns of identifying names are a second
guard, for a column that was declared by mistake.
"""

import re
from collections.abc import Collection
from decimal import Decimal

from mammoseg.exports.pseudonyms import AGE_CAP
from mammoseg.tables.dates import contains_date
from mammoseg.tables.id_columns import ID_LIKE_NAME
from mammoseg.tables.numbers import has_leading_zeros, may_be_code_lists, parse_numbers
from mammoseg.tables.reader import get_column_key

UNITS_PER_YEAR = {"y": Decimal(1), "m": Decimal(12), "w": Decimal("52.1775"), "d": Decimal("365.2425")}

# Column names are in snake case. A key is a name without its underscores, as a heading in camel case gives.
_IDENTIFYING_TOKEN = re.compile(
    r"(^|_)(dob|yob|born|mrn|ssn|nhs|uid|zip\d*|plz|tel|fax|mobile|initials)(_|$)|(^|_)(path|mask)$"
)
_IDENTIFYING_KEY = re.compile(
    r"birth(date|day|month|year|yr|dt|time)|(date|day|month|year)(of)?birth|^(dob|yob|birth|name)$|(patient|pt)(dob|yob)"
    r"|geburts(datum|tag|jahr)|gebdat|jahrgang|naissance|nacimiento|nascita"
    r"|accession|instanceuid|(nhs|mrn|ssn|chi)(number|num|no|id)|medicalrecord|socialsecurity|nationalid|passport"
    r"|(hospital|patient|insurance|medicare)(number|num|no|id)$"
    r"|zipcode|postcode|postalcode|postleitzahl|address|phone|email"
    r"|(first|last|sur|fore|full|middle|maiden|patient|patients|family|given)name"
)
_AGE_TOKEN = re.compile(r"(^|_)(patients?|pt)?ages?(\d|_|$|at|in|years|yrs|months|weeks|days)")
_PLAIN_AGE_NAME = re.compile(r"(^|_)(patients?|pt)?age(_?(in_?)?(years|yrs|y)|\d|_?at.+)?$")
# A unit that follows a number or `at` is a time point, as in age_at_6_months and age_at_month_6.
_AGE_UNIT = re.compile(
    r"(?:^|(?<!\d)(?<!at)_|age|agein)(?:(m)(?:onths?|ths?|os?)|(w)(?:eeks?|ks?)|(d)ays?)(?:$|_?at|_old)|age_([mwd])$"
)
_DATE_NAME = re.compile(r"(^|_)(date|datum|fecha|dt(_|$))|(?<!candi)(?<!vali)(date|datum)$")
_DATE_PART_NAME = re.compile(r"(day|month|year)(_|$)|(^|_)(yr|yy|dd|week)(_|$)")
# Measurements that are often 90 or more, and so could otherwise be ages.
_MEASUREMENT_TOKEN = re.compile(
    r"(^|_)(sbp|dbp|bp|systolic|diastolic|pressure|pulse|heart_rate|weight|height|waist|cholesterol|ldl|hdl"
    r"|triglycerides?|glucose|egfr|creatinine)(_|$)"
)
_MAX_MEASUREMENT = 1000
_SAFE_WORDS = frozenset(
    {
        *("yes", "no", "true", "false", "present", "absent", "positive", "negative", "pos", "neg", "none", "other"),
        *("female", "male", "left", "right", "both", "never", "former", "current", "ever", "pre", "peri", "post"),
        *("low", "medium", "high", "normal", "abnormal", "mild", "moderate", "severe", "benign", "malignant"),
        *("alive", "dead", "case", "control", "train", "val", "test", "i", "ii", "iii", "iv", "+"),
    }
)


def is_identifying_name(name: str) -> bool:
    """Return whether a column's name denotes a direct identifier, a birth date or an address.

    Args:
        name: A normalized column name.
    """
    return bool(_IDENTIFYING_TOKEN.search(name) or _IDENTIFYING_KEY.search(get_column_key(name)))


def is_date_name(name: str) -> bool:
    """Return whether a column's name says that it holds dates.

    Args:
        name: A normalized column name.
    """
    return bool(_DATE_NAME.search(name))


def is_age_name(name: str) -> bool:
    """Return whether a column's name contains the word `age`.

    Args:
        name: A normalized column name.
    """
    return bool(_AGE_TOKEN.search(name))


def is_age_in_years_name(name: str) -> bool:
    """Return whether a column's name can only denote an age in years, as `PatientAge` and `age_at_infarct` do.

    Args:
        name: A normalized column name.
    """
    return bool(_PLAIN_AGE_NAME.search(name)) and get_age_unit(name) == "y"


def get_age_unit(name: str) -> str:
    """Return the key of `UNITS_PER_YEAR` that a column's name states. The default is years.

    Args:
        name: The normalized name of a column of ages.
    """
    match = _AGE_UNIT.search(name)
    return next(filter(None, match.groups())) if match else "y"


def infer_safe_type(name: str, values: Collection[str]) -> str | None:
    """Return the type of an undeclared column that is plainly safe, plainly an age or plainly a date, or else None.

    Args:
        name: A normalized column name.
        values: The column's distinct values, without those that mark a missing value.
    """
    if all(value in ("0", "1") for value in values):
        return "number"
    if all(value.lower() in _SAFE_WORDS or re.fullmatch(r"[A-Za-z01]", value) for value in values):
        return "category"
    if is_age_in_years_name(name):
        return "age"
    if all(map(contains_date, values)):
        could_be_identifiers = any(value.isdecimal() for value in values)
        return "date" if is_date_name(name) or not could_be_identifiers else None
    return "number" if _are_safe_numbers(name, values) else None


def _are_safe_numbers(name: str, values: Collection[str]) -> bool:
    """A number below `AGE_CAP` is no high age, year, serial date or postal code, whatever the column is called."""
    if ID_LIKE_NAME.search(name) or is_date_name(name) or _DATE_PART_NAME.search(name):
        return False
    if has_leading_zeros(values) or may_be_code_lists(values, delimiter=""):
        return False
    try:
        numbers = parse_numbers(values)
    except ValueError:
        return False
    is_measurement = _MEASUREMENT_TOKEN.search(name) and not is_age_name(name)
    limit = _MAX_MEASUREMENT if is_measurement else AGE_CAP
    return all(abs(number) < limit for number in numbers.values())
