"""BAC metrics on CDD-CESM, which has radiologists' reports and bands, and many other calcifications."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from bac_data import read_cdd_cesm_cases, select_cases
from scipy.ndimage import distance_transform_edt
from scoring.bac_scorer import Scorer, estimate_graded_fraction
from skimage.morphology import skeletonize

from mammoseg.core.types import Mask
from mammoseg.datasets.manifest import Case
from mammoseg.images.io.read import read_mask
from mammoseg.inference.model_card import ReportedMetric

_RADIOLOGISTS = "radiologists' labels"


def score_grades(scorer: Scorer, data_directory: Path, splits: Sequence[str]) -> Iterator[ReportedMetric]:
    """Yield the fraction of images that are graded, with and without BAC, in each of the splits."""
    cases = read_cdd_cesm_cases(data_directory, *splits)
    results = scorer.measure_cases("cdd-cesm", cases)
    for split in splits:
        split_scorer = replace(scorer, patient_group=f"{split} patients")
        groups = (
            ("with BAC in the radiologist's report", _RADIOLOGISTS, {"label_source": "radiologist"}),
            ("with model-labelled BAC", "model-labelled", {"label_source": "model", "bac_label": "present"}),
            ("with mimics and no BAC", "model-labelled", {"bac_label": "none"}),
        )
        for description, labels, values in groups:
            if group := select_cases(cases, split=split, **values):
                data = f"CDD-CESM: {len(group)} {split} images {description}"
                yield split_scorer.report(data, "graded", estimate_graded_fraction(group, results), labels)


def score_bands(scorer: Scorer, data_directory: Path, split: str) -> Iterator[ReportedMetric]:
    """Yield the agreement of the masks with the radiologists' bands, pooled over the images that have one."""
    cases = [case for case in read_cdd_cesm_cases(data_directory, split) if case.get_value("vessel_mask")]
    counts = np.zeros(4)
    for case, result in scorer.measure_cases("bands", cases).items():
        mask = result.outline.decode()
        counts += count_band_agreement(mask, read_mask(Path(case.get_value("vessel_mask")), mask.shape))
    followed_length, band_length, area_inside, mask_area = counts
    data = f"Radiologists' bands: {_describe_cases(cases)}"
    yield scorer.report(data, "fraction_of_vessel_length_followed", followed_length / band_length, _RADIOLOGISTS)
    yield scorer.report(data, "fraction_of_mask_inside_bands", area_inside / max(mask_area, 1), _RADIOLOGISTS)


def count_band_agreement(mask: Mask, band: Mask) -> tuple[int, int, int, int]:
    """Return four pixel counts: the band's centre line that is followed, all of it, the mask inside, all of it.

    A point of the centre line is followed if the mask comes within the band's half-width at that point.
    """
    center_line = skeletonize(band)
    followed_count = 0
    if mask.any():
        half_widths = distance_transform_edt(band)[center_line]
        followed_count = np.count_nonzero(distance_transform_edt(~mask)[center_line] <= half_widths)
    return followed_count, np.count_nonzero(center_line), np.count_nonzero(mask & band), np.count_nonzero(mask)


def _describe_cases(cases: Sequence[Case]) -> str:
    return f"{len(cases)} images of {len({case.patient for case in cases})} patients"
