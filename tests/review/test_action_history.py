"""A stateful test of one reader in two tabs, with reloads, restarts and lost responses."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from phantoms import make_disc_mask
from review.client import Tab
from scipy import ndimage

from mammoseg.outputs.tables import build_finding_rows
from mammoseg.results.annotations import ReadStore
from mammoseg.studies.reviewed import load_reviewed_study

MODEL_MASK = make_disc_mask(80, 50, 15) | make_disc_mask(160, 50, 8)
TASK_NAMES = ("mass", "bac")
RASTERIZATION_MARGIN = 2

tab_indexes = st.integers(0, 1)
task_names = st.sampled_from(TASK_NAMES)
# On a detection, at its edge, between the two, and apart from both. All strokes stay inside the breast.
centers = st.sampled_from([(80, 50), (80, 66), (160, 50), (160, 58), (118, 50), (120, 85)])
deliveries = st.sampled_from(["delivered", "delivered", "response lost"])


@dataclass(frozen=True)
class StoredState:
    """What is on disk, as seen through the tables' interface."""

    grade: int | None
    masks: dict
    decisions: list

    def __eq__(self, other):
        same_masks = all(np.array_equal(self.masks[task], other.masks[task]) for task in TASK_NAMES)
        return same_masks and (self.grade, self.decisions) == (other.grade, other.decisions)


