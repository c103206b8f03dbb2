import pytest
from review.client import Tab, read_page_index

from mammoseg.results.annotations import ReadStore


@pytest.fixture
def visits(open_client, results_directory, analysed):
    """The two visits of one patient, in one blind session."""
    client = open_client(blind=True)
    return [Tab(client, study.key) for study in analysed.studies[:2]]


def has_findings(tab):
    text = tab.client.get(tab.url).text
    return any(token in text for token in ("mass", "bac_", "density_", "rings"))


def test_the_page_and_an_ungraded_study_contain_no_finding(visits, open_client, analysed):
    tab, area = visits[0], str(analysed.studies[0].bac.area_mm2)
    assert area in open_client().get("").text
    assert area not in tab.client.get("").text
    assert not has_findings(tab)
    for kind in ("accept_remaining", "reveal"):
        assert tab.try_action(kind=kind).status_code == 422


def test_findings_stay_hidden_until_all_of_the_patients_studies_are_graded(visits, open_tab, analysed):
    current, earlier = visits
    assert earlier.grade(1)["ungraded_keys"] == [analysed.studies[0].key]
    assert earlier.try_action(kind="reveal").status_code == 422
    assert not has_findings(earlier)

    current.grade(3)
    assert not has_findings(current)
    assert current.submit(kind="reveal")["cells"]["bac_grade"] == "severe"
    assert has_findings(earlier)
    assert current.get_grading()["blind"]
    assert open_tab("B", blind=True).study["hidden"]
    assert not any(review["cells"] for review in read_page_index(current.client)["read"].values())


def test_a_visit_outside_the_sample_is_hidden_until_the_sampled_one_is_graded(open_client, results_directory, analysed):
    client = open_client(blind=True, sample_size=2)
    patient_keys = {study.key for study in analysed.studies[:2]}
    (sample,) = ReadStore(results_directory).list_samples()
    (sampled_key,) = patient_keys & set(sample.studies)
    sampled, other = (Tab(client, key) for key in (sampled_key, *patient_keys - {sampled_key}))
    assert not has_findings(other)
    sampled.grade(1)
    sampled.submit(kind="reveal")
    assert has_findings(other)

    # The other visit's findings have been shown, so its grade is not blind, even in a later session that hides them.
    later = Tab(open_client(blind=True), other.study["key"])
    assert later.study["hidden"]
    later.grade(2)
    assert not later.get_grading()["blind"]


@pytest.mark.parametrize("undo_first", [True, False])
def test_a_grade_that_is_corrected_before_the_findings_are_shown_is_the_blind_one(
    open_tab, results_directory, undo_first
):
    tab = open_tab(study_index=2, blind=True)
    tab.grade(3)
    if undo_first:
        assert tab.submit(kind="undo")["ungraded_keys"]
    tab.grade(0)
    tab.submit(kind="reveal")
    assert [(each.grade, each.blind_grade) for each in ReadStore(results_directory).iter_gradings()] == [(0, 0)]


def test_a_grade_that_is_changed_after_the_findings_are_shown_names_the_blind_one(open_tab):
    tab = open_tab(study_index=2, blind=True)
    tab.grade(3)
    tab.submit(kind="reveal")
    tab.submit(kind="undo")
    tab.grade(0)
    tab.grade(1, task="density")
    assert {name: tab.get_grading()[name] for name in ("category", "blind", "blind_category")} == {
        "category": "none",
        "blind": False,
        "blind_category": "severe",
    }
    assert not tab.get_grading("density")["blind"]


def test_a_grade_is_not_blind_after_the_reader_edited_the_masks(open_tab):
    open_tab(study_index=2).submit(kind="accept_remaining")
    tab = open_tab(study_index=2, blind=True)
    assert not has_findings(tab)
    assert tab.try_action(kind="undo").status_code == 422
    tab.grade(0)
    assert not tab.get_grading()["blind"]
