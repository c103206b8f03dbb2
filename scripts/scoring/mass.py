"""The metrics on a mass model's card, and the plots of its page in the manual."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from build_manifests import read_inbreast, read_split
from scoring.common import analyze_cases, report_estimates, score_results

from mammoseg.datasets.manifest import Case, read_manifest
from mammoseg.evaluation.aggregation import (
    FALSE_POSITIVES_PER_IMAGE,
    FALSE_POSITIVES_PER_NEGATIVE_IMAGE,
    LESION_SENSITIVITY,
    PATIENT_FALSE_POSITIVE_RATE,
    build_froc_table,
    estimate_metrics,
    find_subgroups,
)
from mammoseg.evaluation.image_scores import ImageScores
from mammoseg.evaluation.plots import plot_reliability
from mammoseg.images.io.read import read_mask
from mammoseg.inference.model_card import ReportedMetric
from mammoseg.metrics.bootstrap import Indices, compute_bootstrap_estimates
from mammoseg.metrics.calibration import ReliabilityCurve
from mammoseg.metrics.froc import collect_detection_outcomes, compute_froc_curve, compute_mean_froc_sensitivity
from mammoseg.metrics.proportion import estimate_proportion
from mammoseg.outputs.plotting import open_figure
from mammoseg.studies.study import Study

_FALSE_POSITIVE_METRICS = (FALSE_POSITIVES_PER_NEGATIVE_IMAGE, PATIENT_FALSE_POSITIVE_RATE)
_FROC_RATES = (0.05, 0.1, 0.25, 0.5)
_CONFIDENCE_THRESHOLDS = (0.1, 0.3, 0.5, 0.7)


@dataclass(frozen=True)
class ScoredSet:
    """One data set. `images` are scored at the default operating point, and their `candidates` at confidence 0."""

    name: str
    part: str
    cases: Sequence[Case]
    images: Sequence[ImageScores]
    studies: Sequence[Study]

    def describe(self, table: str, detail: str = "") -> str:
        """Return the `data` of a card entry."""
        return f"{table}: {self.name}{', ' if detail else ''}{detail} ({self.part} patients, radiologists' masks)"


def score(data_directory: Path, output_directory: Path, model_directory: Path, part: str) -> list[ReportedMetric]:
    """Score a mass model on `part` (dev or test) of every data set, and write the plots to `output_directory`."""
    directory, metrics, scored_sets = output_directory.absolute() / part, [], []
    for name, cases in select_sets(data_directory, part).items():
        scored = score_set(name, part, cases, model_directory, directory / name)
        scored_sets.append(scored)
        for report in (report_operating_point, report_froc, report_thresholds, report_subgroups, report_view_matching):
            metrics += report(scored)
    metrics += report_mcbd(data_directory, part, model_directory, directory / "MCBD")
    plot_froc_curves(directory / "mass-froc.png", scored_sets)
    images_by_set = {scored.name: scored.images for scored in scored_sets}
    plot_reliability(directory / "mass-reliability.png", images_by_set, f"All candidates of {part} patients")
    return metrics


def select_sets(data_directory: Path, part: str) -> dict[str, list[Case]]:
    """Return each data set's cases. CDD-CESM's masks that also cover other findings are not scored."""
    splits = ["test" if part == "test" else "val"]
    cdd_cesm = read_split(data_directory, "cdd-cesm", splits)
    return {
        "CMMD": read_split(data_directory, "cmmd", splits),
        "CDD-CESM": [case for case in cdd_cesm if case.get_value("finding") in ("mass", "normal", "benign")],
        "INbreast": read_inbreast(data_directory, part),
        "CBIS-DDSM": read_split(data_directory, "cbis-ddsm", splits),
    }


def score_set(name: str, part: str, cases: Sequence[Case], model: Path, directory: Path) -> ScoredSet:
    """Analyse twice: with every candidate accepted, and with default settings, which reuses the network's output."""
    analyze_cases(cases, "mass", model, directory, mass_confidence=0.0)
    candidates = [image.detections for image in score_results("mass", directory)]
    results = analyze_cases(cases, "mass", model, directory)
    images = [
        image.model_copy(update={"candidates": image_candidates})
        for image, image_candidates in zip(score_results("mass", directory), candidates, strict=True)
    ]
    if name == "CDD-CESM":  # its patients' other images, which are not scored, may show a mass
        table = read_manifest(cases[0].image.parents[1] / "all.csv")
        patients_with_mass = {case.patient for case in table if case.mask or case.ignore_mask}
        for index, case in enumerate(cases):
            if case.patient in patients_with_mass:
                images[index] = images[index].model_copy(update={"is_lesion_free_patient": False})
    return ScoredSet(name, part, cases, images, list(results.studies))


