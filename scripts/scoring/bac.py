"""The metrics on a BAC model's card. All come from what `analyze` writes with default settings."""

import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from bac_data import MCBD, RESEARCH_SOURCES, read_research_cases, select_cases, select_negative_patients
from bac_pseudo_labels import load_labelling_model, segment_case
from numpy.typing import NDArray
from scipy.stats import spearmanr
from scoring.bac_cdd_cesm import score_bands, score_grades
from scoring.bac_challenges import PERTURBATIONS, is_clearly_visible, write_perturbed_copy, write_transplanted_segments
from scoring.bac_scorer import POSITIVE_GRADES, Scorer, estimate_graded_fraction, match_results

from mammoseg.core.filesystem import write_file
from mammoseg.datasets.manifest import Case
from mammoseg.images.io.raster import write_png
from mammoseg.images.io.read import read_mask
from mammoseg.inference.model_card import CARD_FILE, ONNX_FILE, ReportedMetric, read_card
from mammoseg.metrics.bootstrap import Estimate, compute_bootstrap_estimates
from mammoseg.metrics.diagnostic_accuracy import compute_auc
from mammoseg.metrics.proportion import estimate_proportion
from mammoseg.tasks.bac.task import BacResult
from mammoseg.training.packaging.import_scunet import import_scunet

_MEASUREMENTS = ("area_mm2", "pm", "length_mm", "longest_mm", "density_mm2")
_SEGMENT_COUNTS = dict(zip(RESEARCH_SOURCES, (60, 20), strict=True))
_MIN_SEGMENT_COVERAGE = 0.25
_NEGLIGIBLE_CHANGE_MM2 = 3.0  # a change up to this is never reported as the largest
# The segments are cut with release 0.2.0's model, so that every model is scored on the same ones.
_SEGMENT_MODEL_IN_GIT = "8280114:src/mammoseg/weights/bac"
_SCUNET_CHECKPOINT = "scu-net/SCUNet_dice_512_512_best_nosigmoid.pt"


def score(data_directory: Path, output_directory: Path, model_directory: Path, part: str) -> list[ReportedMetric]:
    """Score a BAC model, and SCU-Net beside it.

    Args:
        data_directory: The directory that holds the data sets and SCU-Net's checkpoint.
        output_directory: The directory for derived images and results. A second run reuses them.
        model_directory: The model to score.
        part: `test`, or `dev`, which includes patients that the model was trained on.
    """
    directory = output_directory.absolute() / part
    cases = [case for source in RESEARCH_SOURCES for case in read_research_cases(data_directory, source, part)]
    scorer = Scorer(model_directory, directory / read_card(model_directory).name, f"{part} patients")
    scunet_scorer = Scorer(_get_scunet(data_directory, directory), directory / "scu-net", f"{part} patients")
    cdd_cesm_splits = ("test", "val") if part == "test" else ("val",)

    results = [
        *score_grades(scorer, data_directory, cdd_cesm_splits),
        *score_presence(scorer, cases),
        *score_segments(scorer, write_segment_images(cases, directory)),
        *score_stability(scorer, select_cases(cases, bac_label="present"), directory / "perturbed-images"),
    ]
    for each_scorer in (scorer, replace(scunet_scorer, metric_suffix=" of SCU-Net")):
        results += score_bands(each_scorer, data_directory, cdd_cesm_splits[0])
        results += score_labelled_views(each_scorer, select_cases(cases, source=MCBD, is_labelled_view=1))
    return results


def score_presence(scorer: Scorer, cases: Sequence[Case]) -> Iterator[ReportedMetric]:
    """Yield the patient-level false-positive rate, the sensitivity, and the agreement between views."""
    analysis = scorer.run_analysis("all", [replace(case, study=case.patient) for case in cases])
    results = match_results(cases, analysis)
    yield scorer.report(f"Presence: {len(cases)} images", "count_rejected", len(cases) - len(results))

    graded_patients = {
        study.patient for study in analysis.studies if study.to_row().get("bac_grade") in POSITIVE_GRADES
    }
    groups = {"both sets": cases} | {source: select_cases(cases, source=source) for source in RESEARCH_SOURCES}
    for name, group in groups.items():
        patients = sorted({case.patient for case in select_negative_patients(group)})
        estimate = estimate_proportion([patient in graded_patients for patient in patients])
        yield scorer.report(f"Presence: {name}, {len(patients)} patients without BAC", "graded", estimate)

    positives = select_cases(list(results), bac_label="present", is_labelled_view=1)
    negatives = select_cases(list(results), bac_label="none", is_labelled_view=1)
    estimate = estimate_graded_fraction(positives, results)
    yield scorer.report(f"Presence: {len(positives)} images with BAC", "graded", estimate)
    data = f"Presence: {len(positives)} images with BAC against {len(negatives)} without"
    yield scorer.report(data, "auc", _estimate_auc(positives + negatives, results))

    is_indeterminate = [result.burden.grade == "indeterminate" for result in results.values()]
    estimate = estimate_proportion(is_indeterminate, patients=[case.patient for case in results])
    yield scorer.report(f"Presence: {len(results)} images", "indeterminate", estimate)
    yield from _score_view_agreement(scorer, results)


