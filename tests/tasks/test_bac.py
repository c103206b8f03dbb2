"""BAC scores and grades, for an image and for a study."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from phantoms import make_breast_phantom, make_brightness_model, make_dicom, make_sequence_item, read_csv_rows

from mammoseg.images.mammogram import Header, Mammogram
from mammoseg.inference.model_card import MinimalDetectableChange, PostprocessingConfig
from mammoseg.tasks.bac.burden import Burden, compute_bac_scores
from mammoseg.tasks.bac.grades import BAC_SCALE, BacThresholds
from mammoseg.tasks.bac.task import BacResult, BacTask
from mammoseg.tasks.views import BreastViews, MeasuredView

# The areas of discs of radius 5, 10 and 20 in pixels of 0.04 mm².
SMALL_AREA, MEDIUM_AREA, LARGE_AREA = 81 * 0.04, 317 * 0.04, 1257 * 0.04


def make_result(area_mm2, **fields):
    scores = dict.fromkeys(("breast_percent", "length_mm", "pm", "am", "sim", "tamx", "tsimx"), 0)
    return BacResult(burden=Burden(area_mm2=area_mm2, grade=BAC_SCALE.classify(area_mm2), **scores), **fields)


def make_view(view, area_mm2, **header_fields):
    return view, area_mm2, header_fields


def summarize_study(*, incomplete_side=None, **views_by_side):
    """Return the study's row, given a list of `make_view` for each of `L` and `R`."""
    breasts = []
    for side, views in views_by_side.items():
        measured = tuple(
            MeasuredView(f"{side}{index}", Header(laterality=side, view=view, **header_fields), make_result(area))
            for index, (view, area, header_fields) in enumerate(views)
        )
        breasts.append(BreastViews(side, measured, complete=side != incomplete_side))
    task = BacTask()
    return task.get_study_row(task.summarize(breasts), None)


CLEAR = [make_view("CC", 0), make_view("MLO", 0)]
SYNTHESIZED = {"kind": "synthesized"}


@pytest.mark.parametrize(
    ("study", "expected"),
    [
        pytest.param({"L": CLEAR, "R": CLEAR}, (0, "none", "L MLO", 0), id="negative"),
        pytest.param(
            {"L": CLEAR, "R": [make_view("CC", 56), make_view("MLO", 0)]}, (56, "severe", "R CC", 0), id="CC only"
        ),
        pytest.param(
            {"L": [make_view("CC", 8), make_view("MLO", 7)], "R": [make_view("MLO", 6)]},
            (8, "mild", "L CC", 7),
            id="never a sum",
        ),
        pytest.param({"L": [make_view("CC", 12)]}, (12, "moderate", "L CC", None), id="no MLO"),
        pytest.param({"L": [*CLEAR, make_view("MLO", 40, special_view=True)]}, (0, "none", "L MLO", 0), id="special"),
        pytest.param({"L": [*CLEAR, make_view("MLO", 40, **SYNTHESIZED)]}, (0, "none", "L MLO", 0), id="FFDM first"),
        pytest.param(
            {"L": [make_view("CC", 0, special_view=True), make_view("MLO", 40, **SYNTHESIZED)]},
            (40, "severe", "L MLO", 40),
            id="synthesized beside a special view",
        ),
        pytest.param({"L": CLEAR, "R": CLEAR, "incomplete_side": "R"}, (None,) * 4, id="negative and incomplete"),
        pytest.param(
            {"L": [make_view("MLO", 30)], "incomplete_side": "L"},
            (30, "severe", "L MLO", 30),
            id="positive and incomplete",
        ),
        pytest.param({"L": CLEAR, "R": [make_view("MLO", 0, partial_view=True)]}, (None,) * 4, id="only partial"),
        pytest.param(
            {"L": [*CLEAR, make_view("MLO", 0, partial_view=True)]}, (0, "none", "L MLO", 0), id="partial beside full"
        ),
        pytest.param(
            {"L": [*CLEAR, make_view("CC", 30, partial_view=True)]}, (30, "severe", "L CC", 0), id="positive partial"
        ),
    ],
)
def test_study_is_graded_by_all_its_standard_views(study, expected):
    row = summarize_study(**study)
    assert tuple(row.get(name) for name in ("bac_area_mm2", "bac_grade", "bac_view", "bac_mlo_mm2")) == expected


standard_views = st.lists(
    st.builds(make_view, st.sampled_from(["CC", "MLO", "ML", ""]), st.sampled_from([0, 0, 3, 12, 60])),
    min_size=1,
    max_size=4,
)


@given(left=standard_views, right=standard_views)
def test_study_area_is_the_maximum_over_standard_views(left, right):
    row = summarize_study(L=left, R=right)
    assert row["bac_left_mm2"] == max(area for _, area, _ in left)
    assert row["bac_area_mm2"] == max(area for _, area, _ in left + right)
    assert row["bac_mlo_mm2"] == max((area for view, area, _ in left + right if view == "MLO"), default=None)


def test_scores_match_a_manual_calculation():
    pixels = np.array([[50, 100, 250, 255]], np.uint16) * 257
    mask, probability = np.array([[1, 1, 1, 0]], bool), np.array([[0.6, 0.7, 0.9, 0.1]])
    expected = {"pm": 2.2, "am": 3, "sim": 400, "tamx": 2, "tsimx": 350}
    assert compute_bac_scores(mask, probability, Mammogram(pixels)) == expected


