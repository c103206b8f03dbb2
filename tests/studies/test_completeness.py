"""A study that lacks a view is incomplete, and is never graded `none`."""

import highdicom as hd
import pytest
from exams import CLEAR, MILD, RAW, SEVERE, SPOT_VIEW, SYNTHESIZED, format_area, truncate_file
from phantoms import make_breast_phantom, read_csv_rows, save_image

from mammoseg.results.reason import Reason


def read_report_text(tmp_path, study_uid="*"):
    return hd.sr.srread(next(tmp_path.glob(f"out/dicom/{study_uid}/report-*"))).to_json()


@pytest.mark.parametrize("fault", [{"truncated": True}, {"PixelSpacing": None}, RAW, {"NumberOfFrames": 9}])
def test_study_with_a_missing_view_has_no_grade_and_no_change(write_view, analyze_studies, tmp_path, fault):
    write_view("LMLO", SEVERE, "20200101")
    write_view("RMLO", CLEAR, "20200101")
    write_view("LMLO", SEVERE, **fault)
    write_view("RMLO", CLEAR)
    columns = "complete", "bac_grade", "bac_area_mm2", "bac_left_mm2", "bac_right_mm2", "bac_change_mm2", "warnings"
    complete, incomplete = analyze_studies(*columns, dicom=True)
    assert complete == ("1", "severe", format_area(SEVERE), format_area(SEVERE), "0", "", "")
    assert incomplete[:-1] == ("0", "", "", "", "0", "")
    assert "L MLO" in incomplete[-1]
    report = read_report_text(tmp_path, "1.20230101")
    assert "Incomplete" in report
    assert "L MLO" in report
    assert "bac-none" not in report


def test_incomplete_study_reports_positive_findings(write_view, analyze_studies):
    write_view("LMLO", CLEAR, truncated=True)
    write_view("RMLO", MILD)
    assert analyze_studies("complete", "bac_grade", "mass_count", "images") == [("0", "mild", "1", "1")]


def test_failed_cc_view_leaves_negative_results_blank(write_view, analyze_studies):
    write_view("LCC", CLEAR, truncated=True)
    write_view("LMLO", CLEAR)
    assert analyze_studies("complete", "bac_grade", task="bac") == [("0", "")]
    assert analyze_studies("complete", "mass_count") == [("0", "")]


@pytest.mark.parametrize(
    "attributes", [RAW, {"Modality": "US"}, SPOT_VIEW | {"truncated": True}, SYNTHESIZED | {"truncated": True}]
)
def test_file_that_would_not_count_leaves_study_complete(write_view, analyze_studies, attributes):
    write_view("LMLO", CLEAR)
    write_view("LMLO", SEVERE, **attributes)
    assert analyze_studies("complete", "bac_grade") == [("1", "none")]


def test_unmeasured_study_has_a_row_with_the_reason(write_view, analyze_studies):
    write_view("LMLO", SEVERE, **RAW)
    write_view("LMLO", SEVERE, PatientID="CT", Modality="CT")
    write_view("LMLO", SEVERE, PatientID="SPOT", **SPOT_VIEW)
    rows = analyze_studies("complete", "bac_grade", "warnings")
    assert [row[:2] for row in rows] == [("0", "")] * 3
    for reason, row in zip(["raw", "CT", "spot"], rows, strict=True):
        assert reason in row[2]


def test_skipped_and_failed_inputs_have_reason_codes(write_view, analyze, tmp_path):
    write_view("LMLO", CLEAR, **RAW)
    write_view("LMLO", CLEAR, Modality="CT")
    write_view("LMLO", CLEAR, truncated=True)
    (tmp_path / "in/notes.txt").write_text("notes")
    reasons = [record.reason for record in analyze(tmp_path / "in", report=False)]
    assert reasons == [Reason.UNSUPPORTED_VIEW, Reason.NOT_A_MAMMOGRAM, Reason.UNREADABLE, Reason.NOT_AN_IMAGE]


def test_failed_manifest_row_belongs_to_its_study(quick_analyze, tmp_path):
    save_image(tmp_path / "right.png", make_breast_phantom())
    (tmp_path / "m.csv").write_text("image,patient,laterality,view\ngone.png,7,L,MLO\nright.png,7,R,MLO")
    (study,) = quick_analyze(tmp_path / "m.csv", pixel_spacing=0.2).studies
    assert (study.complete, study.bac, len(study.all_records)) == (False, None, 2)


def test_each_breast_takes_its_largest_standard_view(write_view, analyze_studies):
    write_view("LCC", SEVERE)
    write_view("RCC", SEVERE + 3)
    write_view("RMLO", MILD)
    write_view("RMLO", SEVERE + 4, **SYNTHESIZED)
    write_view("RMLO", SEVERE + 5, **SPOT_VIEW)
    expected = format_area(SEVERE), format_area(SEVERE + 3), format_area(SEVERE + 3), "R CC"
    assert analyze_studies("bac_left_mm2", "bac_right_mm2", "bac_area_mm2", "bac_view") == [expected]


