"""The metrics on a density model's card."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
from build_manifests import read_inbreast, read_split
from scoring.common import analyze_cases, report_estimates, score_results

import mammoseg
from mammoseg.core.types import FloatArray
from mammoseg.datasets.manifest import Case
from mammoseg.evaluation.aggregation import estimate_metrics
from mammoseg.images.mammogram import WHITE
from mammoseg.inference.model_card import ReportedMetric
from mammoseg.metrics.bootstrap import Estimate
from mammoseg.metrics.proportion import estimate_proportion

_AGREEMENT_METRICS = ("grade_kappa", "grade_kappa_linear", "grade_accuracy", "auc")
_STABILITY_IMAGE_COUNT = 40


def sharpen_image(pixels: FloatArray) -> FloatArray:
    """Apply an unsharp mask with a radius of about a millimetre."""
    return 2 * pixels - cv2.GaussianBlur(pixels, (0, 0), max(pixels.shape) / 300)


_PERTURBATIONS: dict[str, Callable[[FloatArray], FloatArray]] = {
    "gamma 0.7": lambda pixels: pixels**0.7,
    "gamma 1.4": lambda pixels: pixels**1.4,
    "sharpening": sharpen_image,
}


def score(data_directory: Path, output_directory: Path, model_directory: Path, part: str) -> list[ReportedMetric]:
    """Score a density model on `part` (dev or test) of every data set with density labels."""
    splits = ["test" if part == "test" else "val"]
    cases_by_set = {
        "CBIS-DDSM": read_split(data_directory, "cbis-ddsm", splits),
        "CDD-CESM": read_split(data_directory, "cdd-cesm", splits),
        "INbreast": read_inbreast(data_directory, part),
    }
    metrics: list[ReportedMetric] = []
    for name, all_cases in cases_by_set.items():
        cases, directory = [case for case in all_cases if case.density], output_directory.absolute() / part / name
        analyze_cases(cases, "density", model_directory, directory)
        images = score_results("density", directory)
        estimates = estimate_metrics(images)
        source = f"({part} patients, radiologists' categories)"
        metrics += report_estimates(f"Agreement: {name}, {len(cases)} images {source}", estimates, _AGREEMENT_METRICS)
        names = ("left_right_agreement", "left_right_kappa")
        metrics += report_estimates(f"Left and right: {name} ({part} patients)", estimates, names)
        metrics += report_mass_effect(name, part, cases, [image.class_score for image in images])
    metrics += report_stability(cases_by_set["INbreast"], model_directory, part)
    return metrics


def report_mass_effect(
    name: str, part: str, cases: Sequence[Case], scores: Sequence[float | None]
) -> Iterator[ReportedMetric]:
    """Yield how much higher a breast with a mass scores than the patient's other breast, where that has none."""
    scores_by_breast: dict[tuple[str, str], list[float]] = {}
    breasts_with_mass = set()
    for case, image_score in zip(cases, scores, strict=True):
        if image_score is not None:
            scores_by_breast.setdefault((case.patient, case.laterality), []).append(image_score)
        if case.mask or case.ignore_mask:
            breasts_with_mass.add((case.patient, case.laterality))
    differences = []
    for patient, side in breasts_with_mass & scores_by_breast.keys():
        other_breast = patient, "L" if side == "R" else "R"
        if other_breast in scores_by_breast and other_breast not in breasts_with_mass:
            differences.append(np.mean(scores_by_breast[patient, side]) - np.mean(scores_by_breast[other_breast]))
    if differences:
        estimates = {
            "median_score_change": Estimate.from_value(float(np.median(differences))),
            "largest_score_change": Estimate.from_value(float(np.max(differences))),
        }
        yield from report_estimates(f"Mass: {name}, {len(differences)} patients ({part} patients)", estimates)


def report_stability(cases: Sequence[Case], model: Path, part: str) -> Iterator[ReportedMetric]:
    """Yield the change of score and category when an evenly spaced sample of `cases` is processed differently."""
    sample = cases[:: max(1, len(cases) // _STABILITY_IMAGE_COUNT)]
    changes: dict[str, list[tuple[float, bool]]] = {name: [] for name in _PERTURBATIONS}
    for case in sample:
        pixels = case.load_image().mammogram.pixels / np.float32(WHITE)
        original = mammoseg.predict(case.image, "density", model=model).result
        for name, perturb in _PERTURBATIONS.items():
            perturbed = np.rint(np.clip(perturb(pixels), 0, 1) * WHITE).astype(np.uint16)
            result = mammoseg.predict(perturbed, "density", model=model).result
            changes[name].append((abs(result.score - original.score), result.category != original.category))
    for name, pairs in changes.items():
        score_changes, has_changed = zip(*pairs, strict=True)
        estimates = {
            "median_score_change": Estimate.from_value(float(np.median(score_changes))),
            "category_changed": estimate_proportion(has_changed, patients=[case.patient for case in sample]),
        }
        yield from report_estimates(f"Stability: INbreast, {len(sample)} images, {name} ({part} patients)", estimates)
