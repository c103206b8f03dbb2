"""The notes and warnings that accompany a validation's metrics."""

from collections import defaultdict
from collections.abc import Iterable

from mammoseg.validation.reads.collection import ReadCollection
from mammoseg.validation.reads.read import Read, ReadStatus, count_cases, count_patients

_MIN_PATIENTS_PER_CLASS = 10
_MAX_UNMATCHED_FRACTION = 0.1
_MIN_READS_OF_COPIED_COLUMN = 50


def list_notes(collection: ReadCollection) -> list[str]:
    """Describe how the reads in `collection` were counted."""
    reads = collection.reference_reads
    unmeasured = [read for read in collection.reads if read.status == ReadStatus.NOT_MEASURED]
    ungraded = [read for read in reads if read.label and read.label.grade is None]
    counts = {
        "Indeterminate predictions: {}. They count as positive, and are left out of the kappa of grades. Sensitivity "
        "and specificity are also given without them, and with them as negative.": count_cases(
            read for read in reads if read.prediction and read.prediction.is_indeterminate
        ),
        "Incomplete studies, counted by the detections on their other views: {}.": count_cases(
            read for read in reads if not read.details.is_complete
        ),
        "Read as positive, but left out since the model has no value: {}.": count_cases(
            filter(_is_positive, unmeasured)
        ),
        "Reads without a grade, which are left out of the kappa of grades: {}.": (
            len(ungraded) if len(ungraded) < len(reads) else 0
        ),
        "Cases that are one breast, view or image, and are compared with that part alone: {}.": count_cases(
            read for read in reads if read.details.part
        ),
    }
    notes = ["The model's values are the automatic ones. A reader's correction never counts as the model's."]
    if collection.task.is_covariate:
        notes.append(f"Positive means {collection.task.positive_label}.")
    notes += [sentence.format(count) for sentence, count in counts.items() if count]
    if not (collection.cards and all(card.trained_on for card in collection.cards)):
        notes.append("The model's card does not list its training images, so some of these could be among them.")
    return notes


def list_warnings(collection: ReadCollection) -> list[str]:
    """Describe what may make the metrics of `collection` misleading."""
    reads = collection.reference_reads
    warnings = []
    patient_counts = {
        "Positive": count_patients(filter(_is_positive, reads)),
        "Negative": count_patients(read for read in reads if not _is_positive(read)),
    }
    for name, count in patient_counts.items():
        if count < _MIN_PATIENTS_PER_CLASS:
            warnings.append(
                f"{name} patients, by the reference standard: only {count}. The metrics are very uncertain."
            )
    if unresolved_count := sum(len(group) > 1 for group in _partition_reads(reads, "subject")):
        warnings.append(
            f"Cases on which the readers disagree without a consensus: {unresolved_count}. Each counts once, divided "
            "equally among its reads. reader_disagreements.csv lists them."
        )
    if len({model_id for read in reads for model_id in read.details.model_ids}) > 1:
        warnings.append("These results come from several models. Run `analyze` on all the images with one.")
    if any(read.sampling_weight for read in reads):
        warnings.append("The sample is stratified, so only the metrics weighted to the cohort describe the cohort.")
    unmatched_count = sum(read.status in (ReadStatus.UNMATCHED, ReadStatus.AMBIGUOUS) for read in collection.reads)
    if unmatched_count > _MAX_UNMATCHED_FRACTION * len(collection.reads):
        warnings.append(
            f"Reads that could not be matched to one study: {unmatched_count}. reads.csv gives the reasons."
        )
    for reader_reads in _partition_reads(
        (read for read in collection.reads if read.label and read.prediction), "reader"
    ):
        if len(reader_reads) >= _MIN_READS_OF_COPIED_COLUMN and not any(map(_differs_from_model, reader_reads)):
            reader = reader_reads[0].reader or "The reader"
            warnings.append(f"{reader} agrees with the model on every case. Is that column the model's own?")
    return warnings


def _is_positive(read: Read) -> bool:
    return bool(read.label and read.label.is_positive)


def _differs_from_model(read: Read) -> bool:
    return bool(read.label and read.prediction and read.label.conflicts_with(read.prediction.label))


def _partition_reads(reads: Iterable[Read], attribute: str) -> list[list[Read]]:
    groups = defaultdict(list)
    for read in reads:
        groups[getattr(read, attribute)].append(read)
    return list(groups.values())
