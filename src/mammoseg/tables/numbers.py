"""Numbers in a user's own columns: decimal commas and thousands separators, inferred for a whole column."""

import re
import unicodedata
from collections.abc import Collection
from decimal import Decimal
from itertools import pairwise

# Thousands may be grouped by the other separator, a space or an apostrophe.
_PATTERNS_BY_DECIMAL_SEPARATOR = {
    ".": re.compile(r"[-+]?([1-9]\d{0,2}([, ']\d{3})+(\.\d+)?|\d+(\.\d+)?|\.\d+)([Ee][-+]?\d{1,3})?"),
    ",": re.compile(r"[-+]?([1-9]\d{0,2}([. ']\d{3})+(,\d+)?|\d+(,\d+)?)([Ee][-+]?\d{1,3})?"),
}


def is_number(value: str) -> bool:
    """Return whether a value is a number with either decimal separator.

    Args:
        value: The text of one cell.
    """
    text = _normalize_characters(value)
    return any(pattern.fullmatch(text) for pattern in _PATTERNS_BY_DECIMAL_SEPARATOR.values())


def parse_numbers(values: Collection[str]) -> dict[str, Decimal]:
    """Return the number for each value of a column, or raise ValueError with the first value that prevents it.

    Where both separators fit, 1.234 has a decimal point, and 1,234 is ambiguous.

    Args:
        values: The text of the column's non-blank cells.
    """
    texts = {value: _normalize_characters(value) for value in values}
    separators = list(_PATTERNS_BY_DECIMAL_SEPARATOR)
    for value, text in texts.items():
        separators = [
            separator for separator in separators if _PATTERNS_BY_DECIMAL_SEPARATOR[separator].fullmatch(text)
        ]
        if not separators:
            raise ValueError(f"{value[:80]!r} is not a number, or has another decimal separator than the others")
    if len(separators) > 1:
        for value, text in texts.items():
            if "," in text:
                raise ValueError(f"{value!r} could have a decimal comma or a thousands separator")
    separator = separators[0]
    return {
        value: Decimal(re.sub(rf"[^-+\dEe{separator}]", "", text).replace(separator, "."))
        for value, text in texts.items()
    }


def may_be_code_lists(values: Collection[str], delimiter: str) -> bool:
    """Return whether a column's commas could separate the codes of a multiple-choice answer, as in 1,3.

    Such codes are small, distinct and usually ascending. A file that is not comma-separated probably comes from a
    locale with decimal commas, so there only ascending codes count.

    Args:
        values: The text of the column's non-blank cells.
        delimiter: The file's field delimiter, or blank for a workbook.
    """
    if not any("," in value for value in values):
        return False
    for value in values:
        if not re.fullmatch(r"0|[1-9]\d?(,[1-9]\d?)*", value):
            return False
        codes = [int(code) for code in value.split(",")]
        is_ascending = all(first < second for first, second in pairwise(codes))
        are_distinct_digits = max(codes) < 10 and len(set(codes)) == len(codes)
        if not (is_ascending or (are_distinct_digits and delimiter in (",", ""))):
            return False
    return True


def has_leading_zeros(values: Collection[str]) -> bool:
    """Return whether any value is a code such as 001000, which a number would not preserve.

    Args:
        values: The text of a column's cells.
    """
    return any(re.match(r"0\d", value) for value in values)


def _normalize_characters(value: str) -> str:
    return unicodedata.normalize("NFKC", value).replace("−", "-")
