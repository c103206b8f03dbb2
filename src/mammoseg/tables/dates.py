"""Parsing of dates in users' tables. A value with more than one valid interpretation is an error."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import lru_cache

from dateutil import parser

from mammoseg.core.warning_filter import suppress_library_warnings

# Field orders, as the positions of the day, the month and the year.
_DAY_FIRST, _MONTH_FIRST, _YEAR_FIRST = "DMY", "MDY", "YMD"

_TIME_SUFFIX = r"(?:(?:T|,? +|:)\d\d?[:.h]\d\d.*)?"
_SEPARATED_DATE = re.compile(rf"(\d{{1,4}})([-/. ]) ?(\d\d?)\2 ?(\d{{1,4}})\.?{_TIME_SUFFIX}")
_COMPACT_DATE = re.compile(rf"(\d{{8}})(?:\.0|[T ]?\d{{4}}(?:\d\d(?:\.\d+)?)?Z?)?{_TIME_SUFFIX}")
_DAY_THEN_MONTH_NAME = re.compile(r"(\d\d?)\.?[-/ ]?([A-Za-z]{3,9})\.?[-/ ]?(\d{4}|\d\d)(?!\d):?")
_EMBEDDED_DATE = re.compile(
    r"(?<!\d)\d{1,4}([-/.]) ?\d\d?\1 ?\d{2,4}"  # 31/03/24
    r"|(?<!\d)((19|20)\d\d[01]\d[0-3]\d|[0-3]\d[0-3]\d(19|20)\d\d)(?!\d)"  # 20240331, 31032024
    r"|(?<![\d.])((19|20)\d\d[-/.]\d\d?|\d\d?[-/.](19|20)\d\d)(?!\d)"  # 2024-03, 03/2024
    r"|(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(r?uary|ch|il|e|y|ust|t|tember|ober|ember)?"
    r"\W*(\d\d?\W+)?\d\d",  # 30AUG2023
    re.IGNORECASE,
)
_SERIAL_NUMBER = re.compile(r"(\d{5})([.,]\d+)?")
_SERIAL_EPOCH = date(1899, 12, 30)
# dateutil fills missing fields from a default, so only a complete date is equal under both of these.
_PARSER_DEFAULTS = datetime(2000, 1, 1), datetime(2004, 3, 3)


@dataclass(frozen=True)
class DateOrder:
    """The field orders that a column proves through values such as 31/03/2024.

    Dates with dots are tracked apart from the others, because they follow other national conventions.
    """

    with_dots: frozenset[str] = frozenset()
    without_dots: frozenset[str] = frozenset()


def infer_date_order(values: Iterable[str]) -> DateOrder:
    """Collect the field orders of the values that are valid in exactly one order.

    Args:
        values: The text of every cell of one column.
    """
    with_dots: set[str] = set()
    without_dots: set[str] = set()
    for value in set(values):
        separator, dates_by_order = _find_numeric_interpretations(value)
        if len(dates_by_order) == 1 and _YEAR_FIRST not in dates_by_order:
            orders = with_dots if separator == "." else without_dots
            orders.update(dates_by_order)
    return DateOrder(frozenset(with_dots), frozenset(without_dots))


@lru_cache(maxsize=2**14)
def parse_date(value: str, order: DateOrder | None = None) -> str:
    """Return a complete date as YYYY-MM-DD, or raise ValueError.

    A two-digit year is the latest one that is not after next year, so 76 is 1976.

    Args:
        value: The text of one cell. A time of day is ignored.
        order: The result of `infer_date_order` for the cell's column.
    """
    if _SERIAL_NUMBER.fullmatch(value):
        raise ValueError("that is a spreadsheet's serial number; format the column as dates and save it again")
    if re.search(r"[A-Za-z]{3}", value) and not _SEPARATED_DATE.fullmatch(value):
        candidates = _parse_with_month_name(value)
    else:
        candidates = _parse_numeric_date(value, order or DateOrder())
    if not candidates:
        raise ValueError("must be a whole date, such as 2024-03-31")
    if len(candidates) > 1:
        alternatives = " or ".join(sorted(candidate.isoformat() for candidate in candidates))
        raise ValueError(f"it could be {alternatives}; write it year first, as 2024-03-31")
    return candidates.pop().isoformat()


def contains_date(value: str) -> bool:
    """Return whether text contains something that resembles a date, or a month with its year.

    Args:
        value: The text of one cell.
    """
    return bool(_EMBEDDED_DATE.search(value))


def parse_date_or_serial(value: str, order: DateOrder | None = None) -> str:
    """Like `parse_date`, but read a five-digit number as a spreadsheet's serial date in the 1900 date system.

    Args:
        value: The text of one cell, in a column that the user has declared to hold dates.
        order: The result of `infer_date_order` for the cell's column.
    """
    if match := _SERIAL_NUMBER.fullmatch(value):
        return (_SERIAL_EPOCH + timedelta(days=int(match[1]))).isoformat()
    return parse_date(value, order)


def _parse_numeric_date(value: str, order: DateOrder) -> set[date]:
    """Return the interpretations that remain after the column's field order is applied."""
    separator, dates_by_order = _find_numeric_interpretations(value)
    column_orders = order.with_dots if separator == "." else order.without_dots
    if separator == "." and not column_orders and _MONTH_FIRST not in order.without_dots:
        column_orders = frozenset({_DAY_FIRST})  # the convention wherever dots are usual
    if len(column_orders) == 1 and _YEAR_FIRST not in dates_by_order:
        in_column_order = {dates_by_order[name] for name in column_orders if name in dates_by_order}
        if in_column_order:
            return in_column_order
    return set(dates_by_order.values())


