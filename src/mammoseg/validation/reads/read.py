"""A read: one reader's label for one subject, with the model's prediction for the same subject."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from mammoseg.metrics.diagnostic_accuracy import RatingPairs, index_patients
from mammoseg.studies.study import Study
from mammoseg.tasks.grade_scale import INDETERMINATE
from mammoseg.validation.reads.labels import Label


class Subject(NamedTuple):
    """What was read: a study, or the breast, view or image of it that the other fields select."""

    group_key: str  # by which the store retrieves the study
    study_key: str
    laterality: str = ""
    view: str = ""
    record_name: str = ""

    @classmethod
    def from_study(cls, study: Study) -> Self:
        """Make the subject that is the whole of `study`."""
        return cls(study.all_records[0].group_key, study.key)

    @property
    def whole_study(self) -> "Subject":
        """The study that this subject is, or is a part of."""
        return Subject(self.group_key, self.study_key)


class ReadStatus(StrEnum):
    """How a read was counted. The values are the column `outcome` of reads.csv."""

    COMPARED = "compared"
    AGREED = "agreed"
    SUPERSEDED = "superseded"
    REPEATED = "repeated"
    CONTRADICTED = "contradicted"
    BLANK = "blank"
    UNSURE = "unsure"
    UNMATCHED = "unmatched"
    AMBIGUOUS = "ambiguous"
    NOT_MEASURED = "not_measured"


STATUS_DESCRIPTIONS = {
    ReadStatus.COMPARED: "compared with the model",
    ReadStatus.AGREED: "equal to another reader's read of the same case, which counts once",
    ReadStatus.SUPERSEDED: "replaced by a consensus or by a read of the whole study",
    ReadStatus.REPEATED: "left out: a repeat of another row",
    ReadStatus.CONTRADICTED: "left out: the same reader's rows contradict each other",
    ReadStatus.BLANK: "left out: blank, which is never taken as negative",
    ReadStatus.UNSURE: "left out: the reader was unsure, or could not assess it",
    ReadStatus.UNMATCHED: "left out: not in the results",
    ReadStatus.AMBIGUOUS: "left out: more than one patient, study or image matches",
    ReadStatus.NOT_MEASURED: "left out: the model has no value, as for an incomplete study without a detection",
}
# The reads that are a reader's valid answer, whether or not they are the reference standard.
VALID_STATUSES = (ReadStatus.COMPARED, ReadStatus.AGREED, ReadStatus.SUPERSEDED, ReadStatus.NOT_MEASURED)


@dataclass(frozen=True, slots=True)
class SubjectPrediction:
    """The model's automatic result for a subject.

    Attributes:
        label: Its label. An indeterminate result is positive and has no grade.
        value: The measurement that the grade thresholds apply to.
        score: The value that ranks subjects on the ROC curve.
    """

    label: Label
    value: float = math.nan
    score: float = math.nan

    @property
    def is_indeterminate(self) -> bool:
        """Whether the measurement was too unreliable to grade."""
        return self.label.name == INDETERMINATE


@dataclass(frozen=True, slots=True)
class SubjectDetails:
    """What the results say about a subject, besides the prediction."""

    patient_key: str = ""
    patient_id: str = ""
    study_date: str = ""
    part: str = ""  # the breast, view or image, if the subject is not the whole study
    manufacturer: str = ""
    site: str = ""
    covariates: dict[str, str] = field(default_factory=dict)  # each covariate task's predicted grade, by task name
    is_complete: bool = True
    in_training_set: bool = False
    model_ids: tuple[str, ...] = ()
    results_directory: Path | None = None
    displayed_view: str = ""  # the view that contributes most to the prediction
    overlay: str = ""  # that view's overlay, relative to `results_directory`


@dataclass(slots=True, eq=False)
class Read:
    """One reader's label for one subject.

    Attributes:
        label: None for a row without a read.
        subject: None if the read matches nothing in the results.
        reason: Why the read is left out.
        row_number: The sheet's row, if the read is from a sheet.
        row_ids: That row's ids as they were entered.
        sampling_weight: The number of the cohort's subjects that this one represents in a stratified sample.
        agreeing_readers: The other readers who gave the same label, if this read stands for them all.
    """

    reader: str
    label: Label | None
    subject: Subject | None
    status: ReadStatus = ReadStatus.COMPARED
    reason: str = ""
    row_number: int | None = None
    row_ids: str = ""
    sampling_weight: float | None = None
    agreeing_readers: tuple[str, ...] = ()
    prediction: SubjectPrediction | None = None
    details: SubjectDetails = SubjectDetails()

    @property
    def disagreement(self) -> str:
        """How the model disagrees with this reference read, as in the column `disagreement` of reads.csv."""
        if self.status != ReadStatus.COMPARED or not (self.prediction and self.label):
            return ""
        if self.prediction.is_indeterminate:
            return "indeterminate"
        if self.prediction.label.is_positive != self.label.is_positive:
            return "missed" if self.label.is_positive else "false alarm"
        return "other grade" if self.label.conflicts_with(self.prediction.label) else ""


def compute_case_weights(reads: Sequence[Read]) -> list[float]:
    """Divide each subject's weight of 1 among its `reads`, so that a case counts once however often it was read."""
    read_counts = Counter(read.subject for read in reads)
    return [1 / read_counts[read.subject] for read in reads]


def compute_cohort_weights(reads: Sequence[Read]) -> list[float]:
    """Multiply the case weights of `reads` by their sampling weights. A read outside the sample gets 0."""
    case_weights = compute_case_weights(reads)
    return [(read.sampling_weight or 0.0) * weight for read, weight in zip(reads, case_weights, strict=True)]


def build_rating_pairs(
    reads: Sequence[Read], weights: Iterable[float], predictions: Sequence[SubjectPrediction] | None = None
) -> RatingPairs:
    """Convert reads that have a label and a prediction to arrays.

    Args:
        reads: The reference standard.
        weights: Each read's weight.
        predictions: A prediction for each read, in place of its own.
    """
    labels = [read.label for read in reads if read.label]
    if predictions is None:
        predictions = [read.prediction for read in reads if read.prediction]
    return RatingPairs(
        patient_index=index_patients([read.details.patient_key for read in reads]),
        weight=np.fromiter(weights, float),
        reference_positive=np.array([label.is_positive for label in labels], bool),
        reference_grade=np.array([label.grade for label in labels], float),
        predicted_positive=np.array([prediction.label.is_positive for prediction in predictions], bool),
        predicted_grade=np.array([prediction.label.grade for prediction in predictions], float),
        score=np.array([prediction.score for prediction in predictions], float),
    )


def count_statuses(reads: Iterable[Read]) -> list[tuple[str, int]]:
    """Return the description and the number of `reads` of each status that occurs."""
    counts = Counter(read.status for read in reads)
    return [(description, counts[status]) for status, description in STATUS_DESCRIPTIONS.items() if counts[status]]


def format_status_counts(reads: Iterable[Read]) -> list[str]:
    """Format the number of `reads` of each status as lines for the terminal."""
    return ["Reads", *(f"  {count:>6} {description}" for description, count in count_statuses(reads))]


def count_cases(reads: Iterable[Read]) -> int:
    """Count the distinct subjects of `reads`."""
    return len({read.subject for read in reads})


def count_patients(reads: Iterable[Read]) -> int:
    """Count the distinct patients of `reads`."""
    return len({read.details.patient_key for read in reads})
