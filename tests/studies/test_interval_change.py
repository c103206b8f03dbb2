"""A change compares like with like, and a blank change has a reason."""

import pytest
from exams import CLEAR, MILD, SEVERE, SYNTHESIZED, compute_area_mm2, format_area
from phantoms import make_brightness_model

from mammoseg.studies.change_reason import ChangeReason
from mammoseg.studies.interval_change import add_interval_changes


def test_change_compares_the_same_breast_view_and_image_kind(write_view, analyze_studies):
    write_view("LMLO", SEVERE, "20200101")
    write_view("RMLO", MILD, "20200101")
    write_view("RMLO", MILD, "20200201")
    write_view("LCC", MILD, "20210101")
    write_view("LMLO", MILD, "20220101", **SYNTHESIZED)
    write_view("LMLO", SEVERE + 1, "20230101")
    growth = f"{compute_area_mm2(SEVERE + 1) - compute_area_mm2(SEVERE):.10g}"
    columns = "bac_change_mm2", "bac_change_view", "previous_study_date", "bac_change_reason"
    assert analyze_studies(*columns, task="bac") == [
        ("", "", "", ChangeReason.NO_EARLIER_STUDY),
        ("0", "R MLO", "2020-01-01", ""),
        ("", "", "", ChangeReason.DIFFERENT_VIEW),
        ("", "", "", ChangeReason.DIFFERENT_IMAGE_KIND),
        (growth, "L MLO", "2020-01-01", ""),
    ]


def test_change_on_the_cc_view_is_found_in_both_directions(write_view, analyze_studies):
    for date, cc_radius in [("20200101", CLEAR), ("20210101", SEVERE), ("20220101", CLEAR)]:
        write_view("LMLO", MILD, date)
        write_view("LCC", cc_radius, date)
    area = format_area(SEVERE)
    expected = [("", ""), (area, "L CC"), (f"-{area}", "L CC")]
    assert analyze_studies("bac_change_mm2", "bac_change_view", task="bac") == expected


@pytest.mark.parametrize(
    ("earlier", "later", "expected_reason"),
    [
        ({"PatientID": "ANON"}, {"PatientID": "ANON"}, ChangeReason.NO_PATIENT_ID),
        ({}, {"StudyDate": "19000101", "PatientBirthDate": None}, ChangeReason.NO_DATE),
        ({}, {"PixelSpacing": None}, ChangeReason.INCOMPLETE),
        ({}, {"PartialView": "YES"}, ChangeReason.PARTIAL_VIEW),
        ({}, {"ViewPosition": None}, ChangeReason.UNKNOWN_VIEW),
        ({"truncated": True}, {}, ChangeReason.EARLIER_NOT_MEASURED),
    ],
)
def test_blank_change_has_a_reason(write_view, analyze_studies, earlier, later, expected_reason):
    write_view("LMLO", SEVERE, "20200101", **earlier)
    write_view("LMLO", MILD, **later)
    assert analyze_studies("bac_change_mm2", "bac_change_reason", task="bac")[1] == ("", expected_reason)


def test_change_needs_the_same_model_and_mask_source(write_view, quick_analyze, tmp_path):
    quick_analyze(write_view("LMLO", SEVERE, "20200101"), task="bac")
    other_model = make_brightness_model(tmp_path / "other", "bac", 0.7)
    earlier, later = quick_analyze(write_view("LMLO", MILD), task="bac", bac_model=other_model).studies
    assert later.get_blank_change_reason("bac") == ChangeReason.DIFFERENT_MODEL

    def as_reviewed(study):
        (record,) = study.records
        reader_result = record.bac.model_copy(update={"model": ""})
        return study.with_records([record.model_copy(update={"results": {"bac": reader_result}})])

    _, mixed = add_interval_changes([earlier, as_reviewed(later)])
    assert mixed.get_blank_change_reason("bac") == ChangeReason.DIFFERENT_MASK_SOURCE
    _, reviewed = add_interval_changes([as_reviewed(earlier), as_reviewed(later)])
    assert reviewed.bac_change_mm2 == pytest.approx(compute_area_mm2(MILD) - compute_area_mm2(SEVERE))
