"""The clinical table: the join, the id and date columns, the index rule and exclusion criteria."""

import random
from datetime import date

import pyarrow.parquet as pq
import pytest
from cohort_fixtures import make_record, select_fields, store_records
from hypothesis import given, settings
from hypothesis import strategies as st
from phantoms import read_csv_rows

from mammoseg import MammosegError
from mammoseg.cohorts.describe import cohort


@pytest.fixture
def results(tmp_path):
    """Patients 1 to 4, each with exams in 2016 and 2020. Patient 4 is male."""
    records = [
        make_record(10 * number, patient=str(number), study_date=f"{year}-03-01", sex="M" if number == 4 else "F")
        for number in range(1, 5)
        for year in (2016, 2020)
    ]
    return store_records(tmp_path / "out", records)


def test_table_is_joined_as_it_was_saved(run_cohort, tmp_path):
    records = [make_record(patient="00123", study_date=study_date) for study_date in ("2016-03-01", "2020-03-01")]
    records += [make_record(patient=patient) for patient in ("007", "7", "twice", "no row", "ANON")]
    records += [make_record(patient="55", issuer=issuer) for issuer in ("North", "South")]
    results = store_records(tmp_path / "out", records)
    result, rows = run_cohort(
        results,
        "Heart study\nMRN;Index date;Age;Z score;Note;Issuer\n123.0;25/12/2019;61;-1,5;=1+1;\n7;;;2;;\n"
        "twice;;50;;;\nTWICE;;51;;;\n999;;;;;\n;;70;;;\nANON;;;;;\n55;;;3;;south\n",
    )
    row = rows["00123"]
    assert select_fields(row, "study_date", "index_rule") == ("2020-03-01", "nearest to the clinical date")
    columns = "days_after_clinical_date", "index_date", "clinical_age", "z_score", "note"
    assert select_fields(row, *columns) == ("67", "2019-12-25", "61", "-1.5", "'=1+1")
    joined = {patient: row["z_score"] for patient, row in rows.items() if row["clinical_match"] == "joined"}
    assert joined == {"00123": "-1.5", "55South": "3"}
    assert "Patient ids were read from the column 'MRN'." in result.notes

    unmatched = read_csv_rows(result.out / "unmatched.csv")
    without_row = [row["patient"] for row in unmatched if row["only_in"] == "results"]
    assert without_row == ["007", "7", "twice", "no row", "ANON", "55"]
    reasons_by_row = {row["row"]: row["reason"] for row in unmatched if row["only_in"] != "results"}
    assert list(reasons_by_row) == ["4", "5", "6", "7", "8", "9"]
    assert "could be 007 or 7" in reasons_by_row["4"]

    _, rows = run_cohort(results, "id,ct_date\n123,2018-01-01\n", index_date="CT date", within_days=365)
    assert select_fields(rows["00123"], "included", "bac_grade", "ct_date") == ("0", "", "2018-01-01")
    run_cohort(results)
    assert not (result.out / "unmatched.csv").exists()


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("patient,index_date\nA,01/02/2020\n", {}, "could be 2020-01-02 or 2020-02-01"),
        ("patient,x\n1.23E+11,1\n", {}, "rounded that id"),
        ("who,x\nA,1\n", {}, "no column is named 'patient'.*--id-column"),
        ("patient,x\nA,1\n", {"id_column": "who"}, "no column is named 'who'"),
        ("patient,x\n", {}, "no rows"),
        ("patient,x\nA,1\n", {"index_date": "when"}, "no column is named 'when'"),
        ("patient,x\nA,1\n", {"within_days": 3}, "needs a column of dates"),
        ("patient,x\nA,1\n", {"index_rule": "before"}, "needs a column of dates"),
        ("patient,Visit date,Date\nA,2020-01-01,2021-01-01\n", {}, "'Visit date' and 'Date'.*--index-date"),
    ],
)
def test_unusable_table_is_refused_before_anything_is_written(tmp_path, text, options, message):
    (tmp_path / "clinical.csv").write_text(text)
    with pytest.raises(MammosegError, match=f"(?s)clinical.csv.*{message}"):
        cohort(tmp_path, tmp_path / "cohort", clinical=tmp_path / "clinical.csv", **options)
    assert not (tmp_path / "cohort").exists()


@pytest.mark.parametrize(
    ("first_heading", "true_heading"),
    [
        ("Participant ID", "Hospital number"),
        ("Subject", "MRN"),
        ("Patient ID", "Chart No."),
        ("ID", "HospNo"),
        ("Patient", "MRN"),
    ],
)
def test_overlapping_id_columns_must_be_declared(results, run_cohort, first_heading, true_heading):
    table = f"{first_heading},{true_heading},Smoker\n1,2,yes\n2,3,no\n3,1,no\n"
    with pytest.raises(MammosegError, match=f"(?=.*'{first_heading}')(?=.*'{true_heading}').*--id-column"):
        run_cohort(results, table)
    result, rows = run_cohort(results, table, id_column=true_heading.upper())
    assert [row["smoker"] for row in rows.values()] == ["no", "yes", "no", ""]
    assert f"Patient ids were read from the column {true_heading!r}." in result.notes


def test_second_id_column_that_matches_no_patient_needs_no_declaration(results, run_cohort):
    _, rows = run_cohort(results, "ID,Participant ID,MRN\n1,S-01,2\n2,S-02,1\n")
    assert [row["participant_id"] for row in rows.values()] == ["S-02", "S-01", "", ""]


