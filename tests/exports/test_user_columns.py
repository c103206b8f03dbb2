"""`--keep NAME[:TYPE]`: a column is shifted, capped or passed according to its type, or else refused."""

from collections import Counter
from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mammoseg.exports.pseudonyms import PatientPseudonym
from mammoseg.exports.user_columns import build_user_column
from mammoseg.tables.reader import normalize_column_name

PSEUDONYM = PatientPseudonym("woman-0", timedelta(days=-100))


def build_column(declaration, values):
    heading, _, declared_type = declaration.partition(":")
    return build_user_column(normalize_column_name(heading), declared_type, Counter(values.split("|")))


def export_values(declaration, values):
    column = build_column(declaration, values)
    exported = (column.deidentify(text, PSEUDONYM) for text in values.split("|"))
    return "|".join("" if value is None else str(value) for value in exported)


@pytest.mark.parametrize(
    ("declaration", "values", "expected"),
    [
        ("Diabetes", "0|1|NA", "0|1|"),
        ("Smoker", "never|Current|", "never|Current|"),
        ("Z score", "-2,5|1,25", "-2.5|1.25"),
        ("SBP", "118|164", "118|164"),
        ("Stage", "II|IV", "II|IV"),
        ("Event", "30AUG2023|31/03/2020|", "2023-05-22|2019-12-22|"),
        ("Event date", "30082023", "2023-05-22"),
        ("Event:date", "43921|30082023", "2019-12-22|2023-05-22"),
        ("Event:date", "31.03.76", "1975-12-22"),
        ("Event", "1900-01-01|9999-12-31|2020-03-31", "||2019-12-22"),
        ("PatientAge", "94|097Y|057Y|89|018M", "90|90|57|89|1.5"),
        ("AgeAtMI", "94,5|61 years", "90|61"),
        ("Alter:age", "94|61", "90|61"),
        ("age_months:age", "744|1130|062Y", "744|1080|744.0"),
        ("Age in days:age", "20000|36000", "20000|32872"),
        ("Age at 12 months:age", "94|61", "90|61"),
        ("Age at month 6", "94|61", "90|61"),
        ("Response:category", "decrease 30|marked 50", "decrease 30|marked 50"),
        ("age_months:number", "744", "744"),
        ("Age group:age", "50-59|90-94|95+|<40", "50-59|90|90|<40"),
        ("Dosage:number", "250|1.000,5", "250|1000.5"),
        ("Arm:category", "placebo|001000|1,3", "placebo|001000|1,3"),
    ],
)
def test_column_is_exported_according_to_its_type(declaration, values, expected):
    assert export_values(declaration, values) == expected


@pytest.mark.parametrize(
    ("heading", "values"),
    [
        *(("Event", text) for text in ("2020-03", "03/2020", "03.2020", "Mar 2020", "2020Q1", "2020", "200331")),
        *(("Event", text) for text in ("43921", "43921.5", "30082023", "20230830", "1693353600", "30/08", "3/20")),
        *(("Alter", text) for text in ("94", "097Y", "ninety-four")),
        *(("Ref", text) for text in ("12", "A123456", "943 476 5919")),
        *(("Area", text) for text in ("02139", "021", "SW1A 1AA", "Springfield")),
        ("age_months", "744"),
        ("Age", "744"),
        ("Weight at age", "744"),
        ("event_month", "3"),
        ("Doctor", "Meyer"),
        ("Note", "seen 2020-01-05"),
        ("Event", "2020-03-31|soon"),
    ],
)
def test_undeclared_column_that_is_not_plainly_safe_is_refused(heading, values):
    with pytest.raises(ValueError, match=r"declare its type|whole date|unit in the heading"):
        build_column(heading, values)


@pytest.mark.parametrize("declared_type", ["", "number", "category", "date", "age"])
@pytest.mark.parametrize(
    "heading",
    [
        *("AccessionNumber", "NHSNumber", "ZipCode", "Post code", "yob", "D.O.B.", "YearOfBirth", "PatientBirthDate"),
        *("Surname", "PatientName", "SSN", "HospitalNumber", "E-mail", "StudyInstanceUID", "Geburtsdatum"),
    ],
)
def test_identifying_heading_is_refused_under_any_type(heading, declared_type):
    with pytest.raises(ValueError, match="identifies a person"):
        build_column(f"{heading}:{declared_type}", "1")


@pytest.mark.parametrize(
    ("declaration", "values", "message"),
    [
        ("Event:date", "2020-03", "whole date"),
        ("Event:date", "01/02/2020", "could be 2020-01-02 or 2020-02-01"),
        ("Start:date", "1929-05-01", "birth date"),
        ("Event:category", "03/2020", "not be shifted"),
        ("Event:category", "30AUG2023", "not be shifted"),
        ("Event:number", "20230830", "event:date"),
        ("MI date:number", "43921", "mi_date:date"),
        ("Dose:number", "1,234", "thousands separator"),
        ("Dose:number", "5|high", "'high' is not a number"),
        ("PatientAge:number", "61|94", "patientage:age"),
        ("Age group:category", "50-59|95-99", "age_group:age"),
        ("MI date:category", "43921", "not be shifted"),
        ("Onset:age", "old", "not an age"),
    ],
)
def test_values_that_contradict_the_declared_type_are_refused(declaration, values, message):
    with pytest.raises(ValueError, match=message):
        build_column(declaration, values)


def test_date_that_many_patients_share_gets_a_warning():
    (note,) = build_column("End", "|".join(["2023-12-31"] * 5 + ["2021-03-04"])).notes
    assert "undo their date shifts" in note


@given(
    st.dates(date(1950, 1, 1), date(2025, 12, 31)),
    st.sampled_from(["%Y-%m-%d", "%d%b%Y", "%d%m%Y", "%Y%m%d", "%Y-%m", "%m/%Y", "%b-%y", "%d.%m.%y", "%y%m%d", "%Y"]),
    st.sampled_from(["Event", "Event date", "Event:date"]),
)
def test_date_in_any_format_is_shifted_or_refused(event_date, date_format, declaration):
    try:
        exported = export_values(declaration, format(event_date, date_format))
    except ValueError:
        return
    assert exported == PSEUDONYM.shift_date(event_date)