class TwoTabs(RuleBasedStateMachine):
    def __init__(self, open_client, results_directory, study, reader):
        super().__init__()
        self.open_client, self.results_directory, self.study, self.reader = (
            open_client,
            results_directory,
            study,
            reader,
        )
        self.restart_server()
        self.undo_stack = []  # the state and the painted pixels before each action that is in effect
        self.painted = {task: np.zeros_like(MODEL_MASK) for task in TASK_NAMES}

    def load_review(self):
        return load_reviewed_study(self.study, ReadStore(self.results_directory), self.reader)

    def load_state(self):
        review = self.load_review()
        image = review.images.get(self.study.records[0].name) if review else None
        corrections = image.corrections if image else {}
        masks = {task: corrections[task].outline.decode() if task in corrections else MODEL_MASK for task in TASK_NAMES}
        decisions = [row.get("reader_accepted") for row in build_finding_rows(self.study, "mass", review)[:2]]
        return StoredState(review.gradings[0].grade if review and review.gradings else None, masks, decisions)

    def count_files(self):
        return len(list((self.results_directory / "reads").rglob(f"{self.reader}-*.json")))

    def send(self, index, delivery, **action):
        """Send an action from a tab, and return the states before and after it, or None if it was refused."""
        tab = self.tabs[index]
        if self.lost_requests[index]:
            self.retry_lost_request(index)  # the page sends its actions in order
        before, file_count = self.load_state(), self.count_files()
        request = tab.build_request(**action)
        response = tab.post(request)
        assert response.status_code == (409 if self.is_stale[index] else 200), response.text
        if self.is_stale[index]:
            assert self.count_files() == file_count
            self.reload_tab(index)
            return None

        if delivery == "response lost":
            self.lost_requests[index] = request
        else:
            tab.study = response.json()["study"]
        self.is_stale[1 - index] = True
        if action["kind"] != "undo":
            self.undo_stack.append((before, dict(self.painted)))
        return before, self.load_state()

    def retry_lost_request(self, index):
        file_count = self.count_files()
        response = self.tabs[index].post(self.lost_requests[index])
        self.lost_requests[index] = None
        assert self.count_files() == file_count
        assert response.status_code == 200
        self.tabs[index].study = self.tabs[index].study | {"revision": response.json()["applied_revision"]}

    @rule(index=tab_indexes)
    def reload_tab(self, index):
        self.tabs[index].reload()
        self.is_stale[index], self.lost_requests[index] = False, None

    @rule()
    def restart_server(self):
        client = self.open_client(self.reader)
        self.tabs = [Tab(client, self.study.key) for _ in range(2)]
        self.is_stale, self.lost_requests = [False, False], [None, None]

    @rule(index=tab_indexes, delivery=deliveries, level=st.integers(0, 3))
    def grade(self, index, delivery, level):
        if states := self.send(index, delivery, kind="grade", task="bac", level=level):
            before, after = states
            assert after == StoredState(level, before.masks, before.decisions)

    @rule(index=tab_indexes, delivery=deliveries)
    def accept_remaining(self, index, delivery):
        if states := self.send(index, delivery, kind="accept_remaining"):
            before, after = states
            assert after == StoredState(before.grade, before.masks, [each is not False for each in before.decisions])

    @rule(index=tab_indexes, delivery=deliveries, task=task_names, position=st.integers(0, 3), accepted=st.booleans())
    def decide(self, index, delivery, task, position, accepted):
        if self.lost_requests[index]:
            self.reload_tab(index)  # the cards on screen may name a lesion that the lost action removed
        cards = self.tabs[index].get_cards(task)
        card = cards[position % len(cards)]
        if states := self.send(index, delivery, kind="decide", task=task, lesion=card["id"], accepted=accepted):
            before, after = (state.masks[task] for state in states)
            changed = before ^ after
            assert not (changed & (before if accepted else after)).any()
            if card.get("edit") == "drawn":
                self.painted[task] = self.painted[task] & after & ~MODEL_MASK
            else:
                assert not (changed & ~MODEL_MASK).any()
                assert task != "mass" or states[1].decisions[position % len(cards)] is accepted

    @rule(
        index=tab_indexes,
        delivery=deliveries,
        task=task_names,
        center=centers,
        radius=st.sampled_from([4, 12, 28]),
        erase=st.booleans(),
    )
    def draw_dot(self, index, delivery, task, center, radius, erase):
        stroke = {"points": [center[::-1]], "radius": radius, "erase": erase}
        if states := self.send(index, delivery, kind="stroke", task=task, **stroke):
            before, after = (state.masks[task] for state in states)
            core = make_disc_mask(*center, radius - RASTERIZATION_MARGIN)
            reach = make_disc_mask(*center, radius + RASTERIZATION_MARGIN)
            if erase:
                assert not after[core].any()
                assert np.array_equal(after & ~reach, before & ~reach)
                self.painted[task] = self.painted[task] & ~reach
            else:
                assert after[before].all()
                assert not (after & ~ndimage.binary_fill_holes(before | reach)).any()
                self.painted[task] = self.painted[task] | core

    @precondition(lambda self: self.undo_stack)
    @rule(index=tab_indexes, delivery=deliveries)
    def undo(self, index, delivery):
        is_refused = self.is_stale[index]
        self.send(index, delivery, kind="undo")
        if not is_refused:
            expected, self.painted = self.undo_stack.pop()
            assert self.load_state() == expected

    @invariant()
    def check_painted_pixels_and_table(self):
        masks = self.load_state().masks
        for task in TASK_NAMES:
            assert masks[task][self.painted[task]].all()
        review = self.load_review()
        if review and "mass" in review.tasks:
            rows = build_finding_rows(self.study, "mass", review)
            areas = [row["reviewed_area_px"] for row in rows if row["reviewed_area_px"]]
            labels, count = ndimage.label(ndimage.binary_fill_holes(masks["mass"]), np.ones((3, 3)))
            assert sorted(areas) == sorted(masks["mass"][labels == label].sum() for label in range(1, count + 1))
            for row in rows:
                is_in_mask = bool(row["reviewed_area_px"] or row.get("reader_merged_into"))
                assert is_in_mask == (row.get("reader_accepted") is not False)


@pytest.mark.slow
def test_no_sequence_of_actions_changes_a_read_silently(open_client, results_directory, analysed):
    reader_numbers = itertools.count()

    def create_machine():
        return TwoTabs(open_client, results_directory, analysed.studies[0], f"R{next(reader_numbers)}")

    run_state_machine_as_test(create_machine, settings=settings(max_examples=8, stateful_step_count=20))
