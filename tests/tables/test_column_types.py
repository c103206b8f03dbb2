"""Dates and numbers are interpreted for a whole column, and are never guessed."""

from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mammoseg.core.errors import MammosegError
from mammoseg.tables.column_types import infer_column_type
from mammoseg.tables.columns import parse_dates


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("03.13.2024|03.25.2024|03.04.2024", "2024-03-13|2024-03-25|2024-03-04"),
        ("03.13.24|03.04.24", "2024-03-13|2024-03-04"),
        ("03.04.2024", "2024-04-03"),
        ("13/03/2024|03-04-2024", "2024-03-13|2024-04-03"),
        ("01.03.76|01-Mar-76|1 March 05", "1976-03-01|1976-03-01|2005-03-01"),
        ("30082023|01092023", "2023-08-30|2023-09-01"),
        ("31/03/76|01/04/76", "1976-03-31|1976-04-01"),
    ],
)
def test_dates_follow_the_order_that_their_column_proves(values, expected):
    assert "|".join(map(str, parse_dates(values.split("|"), "column").values())) == expected


@pytest.mark.parametrize(
    "values", ["13.03.2024|03.25.2024|03.04.2024", "03/25/2024|03.04.2024", "25.03.2024|03/04/2024", "01092023"]
)
def test_contradictory_or_unproven_order_is_refused(values):
    with pytest.raises(MammosegError, match=f"'{values.split('|')[-1]}', but it could be"):
        parse_dates(values.split("|"), "column")


@given(
    st.lists(st.dates(date(1940, 1, 1), date(2025, 12, 31)), min_size=1, max_size=6, unique=True),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m-%d-%y", "%y/%m/%d", "%d.%m.%y", "%m%d%Y", "%d-%b-%y"]),
)
def test_dates_are_read_correctly_or_refused(dates, date_format):
    try:
        parsed = parse_dates([format(each, date_format) for each in dates], "column")
    except MammosegError:
        return
    assert list(parsed.values()) == dates


@pytest.mark.parametrize(
    ("values", "delimiter", "expected_type", "expected"),
    [
        ("1.234,5|−2,5|7|n/a", ";", "float", "1234.5|-2.5|7|n/a"),
        ("1,234.5|1,234|-3", ",", "float", "1234.5|1234|-3"),
        ("1 234,5|1,234", ";", "float", "1234.5|1.234"),
        ("5,2|4,8|6", ";", "float", "5.2|4.8|6"),
        ("23,5|<5", ";", "text", "23.5|<5"),
        ("61|70|", ",", "integer", "61|70|"),
        ("1,234|007|1.234|a, b", ",", "text", "1,234|007|1.234|a, b"),
        ("1,5|2.5", ",", "text", "1,5|2.5"),
        ("1,234|2,500", ",", "text", "1,234|2,500"),
        ("1,3|2|4", ";", "text", "1,3|2|4"),
        ("3,1|2", ",", "text", "3,1|2"),
        ("3,1|1,2,4", ";", "text", "3,1|1,2,4"),
        ("31.03.2020|01.04.2020|NA", ";", "date", "2020-03-31|2020-04-01|NA"),
        ("31 Jan 2024|30AUG2023|March 3, 2020", ";", "date", "2024-01-31|2023-08-30|2020-03-03"),
        ("01/02/2020", ",", "text", "01/02/2020"),
        ("1.2.10|1.3.11", ",", "text", "1.2.10|1.3.11"),
        ("2020-03-31 14:30", ",", "text", "2020-03-31 14:30"),
    ],
)
def test_column_is_converted_only_where_it_has_one_interpretation(values, delimiter, expected_type, expected):
    column = infer_column_type(values.split("|"), delimiter)
    assert column.data_type == expected_type
    assert "|".join(str(column.convert(text)) for text in values.split("|")) == expected