def _find_numeric_interpretations(value: str) -> tuple[str, dict[str, date]]:
    """Return the separator of an all-numeric date, and the date under each field order that gives a valid one."""
    if match := _COMPACT_DATE.fullmatch(value):
        digits = match[1]
        if digits[4:6] in ("19", "20"):  # not a month, so the year is last
            return "", _build_dates((digits[:2], digits[2:4], digits[4:]), [_DAY_FIRST, _MONTH_FIRST])
        return "", _build_dates((digits[:4], digits[4:6], digits[6:]), [_YEAR_FIRST])
    match = _SEPARATED_DATE.fullmatch(value)
    if not match:
        return "", {}
    first, separator, second, third = match.groups()
    if len(first) == 4:
        orders = [_YEAR_FIRST]
    elif len(third) == 4 or separator == ".":
        orders = [_DAY_FIRST, _MONTH_FIRST]
    else:
        orders = [_DAY_FIRST, _MONTH_FIRST, _YEAR_FIRST]
    return separator, _build_dates((first, second, third), orders)


def _build_dates(fields: tuple[str, str, str], orders: Iterable[str]) -> dict[str, date]:
    dates_by_order = {}
    for order in orders:
        day, month, year = (fields[order.index(letter)] for letter in "DMY")
        if len(year) not in (2, 4):
            continue
        full_year = int(year) if len(year) == 4 else _expand_year(int(year))
        with suppress(ValueError):
            dates_by_order[order] = date(full_year, int(month), int(day))
    return dates_by_order


def _parse_with_month_name(value: str) -> set[date]:
    """Parse forms such as 31-Mar-24, 30AUG2023 and March 31, 2024."""
    if match := _DAY_THEN_MONTH_NAME.match(value):
        value = " ".join([*match.groups(), value[match.end() :]])
    try:
        with suppress_library_warnings():
            first, second = (
                parser.parse(value, default=default, dayfirst=True, ignoretz=True).date()
                for default in _PARSER_DEFAULTS
            )
    except (ValueError, ArithmeticError):
        return set()
    if first != second:
        return set()
    if str(first.year) not in value:
        return {first.replace(year=_expand_year(first.year % 100))}
    return {first}


def _expand_year(two_digit_year: int) -> int:
    latest_year = date.today().year + 1
    return latest_year - (latest_year - two_digit_year) % 100