def write_segment_images(cases: Sequence[Case], directory: Path) -> list[Case]:
    """Write images of patients without BAC, each with one real artery segment from the same data set."""
    donors = _write_donor_masks(select_cases(cases, bac_label="present"), directory)
    hosts = select_cases(select_negative_patients(cases), bac_label="none")
    segment_cases = []
    for source, count in _SEGMENT_COUNTS.items():
        source_donors, source_hosts = select_cases(donors, source=source), select_cases(hosts, source=source)
        segment_cases += write_transplanted_segments(source_donors, source_hosts, count, directory / "segment-images")
    return segment_cases


def score_segments(scorer: Scorer, cases: Sequence[Case]) -> Iterator[ReportedMetric]:
    """Yield the fraction of segments that are at least a quarter covered, in an image graded mild or moderate."""
    is_detected = dict.fromkeys(cases, False)
    for case, result in scorer.measure_cases("segments", cases).items():
        coverage = result.outline.decode()[read_mask(case.mask)].mean()
        is_detected[case] = coverage >= _MIN_SEGMENT_COVERAGE and result.burden.grade in ("mild", "moderate")
    groups = {"both sets": cases} | {source: select_cases(cases, source=source) for source in RESEARCH_SOURCES}
    groups["clearly visible"] = [case for case in cases if is_clearly_visible(case)]
    for name, group in groups.items():
        donors = [case.patient for case in group]
        estimate = estimate_proportion([is_detected[case] for case in group], patients=donors)
        data = f"Transplanted segments: {name}, {len(group)} segments, donors: {len(set(donors))}"
        yield scorer.report(data, "detected_and_graded", estimate)


def score_stability(scorer: Scorer, cases: Sequence[Case], image_directory: Path) -> Iterator[ReportedMetric]:
    """Yield how far each measurement changes when images with BAC are processed in other ways."""

    def measure(name: str, selected_cases: Sequence[Case]) -> NDArray[np.float64]:
        """Return one row per image: `_MEASUREMENTS`, then the vessel count."""
        burdens = [record.bac.burden for record in scorer.run_analysis(name, selected_cases)]
        return np.array([[getattr(burden, field) for field in (*_MEASUREMENTS, "vessels")] for burden in burdens])

    copies = [write_perturbed_copy(case, name, image_directory) for name in PERTURBATIONS for case in cases]
    original = measure("calcified", cases)
    perturbed = measure("perturbed", copies).reshape(len(PERTURBATIONS), *original.shape)
    has_area = original[:, 0] > 0
    original, perturbed = original[has_area], perturbed[:, has_area]
    changes = np.abs(perturbed - original)
    relative_changes = changes / np.maximum(original, 1e-6)

    yield scorer.report(f"Stability: {len(cases)} images of calcified breasts", "count_with_area", has_area.sum())
    for name, change_mm2, relative in zip(PERTURBATIONS, changes[..., 0], relative_changes[..., 0], strict=True):
        yield scorer.report(f"Stability: {name}", "median_change", np.median(relative))
        largest_change = relative[change_mm2 > _NEGLIGIBLE_CHANGE_MM2].max(initial=0)
        yield scorer.report(f"Stability: {name}", "largest_change", largest_change)
    for index, name in enumerate(_MEASUREMENTS):
        median, upper = np.percentile(relative_changes[..., index], [50, 95])
        yield scorer.report(f"Repeatability: {name}", "median_change", median)
        yield scorer.report(f"Repeatability: {name}", "95th_centile_of_change", upper)
    yield scorer.report("Repeatability: vessels", "unchanged", np.mean(changes[..., -1] == 0))

    if detectable_change := read_card(scorer.model_directory).least_change:
        is_within_noise = [
            abs(new_area - old_area) < detectable_change.compute_limit(old_area, new_area)
            for new_areas in perturbed[..., 0]
            for old_area, new_area in zip(original[:, 0], new_areas, strict=True)
        ]
        yield scorer.report("Repeatability: all processed copies", "within_noise", np.mean(is_within_noise))