def report_operating_point(scored: ScoredSet) -> Iterator[ReportedMetric]:
    """Yield the metrics at the default operating point, for images with and without a mass."""
    positives = [image for case, image in zip(scored.cases, scored.images, strict=True) if case.mask]
    names = (LESION_SENSITIVITY, "dice_mean", "dice_pooled", FALSE_POSITIVES_PER_IMAGE)
    data = scored.describe("With a mass", f"{len(positives)} images")
    yield from report_estimates(data, estimate_metrics(positives), names)
    if negative_count := len(scored.images) - len(positives):
        patient_count = len({image.patient for image in scored.images if image.is_lesion_free_patient})
        data = scored.describe("Without a mass", f"{negative_count} images, {patient_count} mass-free patients")
        yield from report_estimates(data, estimate_metrics(scored.images), _FALSE_POSITIVE_METRICS)


def report_froc(scored: ScoredSet) -> Iterator[ReportedMetric]:
    """Yield the lesion sensitivity at fixed rates of false positives per image, and the calibration error."""
    all_candidates = [image.candidates for image in scored.images if image.candidates]

    def compute_statistic(indices: Indices) -> dict[str, float]:
        candidates = [all_candidates[index] for index in indices.tolist()]
        _, rates, sensitivities = compute_froc_curve(candidates)
        values = {f"at_{rate}": sensitivities[rates <= rate].max(initial=0) for rate in _FROC_RATES}
        reliability = ReliabilityCurve.from_predictions(*collect_detection_outcomes(candidates))
        values["froc_mean_sensitivity"] = compute_mean_froc_sensitivity(candidates)
        return values | {"calibration_error": reliability.expected_calibration_error}

    estimates = compute_bootstrap_estimates(compute_statistic, [image.patient for image in scored.images])
    calibration = {"calibration_error": estimates.pop("calibration_error")}
    yield from report_estimates(scored.describe("FROC"), estimates)
    yield from report_estimates(scored.describe("Calibration"), calibration)


def report_thresholds(scored: ScoredSet) -> Iterator[ReportedMetric]:
    """Yield sensitivity and false positives at other confidence thresholds, for a set with mass-free images."""
    if all(case.mask for case in scored.cases):
        return
    for threshold in _CONFIDENCE_THRESHOLDS:
        images = []
        for image in scored.images:
            accepted = {
                field: tuple(confidence for confidence in getattr(image.candidates, field) if confidence >= threshold)
                for field in ("true_positives", "false_positives")
            }
            detections = image.candidates.model_copy(update=accepted)
            images.append(image.model_copy(update={"detections": detections, "candidates": None}))
        data = scored.describe("Thresholds", f"confidence {threshold}")
        yield from report_estimates(data, estimate_metrics(images), (LESION_SENSITIVITY, *_FALSE_POSITIVE_METRICS))


def report_subgroups(scored: ScoredSet) -> Iterator[ReportedMetric]:
    """Yield the metrics of images with a mass by its size and, in the larger sets that have it, by density."""
    cases = [case for case in scored.cases if case.mask]
    images = [
        image.model_copy(update={"candidates": None})
        for case, image in zip(scored.cases, scored.images, strict=True)
        if case.mask
    ]
    for column, groups in find_subgroups(cases, images, ["density"]).items():
        if column == "density" and scored.name not in ("INbreast", "CBIS-DDSM"):
            continue
        for group, indices in groups.items():
            label = group.replace(" (", ", ").removesuffix(")")
            data = scored.describe("Subgroups", f"{column} {label}, {len(indices)} images")
            estimates = estimate_metrics([images[index] for index in indices])
            yield from report_estimates(data, estimates, (LESION_SENSITIVITY, "dice_mean"))


