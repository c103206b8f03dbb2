"""Inference of the data type of a user's own column, for tables that carry it through unchanged in meaning."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from mammoseg.core.errors import MammosegError
from mammoseg.tables.columns import is_missing, parse_dates
from mammoseg.tables.numbers import has_leading_zeros, is_number, may_be_code_lists, parse_numbers

_DATE_PREFIX = re.compile(
    r"\d{4}[-/.]\w+[-/.]"  # 2024-03-31
    r"|\d\d?[-/.] ?\d\d?[-/.] ?\d{4}"  # 31.03.2024
    r"|\d\d?\W{0,2}[A-Za-z]{3,9}\W{0,2}\d\d"  # 31 Mar 2024, 31MAR24
    r"|[A-Za-z]{3}.*\d,? \d{4}"  # March 31, 2024
)
_MAX_EXACT_DIGITS = 15  # of a double; a longer integer is an identifier


@dataclass(frozen=True)
class TypedColumn:
    """A column's type, and the parsed value for each text that is not kept as written.

    `warning` says why values that resemble dates or numbers were kept as text.
    """

    data_type: Literal["integer", "float", "date", "text"]
    values_by_text: Mapping[str, object] = field(default_factory=dict)
    warning: str = ""

    def convert(self, text: str) -> object:
        """Return the parsed value of a field, or else its text.

        Args:
            text: A field of this column.
        """
        return self.values_by_text.get(text, text)


def infer_column_type(values: Iterable[str], delimiter: str) -> TypedColumn:
    """Parse a column as numbers or dates where its values have one interpretation. Otherwise it stays text.

    Args:
        values: The text of every field of the column.
        delimiter: The file's field delimiter, or blank for a workbook.
    """
    texts = [value for value in dict.fromkeys(values) if not is_missing(value)]
    numbers = [text for text in texts if is_number(text)]
    if not numbers:
        return _infer_dates(texts)
    if has_leading_zeros(numbers) or any(text.isdecimal() and len(text) > _MAX_EXACT_DIGITS for text in numbers):
        return TypedColumn("text")
    has_lists = any(re.fullmatch(r"\d\d?(,\d\d?){2,}", text) for text in texts)
    if has_lists or may_be_code_lists(numbers, delimiter):
        return TypedColumn("text", warning="its commas could separate codes; use decimal points if they are numbers")
    try:
        parsed = parse_numbers(numbers)
    except ValueError as error:
        return TypedColumn("text", warning=str(error))
    if len(numbers) < len(texts):
        return TypedColumn("text", parsed)
    are_integers = all(number.as_tuple().exponent == 0 for number in parsed.values())
    return TypedColumn("integer" if are_integers else "float", parsed)


def _infer_dates(texts: list[str]) -> TypedColumn:
    """Require a four-digit year or a month's name, since a code such as 1.2.10 is a valid date too."""
    if not (texts and all(_DATE_PREFIX.match(text) for text in texts)):
        return TypedColumn("text")
    if any(re.search(r"\d:\d\d", text) and not re.search(r"[T ]00:00(:00)?$", text) for text in texts):
        return TypedColumn("text")  # a date would drop the time of day
    try:
        return TypedColumn("date", parse_dates(texts, "its dates cannot all be read"))
    except MammosegError as error:
        return TypedColumn("text", warning=" ".join(str(error).splitlines()[:2]).replace("   ", " "))
