import json

import numpy as np
import pydicom
import pytest
from phantoms import make_breast_phantom, make_dicom
from review.client import ORIGIN, Tab

from mammoseg.results import annotations
from mammoseg.results.annotations import ReadStore


def test_pixels_are_the_source_values_without_the_burned_in_label(open_tab, analysed):
    record, tab = analysed.images[0], open_tab()
    response = tab.client.get(f"{tab.url}/{record.name}/pixels/full")
    metadata = json.loads(response.headers["x-pixels"])
    left, top, width, height = metadata["box"]
    served = np.zeros(record.shape)
    served[top : top + height, left : left + width] = np.frombuffer(response.content, "<u2").reshape(metadata["shape"])
    stored = pydicom.dcmread(record.path).pixel_array
    assert np.array_equal(np.rint(served / 65535 * 4095)[60:180, :70], stored[60:180, :70])
    assert not served[5:15, 150:175].any()


def test_a_different_image_at_the_same_path_is_not_served(analyze, open_client, tmp_path):
    results = analyze(make_dicom(make_breast_phantom(), tmp_path / "a.dcm"), report=False)
    make_dicom(make_breast_phantom(seed=1), tmp_path / "a.dcm")
    url = f"studies/{results.studies[0].key}/{results.images[0].name}/pixels/full"
    assert "has changed since it was analysed" in open_client().get(url).text


def test_invalid_requests_are_refused_and_store_nothing(open_tab, results_directory):
    tab = open_tab()
    actions = [
        {"kind": "grade", "task": "bac", "level": 4},
        {"kind": "grade", "task": "bac", "level": "2"},
        {"kind": "grade", "task": "mass", "level": 1},
        {"kind": "decide", "task": "mass", "lesion": "model-1-2-3-4", "accepted": True},
        {"kind": "stroke", "task": "density", "points": [[9, 9]], "radius": 3, "erase": False},
        {"kind": "import", "file_name": "a.png"},
    ]
    assert [tab.try_action(**action).status_code for action in actions] == [422] * len(actions)
    assert tab.post({"id": "0" * 2_000_000}).text.startswith("the request is over")
    assert tab.client.get("studies/unknown").status_code == 404
    assert not list((results_directory / "reads").rglob("*.json"))


def test_a_full_disk_leaves_no_part_of_an_action_and_a_retry_succeeds(open_tab, results_directory, monkeypatch):
    tab, write_file = open_tab(), annotations.write_file

    def fail_on_second_mask(path, content, **options):
        if path.parent.name == "bac":
            raise OSError(28, "No space left on device")
        write_file(path, content, **options)

    request = tab.build_request(kind="accept_remaining")
    with monkeypatch.context() as patch:
        patch.setattr(annotations, "write_file", fail_on_second_mask)
        response = tab.post(request)
    assert (response.status_code, "No space left" in response.text) == (503, True)
    assert not list((results_directory / "reads").rglob("*.json"))
    assert tab.post(request).status_code == 200
    assert len(list((results_directory / "reads").rglob("*.json"))) == 2


@pytest.mark.parametrize(
    "stale_action",
    [{"kind": "accept_remaining"}, {"kind": "undo"}, {"kind": "grade", "task": "bac", "level": 1}],
    ids=lambda action: action["kind"],
)
def test_a_stale_tab_cannot_overwrite_another(open_tab, stale_action):
    stale, other = open_tab(), open_tab()
    expected = other.decide(0, accepted=False)
    assert stale.try_action(**stale_action).status_code == 409
    assert stale.reload() == expected


def test_a_retry_after_a_lost_response_applies_once_and_keeps_the_next_action(open_tab, results_directory):
    tab = open_tab()
    tab.grade(1)
    tab.grade(2)
    undo = tab.build_request(kind="undo")
    following = tab.build_request(kind="grade", task="density", level=0)
    tab.post(undo)
    response = tab.post(undo).json()
    assert tab.post(following | {"revision": response["applied_revision"]}).status_code == 200
    assert {(each.task, each.grade) for each in ReadStore(results_directory).iter_gradings()} == {
        ("bac", 1),
        ("density", 0),
    }


def test_an_action_queued_behind_a_retry_still_conflicts_with_another_tab(open_tab):
    tab = open_tab()
    lost = tab.build_request(kind="grade", task="bac", level=1)
    following = tab.build_request(kind="accept_remaining")
    tab.post(lost)
    open_tab().decide(0, accepted=False)
    applied_revision = tab.post(lost).json()["applied_revision"]
    assert tab.post(following | {"revision": applied_revision}).status_code == 409


@pytest.mark.slow
def test_an_action_on_superseded_results_is_refused(analyze, open_client, tmp_path):
    make_dicom(make_breast_phantom(), tmp_path / "in/a.dcm")
    key = analyze(tmp_path / "in").studies[0].key
    client = open_client()
    tab = Tab(client, key)
    make_dicom(make_breast_phantom((80, 50, 15)), tmp_path / "in/b.dcm", ImageLaterality="R")
    analyze(tmp_path / "in")
    client.get("")  # another tab loads the page, and with it the new results
    assert tab.try_action(kind="grade", task="bac", level=0).status_code == 409
    assert len(tab.reload()["images"]) == 2


@pytest.mark.parametrize(
    ("url_prefix", "headers"),
    [
        (f"{ORIGIN}/", {}),
        (f"{ORIGIN}/tokeñ/", {}),
        ("", {"host": "elsewhere.example:8000"}),
        ("", {"origin": "http://127.0.0.1:8001"}),
        ("", {"origin": "null"}),
        ("", {"sec-fetch-site": "same-site", "sec-fetch-dest": "image"}),
    ],
)
def test_only_the_servers_own_page_is_answered(open_tab, results_directory, url_prefix, headers):
    tab = open_tab()
    request = tab.build_request(kind="grade", task="bac", level=1)
    assert tab.client.get(url_prefix + tab.url, headers=headers).status_code == 403
    assert tab.client.post(f"{url_prefix}{tab.url}/actions", json=request, headers=headers).status_code == 403
    assert not (results_directory / "reads").exists()


def test_the_url_that_is_passed_to_the_browser_works_once(open_tab):
    client = open_tab().client
    assert [client.get(f"{ORIGIN}/one-time").status_code for _ in range(2)] == [200, 403]