def test_one_breast_exam_is_complete_and_has_a_note(write_view, analyze_studies):
    write_view("RMLO", CLEAR, "20200101")
    write_view("RMLO", CLEAR)
    write_view("LMLO", CLEAR)
    unilateral, bilateral = analyze_studies("complete", "bac_grade", "notes")
    assert unilateral == ("1", "none", "one-breast (unilateral) exam: only the right breast was received")
    assert bilateral == ("1", "none", "")


def test_breast_with_only_partial_views_is_incomplete(write_view, analyze_studies):
    write_view("RMLO", SEVERE, "20200101")
    write_view("RMLO", CLEAR, "20210101", PartialView="YES")
    write_view("RMLO", CLEAR, "20220101", PartialView="YES")
    write_view("RMLO", CLEAR, "20220101")
    _, partial, with_full_view = analyze_studies("complete", "bac_grade", "bac_change_mm2", "warnings")
    assert partial[:3] == ("0", "", "")
    assert "R MLO is a partial view" in partial[3]
    assert with_full_view[:3] == ("1", "none", f"-{format_area(SEVERE)}")


def test_warnings_reach_the_tables_and_the_dicom_report(write_view, quick_analyze, tmp_path):
    path = write_view("LMLO", CLEAR, BreastImplantPresent="YES", **SYNTHESIZED)
    (tmp_path / "m.csv").write_text(f"image,laterality\n{path},R")
    out = quick_analyze(tmp_path / "m.csv", dicom=True).out
    texts = [read_csv_rows(out / name)[0]["warnings"] for name in ("images.csv", "studies.csv")]
    for text in [*texts, read_report_text(tmp_path)]:
        assert "implant" in text
        assert "the header says L" in text
        assert "synthesized 2D view" in text


def erase_file(path):
    path.write_bytes(bytes(path.stat().st_size))


@pytest.mark.parametrize(
    "damage", [lambda path: truncate_file(path, 0), erase_file, lambda path: truncate_file(path, 200)]
)
@pytest.mark.parametrize("directories", [("A", "A"), ("A/series-1", "A/series-2")])
def test_file_without_ids_is_attributed_by_its_directory(write_view, analyze_studies, damage, directories):
    write_view("RMLO", CLEAR, directory=directories[0], PatientID="A")
    damage(write_view("LMLO", SEVERE, directory=directories[1], PatientID="A"))
    write_view("RMLO", CLEAR, directory="B", PatientID="B")
    assert analyze_studies("patient", "complete", "bac_grade") == [("A", "0", ""), ("B", "1", "none")]


def test_file_cut_before_its_patient_id_is_attributed_by_accession(write_view, analyze_studies):
    write_view("RMLO", CLEAR, PatientID="A", AccessionNumber="A1")
    path = write_view("LMLO", SEVERE, PatientID="A", AccessionNumber="A1")
    truncate_file(path, path.read_bytes().index(b"SECRET"))
    write_view("RMLO", CLEAR, PatientID="B", AccessionNumber="B1")
    assert analyze_studies("patient", "complete", "bac_grade") == [("A", "0", ""), ("B", "1", "none")]


def test_empty_file_is_attributed_by_a_manifest_that_gives_only_the_patient(write_view, quick_analyze, tmp_path):
    paths = write_view("RMLO", CLEAR), truncate_file(write_view("LMLO", SEVERE, directory="elsewhere"), 0)
    (tmp_path / "m.csv").write_text("image,patient\n" + "\n".join(f"{path},7" for path in paths))
    (study,) = quick_analyze(tmp_path / "m.csv").studies
    assert (study.complete, study.bac) == (False, None)


@pytest.mark.parametrize("directory", ["", "loose"])
def test_file_among_several_studies_is_counted_as_unattributed(write_view, quick_analyze, tmp_path, directory):
    write_view("RMLO", CLEAR, PatientID="A")
    write_view("RMLO", CLEAR, PatientID="B")
    truncate_file(write_view("LMLO", SEVERE, directory=directory), 0)
    results = quick_analyze(tmp_path / "in")
    assert [study.complete for study in results.studies] == [True, True]
    assert results.notes[0].startswith("Unattributed files: 1.")


def test_attribution_survives_an_unmount_and_ends_when_the_file_is_deleted(write_view, analyze_studies, tmp_path):
    write_view("RMLO", CLEAR)
    empty_path = truncate_file(write_view("LMLO", SEVERE), 0)
    assert analyze_studies("complete") == [("0",)]
    (tmp_path / "in").rename(tmp_path / "unmounted")
    assert analyze_studies("complete") == [("0",)]
    (tmp_path / "unmounted").rename(tmp_path / "in")
    empty_path.unlink()
    assert analyze_studies("complete") == [("1",)]
