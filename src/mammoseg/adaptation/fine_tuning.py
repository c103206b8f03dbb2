"""Fine-tuning a model's network on readers' corrected masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from mammoseg.adaptation.step_result import NETWORK_STEP, StepResult, decide_adoption
from mammoseg.cohorts.sites import ResultSet
from mammoseg.core.filesystem import compute_digest, write_csv
from mammoseg.core.parallel import map_or_raise
from mammoseg.core.types import Mask
from mammoseg.images.io.raster import write_png
from mammoseg.inference.model import Model
from mammoseg.inference.model_card import WEIGHTS_FILE
from mammoseg.metrics.bootstrap import Indices, compute_bootstrap_estimates
from mammoseg.metrics.overlap import compute_metrics_from_counts, count_confusion
from mammoseg.results.record import Record
from mammoseg.results.source_images import reload_source_image
from mammoseg.tasks.encoded_mask import EncodedMask
from mammoseg.tasks.measurement import run_task
from mammoseg.tasks.options import AnalysisOptions
from mammoseg.tasks.registry import AnyTask
from mammoseg.validation.area_agreement import find_correction
from mammoseg.validation.reads.predictions import group_reads_by_study, select_breasts, select_counted_views
from mammoseg.validation.reads.read import Read

MIN_POSITIVE_PATIENTS = 15
_DEFAULT_SETTINGS = ("training.epochs=10", "training.learning_rate=2e-4")
_SPLIT_CYCLE = ("test", "train", "val", "test", "train", "train")


@dataclass(frozen=True)
class TrainingImage:
    """An image and its ground-truth mask, which is None if the image was read as negative."""

    patient_key: str
    record: Record
    encoded_mask: EncodedMask | None

    @property
    def is_positive(self) -> bool:
        """Whether the mask has any foreground."""
        return bool(self.encoded_mask and any(self.encoded_mask.box))

    def decode_mask(self) -> Mask:
        """Return the mask on the image's grid."""
        return self.encoded_mask.decode() if self.encoded_mask else np.zeros(self.record.shape or (), bool)


@dataclass(frozen=True)
class FineTuningResult:
    """The step and, if it is adopted, the fine-tuned model and the patients that it was trained on."""

    step: StepResult
    model: Model | None = None
    training_patients: frozenset[str] = frozenset()


def collect_training_images(
    result_set: ResultSet, reads: Sequence[Read], task: AnyTask, reader: str | None
) -> list[TrainingImage]:
    """Collect each corrected image, and the images of up to as many negative reads.

    Args:
        result_set: The results.
        reads: The reference reads.
        task: The task of the masks.
        reader: Use only this reader's corrections.
    """
    if not result_set.reads:
        return []
    corrected = {}
    for study in result_set.repository.iter_studies():
        for record in study.records:
            if correction := find_correction(result_set.reads, record, task, reader):
                corrected[record.name] = TrainingImage(study.patient_key, record, correction.outline)

    positive_patients = {image.patient_key for image in corrected.values() if image.is_positive}
    positive_patients |= {read.details.patient_key for read in reads if read.label and read.label.is_positive}
    negative_reads = [read for read in reads if read.details.patient_key not in positive_patients]
    negative_reads.sort(key=lambda read: compute_digest(read.details.patient_key))
    negatives = {}
    for study, study_reads, _ in group_reads_by_study(result_set.repository, negative_reads[: len(corrected)]):
        records = {record.image: record for record in study.records}
        for subject in (read.subject for read in study_reads if read.subject):
            for view in select_counted_views(task, select_breasts(study, subject, task))[:1]:
                negatives[records[view.image].name] = TrainingImage(study.patient_key, records[view.image], None)
    return list((negatives | corrected).values())