def score_labelled_views(scorer: Scorer, cases: Sequence[Case]) -> Iterator[ReportedMetric]:
    """Yield metrics on MCBD's labelled views, a subset that is small enough for SCU-Net."""
    cases = select_cases(cases, bac_label="present") + select_cases(cases, bac_label="none")
    results = scorer.measure_cases("labelled-views", cases)
    for label, description in (("present", "with BAC"), ("none", "without BAC")):
        group = select_cases(list(results), bac_label=label)
        data = f"Labelled views of MCBD: {len(group)} {description}"
        yield scorer.report(data, "graded", estimate_graded_fraction(group, results))
        yield scorer.report(data, "median_area_mm2", np.median([results[case].burden.area_mm2 for case in group]))
    auc = _estimate_auc(list(results), results).value
    yield scorer.report("Labelled views of MCBD: with BAC against without", "auc", auc)


def _estimate_auc(cases: Sequence[Case], results: dict[Case, BacResult]) -> Estimate:
    areas = np.array([results[case].burden.area_mm2 for case in cases])
    labels = np.array([case.matches({"bac_label": "present"}) for case in cases])

    def compute_statistic(indices: NDArray[np.intp]) -> dict[str, float]:
        return {"auc": compute_auc(areas[indices], labels[indices])}

    return compute_bootstrap_estimates(compute_statistic, [case.patient for case in cases])["auc"]


def _score_view_agreement(scorer: Scorer, results: dict[Case, BacResult]) -> Iterator[ReportedMetric]:
    # Where a breast was imaged twice, its last image of each view represents it.
    burdens = {(case.patient, case.laterality, case.view): result.burden for case, result in results.items()}
    patients, values = [], []
    for (patient, laterality, view), mlo in burdens.items():
        cc = burdens.get((patient, laterality, "CC"))
        if view == "MLO" and cc and cc.area_mm2 + mlo.area_mm2 > 0:
            patients.append(patient)
            values.append([(getattr(cc, name), getattr(mlo, name)) for name in _MEASUREMENTS])
    pairs = np.array(values)  # (breast, measurement, view)

    def compute_correlations(indices: NDArray[np.intp]) -> dict[str, float]:
        correlations = {}
        for index, name in enumerate(_MEASUREMENTS):
            cc_values, mlo_values = pairs[indices, index].T
            is_defined = np.ptp(cc_values) and np.ptp(mlo_values)
            correlations[name] = spearmanr(cc_values, mlo_values).statistic if is_defined else np.nan
        return correlations

    yield scorer.report("CC against MLO: breasts with an area on either view", "count", len(patients))
    for name, estimate in compute_bootstrap_estimates(compute_correlations, patients).items():
        yield scorer.report(f"CC against MLO: {name}", "spearman", estimate)


def _write_donor_masks(cases: Sequence[Case], directory: Path) -> list[Case]:
    """Return the cases in which the segment model finds arteries, with those as their masks."""
    model_directory = directory / "segment-model"
    for filename in (CARD_FILE, ONNX_FILE):
        if not (model_directory / filename).exists():
            command = ["git", "show", f"{_SEGMENT_MODEL_IN_GIT}/{filename}"]
            write_file(model_directory / filename, subprocess.check_output(command, cwd=Path(__file__).parent))
    model = load_labelling_model(model_directory)
    donors = []
    for case in cases:
        mask_path = directory / "donor-masks" / f"{case.image.stem}.png"
        if not mask_path.exists():
            write_png(mask_path, segment_case(case, model).measurement_input.mask)
        if read_mask(mask_path).any():
            donors.append(replace(case, mask=mask_path))
    return donors


def _get_scunet(data_directory: Path, directory: Path) -> Path:
    model_directory = directory / "scu-net-model"
    if not (model_directory / CARD_FILE).exists():
        import_scunet(data_directory / _SCUNET_CHECKPOINT, model_directory)
    return model_directory
