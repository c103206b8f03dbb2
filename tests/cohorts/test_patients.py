"""patients.csv: the index exam, unknown values, annual change and readers' values."""

import pytest
from cohort_fixtures import (
    MILD_RADIUS,
    MODERATE_RADIUS,
    SEVERE_RADIUS,
    compute_disc_area_mm2,
    make_record,
    select_fields,
    store_records,
)
from phantoms import make_disc_mask, read_csv_rows

from mammoseg.results.annotations import ReadStore
from mammoseg.results.corrections import save_mask
from mammoseg.results.pending import write_pending_inputs
from mammoseg.results.store import open_store_readonly
from mammoseg.studies.repository import StudyRepository
from mammoseg.studies.reviewed import save_grade


def load_studies(results_directory):
    with open_store_readonly(results_directory) as store:
        return list(StudyRepository(store).iter_studies())


@pytest.mark.slow
def test_index_exam_is_the_first_dated_one_that_was_analysed(write_exam, analyze_exams, run_cohort):
    header = {"Manufacturer": "LORAD", "PatientSex": "F", "InstitutionName": "North", "BodyPartThickness": 54}
    write_exam("A", "20220301", LMLO=SEVERE_RADIUS, RMLO=0)
    write_exam("A", "20200301", LMLO=0, RMLO=MILD_RADIUS, tags=header)
    write_exam("A", "20180301", LMLO=None)
    write_exam("A", "19000101", LMLO=SEVERE_RADIUS, RMLO=SEVERE_RADIUS)
    row = run_cohort(analyze_exams())[1]["A"]
    assert select_fields(row, "study_date", "studies", "age", "vendor") == ("2020-03-01", "4", "62", "Hologic")
    assert select_fields(row, "sex", "institution", "compressed_thickness_mm") == ("F", "North", "54")
    assert select_fields(row, "bac_present", "bac_grade", "bac_left_mm2", "mass_present") == ("1", "mild", "0", "1")
    assert float(row["bac_right_mm2"]) == pytest.approx(compute_disc_area_mm2(MILD_RADIUS))


@pytest.mark.slow
def test_cohort_leaves_unmeasured_grade_blank(write_exam, analyze_exams, run_cohort):
    write_exam("negative")
    write_exam("unilateral", LMLO=0, LCC=0)
    write_exam("damaged", LMLO=None)
    write_exam("incomplete", LMLO=None, RMLO=0)
    write_exam("incomplete positive", LMLO=None, RMLO=MILD_RADIUS)
    write_exam("no spacing", tags={"PixelSpacing": None})
    write_exam("coarse", tags={"PixelSpacing": [0.4, 0.4]})
    result, rows = run_cohort(analyze_exams())
    columns = "included", "bac_present", "bac_grade", "bac_in_prevalence", "unilateral"
    assert {patient: select_fields(row, *columns) for patient, row in rows.items()} == {
        "negative": ("1", "0", "none", "1", "0"),
        "unilateral": ("1", "0", "none", "1", "1"),
        "damaged": ("0", "", "", "", ""),
        "incomplete": ("1", "", "", "0", "0"),
        "incomplete positive": ("1", "1", "mild", "0", "0"),
        "no spacing": ("1", "", "", "0", "0"),
        "coarse": ("1", "", "indeterminate", "0", "0"),
    }
    methods = (result.out / "methods.md").read_text()
    assert "recorded in 0 of 2 patients" in methods
    assert "Only one breast was imaged in 1 index examination." in methods
    excluded = {row["patient"] for row in read_csv_rows(result.out / "exclusions.csv") if "bac" in row["level"]}
    assert excluded == {"incomplete", "incomplete positive", "no spacing", "coarse"}


def test_calcification_on_the_cc_view_counts_but_not_in_the_mlo_column(run_cohort, tmp_path):
    records = [make_record(30, patient="A", view="CC"), make_record(0, patient="A", view="MLO")]
    row = run_cohort(store_records(tmp_path / "out", records))[1]["A"]
    assert select_fields(row, "bac_grade", "bac_area_mm2", "bac_view", "bac_mlo_mm2") == ("severe", "30", "L CC", "0")


def test_pending_and_unattributed_files_enter_the_flow(write_exam, analyze, run_cohort, tmp_path):
    """The list of pending inputs is what a running or killed `analyze` leaves."""
    write_exam("B")
    write_exam("A", LMLO=0, RMLO=SEVERE_RADIUS)
    (tmp_path / "in/000-empty.dcm").touch()
    *finished_paths, calcified_path = sorted((tmp_path / "in").iterdir())
    analyze(finished_paths, report=False)
    write_pending_inputs(tmp_path / "out/records", [(str(calcified_path), {})])
    result, rows = run_cohort(tmp_path / "out")
    assert select_fields(rows["A"], "bac_grade", "bac_present", "complete") == ("", "", "0")
    assert result.flow.files == {"analysed": 3, "not yet analysed": 1, "unreadable and unattributed to any study": 1}
    assert "was interrupted: 1." in result.notes[0]
    assert result.notes[1].startswith("Unattributed files") and ": 1." in result.notes[1]


