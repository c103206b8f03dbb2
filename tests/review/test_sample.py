import random
from collections import Counter

import pytest
from phantoms import make_breast_phantom, make_dicom, write_dicom
from review.client import read_page_index

from mammoseg.outputs.report.payload import select_displayed_fields
from mammoseg.outputs.report.study_index import StudyIndex, StudyIndexRow
from mammoseg.results.annotations import ReadStore
from mammoseg.results.review_sample import ReviewSample, Stratum
from mammoseg.review.sampling import draw_sample
from mammoseg.tasks.registry import TASKS

VENDORS = ["", "HOLOGIC, Inc.", "Hologic", "GE MEDICAL SYSTEMS"]


def make_study_index(order_seed):
    """Return an index of 1,000 studies in a random order, and the number of studies with each grade."""
    rng = random.Random(0)
    grades = rng.choices(["none", "mild", "severe", None], [80, 14, 2, 4], k=1000)
    rows = []
    for number, grade in enumerate(grades):
        values = tuple(select_displayed_fields({"bac_grade": grade}).values())
        rows.append(StudyIndexRow(f"k{number}", "", "", number, 4, vendor_index=rng.randrange(1, 4), values=values))
    random.Random(order_seed).shuffle(rows)
    return StudyIndex(rows, {}, {"texts": VENDORS}, b""), Counter(grades)


@pytest.mark.parametrize("size", [1, 5, 8, 100, 2000])
def test_a_sample_is_reproducible_and_its_weights_sum_to_the_cohort(size):
    index, grade_counts = make_study_index(1)
    sample = draw_sample(index, TASKS["bac"], size)
    assert sample.strata == draw_sample(make_study_index(2)[0], TASKS["bac"], size).strata
    assert len(set(sample.studies)) == min(size, 1000)
    assert len(sample.strata) == {1: 1, 5: 4}.get(size, 8)
    weights = sample.compute_weights(set(sample.studies))
    assert sum(weights.values()) == pytest.approx(1000)
    if size > 1:
        severe = [key for stratum in sample.strata if stratum.grade == "severe" for key in stratum.studies]
        assert sum(weights[key] for key in severe) == pytest.approx(grade_counts["severe"])
        assert len(severe) >= min(size // 5, grade_counts["severe"])


def test_weights_count_only_the_studies_that_were_read():
    strata = [
        Stratum(grade="", vendor="x", cohort_size=90, studies=("a", "b", "c")),
        Stratum(grade="", vendor="y", cohort_size=2, studies=("d",)),
    ]
    assert ReviewSample(size=4, strata=strata).compute_weights({"a", "b", "d", "z"}) == {"a": 45, "b": 45, "d": 2}


@pytest.mark.slow
def test_a_sample_stays_when_the_grades_change(results_directory, open_client, analyze, analysed):
    open_client("A", sample_size=2)
    samples = ReadStore(results_directory).list_samples()
    analyze(analysed.out.parent / "in", bac_bands=(500, 900))
    open_client("B", sample_size=2)
    assert ReadStore(results_directory).list_samples() == samples


@pytest.mark.parametrize("change", ["corrected id", "corrected twice", "split id"])
@pytest.mark.slow
def test_a_sample_and_a_link_follow_a_study_whose_key_changes(analyze, open_client, tmp_path, change):
    dataset = make_dicom(make_breast_phantom())
    results = analyze(write_dicom(dataset, tmp_path / "in/a.dcm"))
    former_key = results.studies[0].key
    open_client(sample_size=1)
    if change == "split id":
        make_dicom(
            make_breast_phantom(seed=1), tmp_path / "in/b.dcm", StudyInstanceUID="1.9", PatientBirthDate="19800101"
        )
    else:
        for patient in ["P7", "P8"] if change == "corrected twice" else ["P7"]:
            dataset.PatientID = patient
            analyze(write_dicom(dataset, tmp_path / "in/a.dcm"))
    (study,) = (study for study in analyze(tmp_path / "in").studies if study.study == "1.2.3" and study.records)

    index = read_page_index(open_client(sample_size=1))
    assert study.key != former_key
    assert [row[0] for row in index["rows"]] == [study.key]
    assert index["former_keys"][former_key] == study.key
    assert ReadStore(results.out).list_samples()[0].compute_weights({study.key}) == {study.key: 1}
