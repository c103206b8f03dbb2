"""Grouping a study's mass detections into lesions, across the views of each breast."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from mammoseg.tasks.mass.matching_features import MatchingFeatures

# The standard deviation of each feature's difference between the CC and MLO masks of one mass.
_NIPPLE_DISTANCE_SD = 0.13
_LOG_SIZE_SD = 0.22
_CONTRAST_SD = 0.055

MAX_MATCH_COST = 11.3  # the 99th percentile of chi-squared with three degrees of freedom
_MAX_DETECTIONS_PER_BREAST = 200  # matching takes quadratic time


@dataclass(frozen=True)
class MassDetection:
    """One mass in one image.

    Attributes:
        image: The image's path.
        number: The mass's number in masses.csv, from 1.
        side: The laterality, or blank.
        view: The view, such as CC.
        features: Its matching features, or None in a result that was stored without them.
    """

    image: str
    number: int
    side: str
    view: str
    features: MatchingFeatures | None


@dataclass(frozen=True)
class Lesion:
    """The detections of one lesion, with at most one from each image."""

    detections: tuple[MassDetection, ...]

    @property
    def is_on_both_views(self) -> bool:
        """Whether it was detected on both a CC and an MLO view."""
        return {"CC", "MLO"} <= {detection.view for detection in self.detections}

    def find_partner(self, detection: MassDetection) -> MassDetection | None:
        """Return another of the lesion's detections, preferably from a different view than `detection`."""
        others = (other for other in self.detections if other != detection)
        return min(others, key=lambda other: other.view == detection.view, default=None)


def compute_match_cost(first: MatchingFeatures, second: MatchingFeatures) -> float:
    """Return the sum of the squared, standardized differences between the features `first` and `second`."""
    return (
        ((first.from_nipple - second.from_nipple) / _NIPPLE_DISTANCE_SD) ** 2
        + (math.log(first.size / second.size) / _LOG_SIZE_SD) ** 2
        + ((first.contrast - second.contrast) / _CONTRAST_SD) ** 2
    )


def group_into_lesions(detections: Sequence[MassDetection]) -> list[Lesion] | None:
    """Group a study's `detections` into lesions. Return None if a laterality or a matching feature is unknown."""
    detections = sorted(detections, key=lambda each: (each.side, each.view, each.image, each.number))
    has_several_images = len({detection.image for detection in detections}) > 1
    if has_several_images and not all(detection.side for detection in detections):
        return None
    lesions = []
    for side in dict.fromkeys(detection.side for detection in detections):
        breast_lesions = _group_within_breast([detection for detection in detections if detection.side == side])
        if breast_lesions is None:
            return None
        lesions += breast_lesions
    return lesions


def _group_within_breast(detections: Sequence[MassDetection]) -> list[Lesion] | None:
    """Merge groups greedily, by ascending match cost, unless two detections would be from one image."""
    if len({detection.image for detection in detections}) == 1:
        return [Lesion((detection,)) for detection in detections]
    features = [detection.features for detection in detections if detection.features]
    if len(features) < len(detections) or len(detections) > _MAX_DETECTIONS_PER_BREAST:
        return None
    pairs = sorted(
        (compute_match_cost(features[first], features[second]), first, second)
        for first, second in combinations(range(len(detections)), 2)
    )
    group_by_index: list[tuple[int, ...]] = [(index,) for index in range(len(detections))]
    for cost, first, second in pairs:
        if cost > MAX_MATCH_COST:
            break
        merged = tuple(sorted(group_by_index[first] + group_by_index[second]))
        if len({detections[index].image for index in merged}) == len(merged):
            for index in merged:
                group_by_index[index] = merged
    return [Lesion(tuple(detections[index] for index in group)) for group in sorted(set(group_by_index))]