def test_annual_change_compares_a_breast_with_itself(run_cohort, tmp_path):
    exams = [
        *[("grows", "2016-03-01", "L MLO", 3), ("grows", "2017-03-01", "L MLO", 18)],
        *[("grows", "2020-03-01", "L MLO", 28), ("grows", "2023-03-01", "L CC", 0)],
        *[("other breast", "2016-03-01", "L MLO", 3), ("other breast", "2020-03-01", "R MLO", 28)],
        *[("recalled", "2020-03-01", "L MLO", 3), ("recalled", "2020-03-20", "L MLO", 28)],
    ]
    records = [
        make_record(area, patient=patient, study_date=study_date, laterality=view[0], view=view[2:])
        for patient, study_date, view, area in exams
    ]
    _, rows = run_cohort(store_records(tmp_path / "out", records))
    columns = "bac_change_mm2_per_year", "bac_change_years", "bac_change_view", "bac_change_to", "bac_change_reason"
    assert select_fields(rows["grows"], *columns) == ("6.25", "4", "L MLO", "2020-03-01", "")
    assert rows["other breast"]["bac_change_mm2_per_year"] == rows["recalled"]["bac_change_mm2_per_year"] == ""
    assert "same view of the same breast" in rows["other breast"]["bac_change_reason"]
    assert "less than 180 days" in rows["recalled"]["bac_change_reason"]


@pytest.mark.parametrize("corrected_visit", [0, 1])
@pytest.mark.slow
def test_change_needs_the_same_mask_source_at_both_visits(write_exam, analyze_exams, run_cohort, corrected_visit):
    for study_date in "20160301", "20200301":
        write_exam("A", study_date, LMLO=SEVERE_RADIUS, RMLO=0)
    results = analyze_exams()
    records = [study.records[0] for study in load_studies(results)]
    radii = MILD_RADIUS, MODERATE_RADIUS
    columns = "bac_change_mm2_per_year", "automatic_bac_change_mm2_per_year", "bac_change_reason"

    def correct_visit(index):
        save_mask(ReadStore(results), records[index], "bac", "A", make_disc_mask(120, 50, radii[index]))
        return select_fields(run_cohort(results)[1]["A"], *columns)

    assert correct_visit(corrected_visit) == ("", "0", "only one of the two masks is a reader's")
    expected_rate = (compute_disc_area_mm2(MODERATE_RADIUS) - compute_disc_area_mm2(MILD_RADIUS)) / 4
    rate, automatic_rate, reason = correct_visit(1 - corrected_visit)
    assert (float(rate), automatic_rate, reason) == (pytest.approx(expected_rate, abs=1e-3), "0", "")


@pytest.mark.slow
def test_readers_values_replace_the_models(write_exam, analyze_exams, run_cohort):
    write_exam("corrected", LMLO=SEVERE_RADIUS, RMLO=0)
    write_exam("graded", LMLO=SEVERE_RADIUS, RMLO=0)
    write_exam("no spacing", tags={"PixelSpacing": None})
    write_exam("incomplete", LMLO=None, RMLO=0)
    results = analyze_exams()
    reads = ReadStore(results)
    corrected_study, *graded_studies = load_studies(results)
    save_mask(reads, corrected_study.records[0], "bac", "A", make_disc_mask(120, 50, MILD_RADIUS))
    for study in graded_studies:
        save_grade(study, reads, "B", 0, task="bac")
    result, rows = run_cohort(results)
    columns = "bac_grade", "bac_present", "bac_source", "automatic_bac_grade", "reviewed_by", "reader"
    assert select_fields(rows["corrected"], *columns) == ("mild", "1", "reader's outline", "severe", "A", "")
    assert select_fields(rows["corrected"], "mass_source", "bac_model") == ("model", rows["graded"]["bac_model"])
    assert select_fields(rows["graded"], *columns) == ("none", "0", "reader's grade", "severe", "", "B")
    assert select_fields(rows["no spacing"], "bac_grade", "bac_area_mm2", "bac_in_prevalence") == ("none", "", "1")
    assert select_fields(rows["incomplete"], "bac_grade", "bac_present") == ("", "")  # a view was never displayed
    assert "graded none, but the mask" in (result.out / "cohort.html").read_text()


def test_covariate_task_is_a_column_and_a_stratum(write_exam, analyze_exams, run_cohort):
    write_exam("A", LMLO=SEVERE_RADIUS)
    write_exam("B", LMLO=0)
    results = analyze_exams()
    automatic = {row["patient"]: row for row in read_csv_rows(results / "studies.csv")}
    model_category = automatic["B"]["density_category"]
    reader_index = 0 if model_category != "A" else 3
    reader_category = "ABCD"[reader_index]
    save_grade(load_studies(results)[0], ReadStore(results), "R", reader_index, task="density")
    result, rows = run_cohort(results)
    assert select_fields(rows["B"], "density_category", "density_score") == (
        model_category,
        automatic["B"]["density_score"],
    )
    columns = "density_category", "density_source", "bac_grade", "bac_source"
    assert select_fields(rows["A"], *columns) == (reader_category, "reader's grade", "severe", "model")
    strata = {
        row["level"]: (row["present"], row["known"])
        for row in read_csv_rows(result.out / "prevalence.csv")
        if (row["task"], row["factor"]) == ("bac", "Breast density")
    }
    assert strata == {reader_category: ("1", "1"), model_category: ("0", "1")}
    assert set(result.prevalence) == {"bac", "mass"}