def report_view_matching(scored: ScoredSet) -> Iterator[ReportedMetric]:
    """Yield how often a mass's two detections are matched, and the effect of requiring a match on patients."""
    mask_by_image = {case.image.resolve(): case.mask for case in scored.cases}
    outcomes: dict[str, list[tuple[bool, bool]]] = defaultdict(list)
    matched_patients, is_matched = [], []
    for study in scored.studies:
        lesions = study.summaries["mass"].lesions or ()
        paired_lesions = [
            {(detection.image, detection.number) for detection in lesion.detections}
            for lesion in lesions
            if lesion.is_on_both_views
        ]
        true_positives, single_mass_detections = find_true_positives(study, mask_by_image)
        for detection_by_view in single_mass_detections.values():
            if detection_by_view.keys() == {"CC", "MLO"}:
                matched_patients.append(study.patient)
                is_matched.append(any(set(detection_by_view.values()) <= lesion for lesion in paired_lesions))

        views = {(record.header.laterality, record.header.view) for record in study.records}
        if not any({(side, "CC"), (side, "MLO")} <= views for side in "LR"):
            continue
        if any(mask_by_image[record.path.resolve()] for record in study.records):
            on_both_views = any(true_positives & lesion for lesion in paired_lesions)
            outcomes["patients with a mass"].append((bool(true_positives), on_both_views))
        else:
            outcomes["patients without a mass"].append((bool(lesions), bool(paired_lesions)))

    for group, patients in outcomes.items():
        on_any_view, on_both = zip(*patients, strict=True)
        estimates = {"on_any_view": estimate_proportion(on_any_view), "on_both_views": estimate_proportion(on_both)}
        yield from report_estimates(scored.describe("Both views", f"{len(patients)} {group}"), estimates)
    if is_matched:
        data = scored.describe("Matching", f"{len(is_matched)} masses detected on both views")
        yield from report_estimates(data, {"matched": estimate_proportion(is_matched, patients=matched_patients)})


DetectionKey = tuple[str, int]  # the image, and the detection's number in it


def find_true_positives(
    study: Study, mask_by_image: dict[Path, Path | None]
) -> tuple[set[DetectionKey], dict[str, dict[str, DetectionKey]]]:
    """Return a study's true positives, and by side and view those that are the only one on an image's only mass."""
    true_positives: set[DetectionKey] = set()
    single_mass_detections: dict[str, dict[str, DetectionKey]] = defaultdict(dict)
    for record in study.records:
        mask_path = mask_by_image[record.path.resolve()]
        if mask_path is None:
            continue
        label_count, labels = cv2.connectedComponents(read_mask(mask_path).view(np.uint8))
        keys = [
            (record.image, number)
            for number, mass in enumerate(record.masses, start=1)
            if labels[round(mass.y), round(mass.x)]
        ]
        true_positives.update(keys)
        if label_count == 2 and len(keys) == 1:  # the background is a label too
            single_mass_detections[record.header.laterality][record.header.view] = keys[0]
    return true_positives, single_mass_detections


def report_mcbd(data_directory: Path, part: str, model: Path, directory: Path) -> Iterator[ReportedMetric]:
    """Yield the sensitivity for MCBD's unmistakable masses. A detection's centroid must lie in the labelled circle."""
    table = read_manifest(data_directory / "mcbd/all.csv")
    cases = [case for case in table if case.matches({"part": part}) and case.get_value("mass_point")]
    is_detected = []
    for case, record in zip(cases, analyze_cases(cases, "mass", model, directory), strict=True):
        x, y, radius = map(float, case.get_value("mass_point").split(":"))
        is_detected.append(any(math.dist((x, y), (mass.x, mass.y)) <= radius for mass in record.masses))
    estimate = estimate_proportion(is_detected, patients=[case.patient for case in cases])
    data = f"With a mass: MCBD, {len(cases)} unmistakable masses, model-labelled ({part} patients)"
    yield from report_estimates(data, {LESION_SENSITIVITY: estimate})


def plot_froc_curves(path: Path, scored_sets: Sequence[ScoredSet]) -> None:
    """Plot each set's lesion sensitivity against false positives per image and per mass-free patient."""
    labels = {
        FALSE_POSITIVES_PER_IMAGE: "false positives per image",
        PATIENT_FALSE_POSITIVE_RATE: "patient-level false-positive rate",
    }
    title = f"FROC on {scored_sets[0].part} patients (reduced copies)"
    with open_figure(path, columns=len(labels), size=(4.8, 4), title=title) as panels:
        for axes, (column, label) in zip(panels, labels.items(), strict=True):
            for index, scored in enumerate(scored_sets):
                table = build_froc_table(scored.images)
                if column in table:
                    axes.step(table[column], table[LESION_SENSITIVITY], f"C{index}", where="post", label=scored.name)
            axes.set(xlabel=label, ylabel="lesion sensitivity", xlim=(0, 1), ylim=(0, 1))
            axes.legend(loc="lower right")
