"""Data splits that keep all the images of a patient together."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from mammoseg.core.errors import MammosegError
from mammoseg.datasets.manifest import Case


def get_patient_key(case: Case) -> str:
    """Return the unit that `case` is split by: its patient, or else its study, or else its image."""
    return case.patient or f"({case.study or case.image})"


def assign_validation_split(
    cases: Sequence[Case], validation_fraction: float, seed: int, *, by_image: bool = False
) -> list[Case]:
    """Give every case a split. A split that the manifest specifies is retained.

    Args:
        cases: The manifest's rows.
        validation_fraction: The fraction of the training images that become `val`, if no row is `val`.
        seed: The seed of the random selection.
        by_image: Select images instead of patients, which leaks patients across splits.
    """
    specified_splits = {get_patient_key(case): case.split for case in cases if case.split}
    result = [replace(case, split=case.split or specified_splits.get(get_patient_key(case), "train")) for case in cases]
    training_indices = [index for index, case in enumerate(result) if case.split == "train"]
    if not training_indices:
        raise MammosegError("the manifest has no training images")
    if any(case.split == "val" for case in result):
        return result
    groups = _shuffle_groups(result, training_indices, seed, by_image=by_image)
    if len(groups) < 2:
        raise MammosegError("training needs at least two patients, so that one can be held out for validation")
    validation_count = 0
    for group in groups[:-1]:
        for index in group:
            result[index] = replace(result[index], split="val")
        validation_count += len(group)
        if validation_count >= validation_fraction * len(training_indices):
            break
    return result


def make_folds(cases: Sequence[Case], count: int, seed: int, *, by_image: bool = False) -> list[list[Case]]:
    """Make cross-validation folds: copies of the cases, split into `train` and `test`. Each image is tested once.

    Args:
        cases: The manifest's rows.
        count: The number of folds.
        seed: The seed of the random assignment.
        by_image: Assign images instead of patients, which leaks patients across splits.
    """
    groups = _shuffle_groups(cases, range(len(cases)), seed, by_image=by_image)
    if not 2 <= count <= len(groups):
        raise MammosegError(f"the number of folds must be from 2 to the {len(groups)} patients, got {count}")
    test_indices_by_fold: list[set[int]] = [set() for _ in range(count)]
    for group in sorted(groups, key=len, reverse=True):
        smallest_fold = min(test_indices_by_fold, key=len)
        smallest_fold.update(group)
    return [
        [replace(case, split="test" if index in test_indices else "train") for index, case in enumerate(cases)]
        for test_indices in test_indices_by_fold
    ]


def _shuffle_groups(cases: Sequence[Case], indices: Sequence[int], seed: int, *, by_image: bool) -> list[list[int]]:
    """Group `indices` by patient or by image, in a random order that does not depend on the order of the rows."""
    groups = defaultdict(list)
    for index in indices:
        groups[str(cases[index].image) if by_image else get_patient_key(cases[index])].append(index)
    shuffled_groups = [groups[key] for key in sorted(groups)]
    random.Random(seed).shuffle(shuffled_groups)
    return shuffled_groups