def fine_tune_model(
    images: Sequence[TrainingImage],
    initial_model: Model,
    options: AnalysisOptions,
    work_directory: Path,
    settings: Sequence[str],
    *,
    progress: bool,
) -> FineTuningResult:
    """Fine-tune on two thirds of the patients, and compare the two models' pooled Dice on the rest.

    Args:
        images: The images and their masks.
        initial_model: The model to start from.
        options: The thresholds of both models.
        work_directory: The directory for the manifest and the training run.
        settings: Overrides of the recipe, such as `training.epochs=20`.
        progress: Show progress.
    """
    positive_patients = {image.patient_key for image in images if image.is_positive}
    if reason := _find_unmet_requirement(initial_model, len(positive_patients)):
        return FineTuningResult(StepResult(NETWORK_STEP, False, reason))
    from mammoseg.training.train import train

    splits = {}
    for patients in (positive_patients, {image.patient_key for image in images} - positive_patients):
        for index, patient in enumerate(sorted(patients, key=compute_digest)):
            splits[patient] = _SPLIT_CYCLE[index % len(_SPLIT_CYCLE)]
    training_images = [image for image in images if splits[image.patient_key] != "test"]
    test_images = [image for image in images if splits[image.patient_key] == "test"]
    trained = train(
        _write_manifest(work_directory, training_images, splits),
        recipe=initial_model.card.task,
        out=work_directory / "model",
        start_from=initial_model.directory,
        settings=[*_DEFAULT_SETTINGS, *settings],
        progress=progress,
    )
    tuned_model = Model(trained.directory)

    def count_pixels(image: TrainingImage) -> list[tuple[int, int, int, int]]:
        loaded = reload_source_image(image.record)
        outputs = [run_task(*loaded, model, options) for model in (initial_model, tuned_model)]
        return [count_confusion(output.measurement_input.mask, image.decode_mask()) for output in outputs]

    counts = np.array(map_or_raise(count_pixels, test_images, "Comparing masks", progress=progress), np.float64)

    def compute_dice(indices: Indices) -> dict[str, float]:
        before, after = compute_metrics_from_counts(counts[indices].sum(axis=0))["dice"]
        return {"before": before, "after": after, "gain": after - before}

    dice = compute_bootstrap_estimates(compute_dice, [image.patient_key for image in test_images])
    training_patients = frozenset(image.patient_key for image in training_images)
    change = f"fine-tuned on {len(training_images)} images of {len(training_patients)} patients"
    adopted, message = decide_adoption(dice["gain"], change)
    before, after, gain = ({"dice_pooled": dice[stage]} for stage in ("before", "after", "gain"))
    step = StepResult(NETWORK_STEP, adopted, message, len(splits) - len(training_patients), before, after, gain)
    return FineTuningResult(step, tuned_model, training_patients) if adopted else FineTuningResult(step)


def _find_unmet_requirement(model: Model, positive_patient_count: int) -> str:
    if positive_patient_count < MIN_POSITIVE_PATIENTS:
        return (
            f"fine-tuning needs non-empty corrected masks of {MIN_POSITIVE_PATIENTS} patients, "
            f"and there are {positive_patient_count}"
        )
    if not (model.directory / WEIGHTS_FILE).is_file():
        return f"the starting model has no {WEIGHTS_FILE}"
    if not (find_spec("torch") and find_spec("lightning")):
        return 'fine-tuning needs the train extra: pip install ".[train]"'
    return ""


def _write_manifest(directory: Path, images: Sequence[TrainingImage], splits: dict[str, str]) -> Path:
    rows = []
    for index, image in enumerate(images):
        mask_path, header = directory / f"masks/{index}.png", image.record.header
        write_png(mask_path, image.decode_mask())
        # A spacing from the header is read again with the image, and may differ between rows and columns.
        user_spacing = header.spacing if header.spacing and header.spacing.source in ("manifest", "option") else None
        rows.append(
            {
                "image": image.record.image,
                "mask": str(mask_path),
                "patient": f"patient-{image.patient_key}",
                "laterality": header.laterality,
                "view": header.view,
                "pixel_spacing_mm": user_spacing.mm if user_spacing else None,
                "split": splits[image.patient_key],
            }
        )
    write_csv(directory / "corrections.csv", list(rows[0]), rows)
    return directory / "corrections.csv"
