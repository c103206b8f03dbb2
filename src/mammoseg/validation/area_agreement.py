"""The agreement between the area of the model's mask and the area of a reader's corrected mask, per image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mammoseg.cohorts.sites import ResultSet
from mammoseg.metrics.agreement import compute_icc, compute_limits_of_agreement
from mammoseg.metrics.bootstrap import Estimate, Indices, Metrics, compute_bootstrap_estimates
from mammoseg.metrics.diagnostic_accuracy import MIN_PATIENTS_PER_CLASS
from mammoseg.results.annotations import ReadStore
from mammoseg.results.read_schema import MaskCorrection
from mammoseg.results.record import Record
from mammoseg.studies.completeness import get_image_label
from mammoseg.tables.reader import get_column_key
from mammoseg.tasks.encoded_mask import EncodedMask
from mammoseg.tasks.registry import AnyTask


@dataclass(frozen=True)
class AreaPair:
    """The two areas of one image. The field names are the columns of areas.csv."""

    patient: str
    patient_key: str
    study_date: str
    view: str
    image: str
    reader: str
    model_area_mm2: float
    reader_area_mm2: float


def find_correction(reads: ReadStore, record: Record, task: AnyTask, reader: str | None) -> MaskCorrection | None:
    """Find the one corrected mask of an image that counts: the consensus, or else the newest.

    Args:
        reads: The readers' work.
        record: The image.
        task: The task of the mask.
        reader: Consider only this reader's corrections.
    """
    corrections = [
        correction
        for correction in reads.get_corrections(record)
        if correction.task == task.name
        and (reader is None or get_column_key(correction.reader) == get_column_key(reader))
    ]
    return max(corrections, key=lambda correction: (correction.is_consensus, correction.time), default=None)


def collect_area_pairs(result_set: ResultSet, task: AnyTask, reader: str | None = None) -> list[AreaPair]:
    """Measure both masks of each corrected image that has a pixel spacing, unless both are empty.

    Args:
        result_set: The results.
        task: The task of the masks.
        reader: Use only this reader's corrections.
    """
    if not (task.has_mask and result_set.reads):
        return []
    pairs = []
    for study in result_set.repository.iter_studies():
        for record in study.records:
            correction = find_correction(result_set.reads, record, task, reader)
            result, spacing = record.results.get(task.name), record.header.spacing
            if not (correction and result and result.outline and spacing):
                continue
            model_area = _measure_area(result.outline, spacing.mm)
            reader_area = _measure_area(correction.outline, spacing.mm)
            if model_area or reader_area:
                image = study.patient, study.patient_key, study.date, get_image_label(record), record.image
                pairs.append(AreaPair(*image, correction.reader, model_area, reader_area))
    return pairs


def estimate_area_agreement(pairs: Sequence[AreaPair]) -> Metrics:
    """Estimate the ICC and the Bland-Altman statistics of `pairs`. A difference is the model's minus the reader's."""
    if not pairs:
        return {}
    model_areas = np.array([pair.model_area_mm2 for pair in pairs])
    reader_areas = np.array([pair.reader_area_mm2 for pair in pairs])

    def compute_agreement(indices: Indices) -> dict[str, float]:
        lower_limit, bias, upper_limit = compute_limits_of_agreement(model_areas[indices], reader_areas[indices])
        return {
            "area_icc": compute_icc(model_areas[indices], reader_areas[indices]),
            "area_bias_mm2": bias,
            "area_lower_limit_mm2": lower_limit,
            "area_upper_limit_mm2": upper_limit,
        }

    patients = [pair.patient_key for pair in pairs]
    metrics = compute_bootstrap_estimates(compute_agreement, patients, min_patient_count=MIN_PATIENTS_PER_CLASS)
    return metrics | {"area_images": Estimate.from_value(len(pairs))}


def _measure_area(mask: EncodedMask | None, spacing_mm: float) -> float:
    return round(int(np.count_nonzero(mask.decode())) * spacing_mm**2, 4) if mask else 0.0