def test_study_area_and_change_from_dicom_files(analyze, tmp_path):
    spot_modifier = [make_sequence_item(CodeValue="399055006")]
    spot_view = [make_sequence_item(CodeValue="399368009", ViewModifierCodeSequence=spot_modifier)]
    images = [  # patient, study, date, view, radius
        ("A", "1.2", "20220101", "CC", 20),
        ("A", "1.2", "20220101", "MLO", 10),
        ("A", "1.2", "20220101", "MLO", 5),
        ("A", "1.2", "20220101", "spot", 25),
        ("A", "1.1", "20200101", "MLO", 5),
        ("A", "1.3", "", "MLO", 5),
        ("B", "2.1", "20200101", "MLO", 5),
        ("B", "2.2", "20200101", "MLO", 10),
        ("ANON", "3.1", "20200101", "MLO", 5),
        ("ANON", "3.2", "20220101", "MLO", 10),
    ]
    for index, (patient, study, date, view, radius) in enumerate(images):
        attributes = {"ViewCodeSequence": spot_view} if view == "spot" else {"ViewPosition": view}
        attributes |= {"PatientID": patient, "StudyInstanceUID": study, "StudyDate": date}
        make_dicom(make_breast_phantom((120, 50, radius)), tmp_path / f"in/{index}.dcm", **attributes)

    results = analyze(tmp_path / "in", task="bac", report=False)

    rows = {row["study"]: row for row in read_csv_rows(results.out / "studies.csv")}
    row = rows["1.2"]
    assert (float(row["bac_area_mm2"]), float(row["bac_mlo_mm2"])) == pytest.approx((LARGE_AREA, MEDIUM_AREA))
    assert (row["images"], row["bac_grade"], row["bac_view"], row["previous_study"]) == ("4", "severe", "L CC", "1.1")
    assert row["bac_image"].endswith("0.dcm")
    assert row["bac_caveat"] == "A stand-in bac model."
    assert float(rows["1.1"]["bac_area_mm2"]) == pytest.approx(SMALL_AREA)
    changes = {study: float(row["bac_change_mm2"]) for study, row in rows.items() if row["bac_change_mm2"]}
    assert changes == {"1.2": pytest.approx(MEDIUM_AREA - SMALL_AREA)}


def test_partial_view_gives_no_negative_grade_and_no_change(analyze, tmp_path):
    earlier = {"StudyInstanceUID": "1.1", "StudyDate": "20200101"}
    make_dicom(make_breast_phantom((120, 50, 20)), tmp_path / "in/1.dcm", **earlier)
    make_dicom(make_breast_phantom(), tmp_path / "in/2.dcm", PartialView="YES")
    results = analyze(tmp_path / "in", report=False)
    _, image_row = read_csv_rows(results.out / "images.csv")
    assert (image_row["partial_view"], image_row["bac_grade"]) == ("1", "indeterminate")
    _, study_row = read_csv_rows(results.out / "studies.csv")
    columns = ("bac_grade", "bac_area_mm2", "bac_left_mm2", "bac_mlo_mm2", "bac_change_mm2", "mass_count")
    assert {study_row[column] for column in columns} == {""}


@pytest.mark.parametrize(("level", "expected_grade"), [(0.85, "indeterminate"), (0.62, "mild")])
def test_small_area_is_graded_only_at_high_confidence(analyze, tmp_path, level, expected_grade):
    postprocessing = PostprocessingConfig(indeterminate_below_mm2=15, sure_confidence=0.9)
    model = make_brightness_model(tmp_path / "model", "bac", level, decision=postprocessing)
    (record,) = analyze(
        make_dicom(make_breast_phantom((120, 50, 5)), tmp_path / "a.dcm"), bac_model=model, report=False
    )
    assert (record.bac.burden.am, record.bac.burden.grade) == (81, expected_grade)


def test_coarse_pixels_are_not_graded(analyze, tmp_path):
    (record,) = analyze(make_dicom(make_breast_phantom(), tmp_path / "a.dcm", PixelSpacing=[0.5, 0.5]), report=False)
    assert record.bac.burden.grade == "indeterminate"


@pytest.mark.parametrize(
    ("detectable_change", "expected"),
    [
        (None, ("", "")),
        (MinimalDetectableChange(amount=3, share=0.1), ("3", "1")),
        (MinimalDetectableChange(amount=1, share=0.25), ("3.77", "1")),
        (MinimalDetectableChange(amount=1, share=0.1), ("1.51", "0")),
    ],
)
def test_change_is_compared_with_the_minimal_detectable_change(analyze, tmp_path, detectable_change, expected):
    for year, radius in ((2020, 11), (2022, 10)):  # 377 and 317 pixels of 0.04 mm²
        attributes = {"StudyInstanceUID": f"1.{year}", "StudyDate": f"{year}0101"}
        make_dicom(make_breast_phantom((120, 50, radius)), tmp_path / f"in/{year}.dcm", **attributes)
    model = make_brightness_model(tmp_path / "model", "bac", least_change=detectable_change)
    results = analyze(tmp_path / "in", task="bac", bac_model=model, report=False)
    first, second = read_csv_rows(results.out / "studies.csv")
    assert float(second["bac_change_mm2"]) == pytest.approx(-2.4)
    assert (second["bac_least_change_mm2"], second["bac_change_within_noise"]) == expected
    assert (first["bac_change_within_noise"], first["bac_vessels"]) == ("", "1")


def test_methods_text_credits_only_the_published_thresholds():
    task = BacTask()
    published = make_result(0, bands=BacThresholds(mild=10, moderate=25))
    custom = make_result(0, bands=BacThresholds(mild=2, moderate=8))
    assert "Dapamede" in task.describe_method(published)
    assert "Dapamede" in task.get_references(published)[0]
    assert "mild (up to 2 mm²), moderate (up to 8 mm²)" in task.describe_method(custom)
    assert "Dapamede" not in task.describe_method(custom)
    assert task.get_references(custom) == ()
