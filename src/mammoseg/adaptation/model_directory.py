"""Writing an adapted model's directory. It contains no patient id, reader name or file name."""

import math
import shutil
from collections.abc import Sequence
from pathlib import Path

from mammoseg.adaptation.pipeline import AdaptationPipeline
from mammoseg.adaptation.step_result import StepResult
from mammoseg.core.filesystem import compute_digest, write_csv
from mammoseg.inference.model_card import CARD_FILE, ModelCard, ReportedMetric
from mammoseg.metrics.bootstrap import build_metric_rows
from mammoseg.validation.reads.predictions import collect_content_digests

_TABLE_FILE = "adaptation.csv"
_NETWORK_PATTERNS = ("*.onnx", "*.safetensors")  # A training run's other files name its patients.
_LICENSE_PATTERNS = ("LICEN[CS]E*", "NOTICE*")
_LIMITATION = "It was adapted to one site, so it may suit other readers and machines less well than its starting model."


def list_output_names(initial_directory: Path) -> list[str]:
    """List the files that an adaptation of the model in `initial_directory` writes."""
    copied_files = _find_files(initial_directory, (*_NETWORK_PATTERNS, *_LICENSE_PATTERNS))
    return [CARD_FILE, _TABLE_FILE, *(path.name for path in copied_files)]


def write_model_directory(directory: Path, pipeline: AdaptationPipeline, about: str) -> ModelCard:
    """Write the adapted model, and return its card.

    Args:
        directory: The directory to write to.
        pipeline: The finished adaptation.
        about: The user's description of the reads.
    """
    network_files = _find_files(pipeline.model.directory, _NETWORK_PATTERNS)
    license_files = _find_files(pipeline.initial_model.directory, _LICENSE_PATTERNS)
    for path in (*network_files, *license_files):
        shutil.copyfile(path, directory / path.name)
    _write_step_table(directory / _TABLE_FILE, pipeline.steps)
    card = _build_card(pipeline, about)
    card.save(directory)
    return card


def _find_files(directory: Path, patterns: Sequence[str]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(directory.glob(pattern)) if path.is_file()]


def _build_card(pipeline: AdaptationPipeline, about: str) -> ModelCard:
    initial_card, scale = pipeline.initial_model.card, pipeline.task.grade_scale
    has_own_thresholds = scale and (initial_card.bands or pipeline.grade_thresholds != scale.thresholds)
    updates: dict[str, object] = {"bands": pipeline.grade_thresholds if has_own_thresholds else None}
    adopted_steps = [step for step in pipeline.steps if step.adopted]
    if not adopted_steps:
        return initial_card.model_copy(update=updates)

    all_studies = pipeline.result_set.repository.iter_studies()
    digests = collect_content_digests(study for study in all_studies if study.patient_key in pipeline.patient_keys)
    trained_on = " ".join(sorted(digests.union(initial_card.trained_on.split())))
    name_suffix = compute_digest(pipeline.postprocessing, pipeline.grade_thresholds, trained_on)[:6]
    reads = f"one site's reads ({about})" if about else "one site's reads"
    fitted = " and ".join(step.title for step in adopted_steps)
    updates |= {
        "name": f"{initial_card.name.partition('-adapted-')[0]}-adapted-{name_suffix}",
        "decision": pipeline.postprocessing,
        "training_data": (
            f"{initial_card.training_data} Then {reads} of {len(pipeline.patient_keys)} patients "
            f"were used to fit its {fitted}."
        ),
        "limits": tuple(dict.fromkeys([*initial_card.limits, _LIMITATION])),
        "results": tuple(metric for step in adopted_steps for metric in _list_reported_metrics(step, reads)),
        "trained_on": trained_on,
    }
    if pipeline.model is not pipeline.initial_model:
        # The recipe may preprocess or tile differently, and the minimal detectable change was the other network's.
        network_fields = ("preparation", "inference", "output", "network")
        updates |= {name: getattr(pipeline.model.card, name) for name in network_fields}
        updates["least_change"] = None
    return initial_card.model_copy(update=updates)


def _list_reported_metrics(step: StepResult, reads: str) -> list[ReportedMetric]:
    data = (
        f"{step.patient_count} held-out patients of {reads}, after fitting the {step.title}; used to select the model"
    )
    return [
        ReportedMetric(
            data=data,
            metric=name,
            value=round(estimate.value, 4),
            interval=None if math.isnan(estimate.low) else (round(estimate.low, 4), round(estimate.high, 4)),
        )
        for name, estimate in step.after.items()
    ]


def _write_step_table(path: Path, steps: Sequence[StepResult]) -> None:
    """A step's message is omitted, since it may name a file that could not be read."""
    rows: list[dict[str, object]] = []
    for step in steps:
        step_fields: dict[str, object] = {"step": step.name, "adopted": step.adopted, "women": step.patient_count}
        step_rows = []
        for stage, metrics in (("before", step.before), ("after", step.after), ("gain", step.gain)):
            step_rows += build_metric_rows(metrics, when=stage, **step_fields)
        rows += step_rows or [step_fields]
    write_csv(path, ("step", "adopted", "women", "when", "metric", "value", "low", "high"), rows)