def test_index_rule_before_never_selects_an_exam_after_the_date(results, run_cohort):
    table = "MRN,Event\n1,2020-02-01\n2,2020-03-01\n3,2015-12-31\n4,\n"
    result, rows = run_cohort(results, table, index_date="Event")
    assert [row["days_after_clinical_date"] for row in rows.values()] == ["29", "0", "61", ""]
    assert any("after the clinical date: 2." in note for note in result.notes)

    result, rows = run_cohort(results, table, index_date="Event", index_rule="before")
    assert [row["study_date"] for row in rows.values()] == ["2016-03-01", "2020-03-01", "", "2016-03-01"]
    assert result.flow.patients == {"included": 3, "no exam on or before the clinical date": 1}

    result, _ = run_cohort(results, table, index_date="Event", index_rule="before", within_days=365)
    assert result.flow.patients["no exam near enough to the clinical date"] == 1


def test_exclusion_criteria_are_counted_once_each_in_order(results, run_cohort):
    table = "MRN,Prior MI,Consent\n1,Yes,1\n2,0,1\n3,1.0,\n4,TRUE,1\n"
    result, rows = run_cohort(results, table, exclude=["sex=male", "consent=", "Prior MI=1", "prior_mi=7"])
    assert [row["exclusion"] for row in rows.values()] == ["Prior MI = 1", "", "consent is missing", "sex = male"]
    assert result.flow.patients == {"included": 1, "sex = male": 1, "consent is missing": 1, "Prior MI = 1": 1}
    assert "Excluded because prior_mi = 7: 0." in result.notes
    assert "linked by patient identifier for 1 of the 1 included patient." in (result.out / "methods.md").read_text()


def test_exclusion_applies_if_any_conflicting_row_meets_it(results, run_cohort):
    _, rows = run_cohort(results, "MRN,Prior MI\n1,0\n1,1\n", exclude=["prior_mi=1"])
    assert rows["1"]["included"] == "0"


@pytest.mark.parametrize(
    ("criterion", "message"), [("smoker", "COLUMN=VALUE"), ("age>=40", "COLUMN=VALUE"), ("x=1", "'x'")]
)
def test_invalid_exclusion_criterion_is_refused(results, run_cohort, criterion, message):
    with pytest.raises(MammosegError, match=message):
        run_cohort(results, exclude=[criterion])


def test_male_patients_are_reported_as_such(results, run_cohort):
    result, _ = run_cohort(results)
    methods = (result.out / "methods.md").read_text()
    assert "female (n = 3) and male (n = 1)" in methods
    assert "women" not in methods
    assert any("--exclude sex=M" in note for note in result.notes)


def test_parquet_and_data_dictionary_have_every_column_with_its_type(run_cohort, tmp_path):
    results = store_records(tmp_path / "out", [make_record(30, patient="001000", study_date="2020-03-01")])
    result, rows = run_cohort(results, 'MRN,Code,Therapy,LDL,Death,Stent\n1000,001000,"1,3",3.5,31.03.2021,NA\n')
    (row,) = pq.read_table(result.out / "patients.parquet").to_pylist()
    assert select_fields(row, "patient", "code", "therapy", "ldl") == ("001000", "001000", "1,3", 3.5)
    assert select_fields(row, "study_date", "death") == (date(2020, 3, 1), date(2021, 3, 31))
    assert select_fields(row, "bac_area_mm2", "bac_grade", "mass_count") == (30.0, "severe", None)
    assert row["included"] is True
    dictionary = read_csv_rows(result.out / "data_dictionary.csv")
    assert [entry["column"] for entry in dictionary] == list(row) == list(rows["001000"])
    assert all(entry["description"] and entry["type"] for entry in dictionary)


UNRELATED_COLUMNS = {
    **dict.fromkeys(["Arterial hypertension", "Coronary calcium", "Present", "Included", "Number of births"], "0 1 2"),
    **dict.fromkeys(["Date of stroke", "Admission date", "Updated"], "2019-01-01 01/02/2020 soon"),
    **dict.fromkeys(["ID", "Row", "Age", "Study", "Density", "BAC grade", "Body mass index"], "1 2 3 4"),
    **dict.fromkeys(["Site", "Sex", "Side", "View", "Comment", "Study code", "Lab ID"], "north M left =x 1,3"),
}


@pytest.mark.slow
@settings(max_examples=12)
@given(headings=st.lists(st.sampled_from(sorted(UNRELATED_COLUMNS)), min_size=1, unique=True), seed=st.integers(0, 999))
def test_unrelated_columns_change_no_result(results, run_cohort, headings, seed):
    columns = {"MRN": list("1234"), "Index date": ["2020-01-01", "2016-01-01", "", "2021-01-01"], "CKD": list("0100")}

    def run_with_columns(order):
        lines = [order, *zip(*(columns[heading] for heading in order), strict=True)]
        result, rows = run_cohort(results, "\n".join(";".join(line) for line in lines), exclude=["CKD=1"])
        return rows, [(result.out / name).read_text() for name in ("methods.md", "flow.csv", "prevalence.csv")]

    expected_rows, expected_files = run_with_columns(list(columns))
    generator = random.Random(seed)
    columns |= {heading: generator.choices(UNRELATED_COLUMNS[heading].split(), k=4) for heading in headings}
    rows, files = run_with_columns(generator.sample(list(columns), len(columns)))
    assert files == expected_files
    assert all(expected_rows[patient].items() <= rows[patient].items() for patient in expected_rows)
