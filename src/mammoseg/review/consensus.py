"""The consensus round: the studies on which readers differ, shown with each reader's grade and masks."""

from collections import defaultdict

from mammoseg.outputs.overlays import extract_exact_contours
from mammoseg.outputs.report.payload import Json, serialize_grading
from mammoseg.results.annotations import ReadStore
from mammoseg.results.lesions import LesionSet
from mammoseg.results.read_schema import Grading, MaskCorrection, is_consensus_reader
from mammoseg.results.record import Record
from mammoseg.studies.reviewed_findings import list_lesions
from mammoseg.studies.study import Study
from mammoseg.tasks.registry import TASKS, AnyTask


def format_consensus_name(reader: str) -> str:
    """Return the reader name under which a consensus is stored.

    Args:
        reader: The name of whoever enters the consensus.
    """
    return reader if is_consensus_reader(reader) else f"Consensus ({reader})"


def has_disagreement(study: Study, reads: ReadStore, task: AnyTask) -> bool:
    """Return whether individual readers differ on a study.

    Args:
        study: The automatic study.
        reads: The stored reads.
        task: The graded task. Its blind and final grades are compared. If it has a mask, readers also differ when
            their masks of an image, for any task, contain other detections or another number of lesions.
    """
    gradings = [grading for grading in _get_individual_gradings(study, reads) if grading.task == task.name]
    final_grades = {grading.grade for grading in gradings}
    blind_grades = {grading.grade if grading.blind_grade is None else grading.blind_grade for grading in gradings}
    if len(final_grades) > 1 or len(blind_grades) > 1:
        return True
    return task.has_mask and any(_has_mask_disagreement(record, reads) for record in study.records)


def add_individual_reads(payload: Json, study: Study, reads: ReadStore) -> None:
    """Add each individual reader's grades, outlines and decisions to a study's payload.

    Args:
        payload: The result of `serialize_study`, which is changed in place.
        study: The automatic study.
        reads: The stored reads.
    """
    payload["other_gradings"] = [serialize_grading(grading) for grading in _get_individual_gradings(study, reads)]
    for record, image in zip(study.all_records, payload["images"], strict=True):
        image["other_masks"] = []
        for correction in _get_individual_corrections(record, reads):
            lesions = list_lesions(LesionSet.from_correction(TASKS[correction.task], record, correction))
            image["other_masks"].append(
                {
                    "reader": correction.reader,
                    "task": correction.task,
                    "rings": extract_exact_contours(correction.outline) if correction.outline else [],
                    "decisions": {lesion.id: lesion.accepted for lesion in lesions if lesion.detection},
                    "drawn_count": sum(lesion.detection is None for lesion in lesions),
                }
            )


def _get_individual_gradings(study: Study, reads: ReadStore) -> list[Grading]:
    gradings = reads.get_gradings(study.key, study.records, include_unassessable=True)
    return sorted((grading for grading in gradings if not grading.is_consensus), key=lambda grading: grading.reader)


def _get_individual_corrections(record: Record, reads: ReadStore) -> list[MaskCorrection]:
    return [correction for correction in reads.get_corrections(record) if not correction.is_consensus]


def _has_mask_disagreement(record: Record, reads: ReadStore) -> bool:
    signatures = defaultdict(set)
    for correction in _get_individual_corrections(record, reads):
        lesions = LesionSet.from_correction(TASKS[correction.task], record, correction)
        detection_ids = frozenset(detection.id for detection in lesions.detections if detection.is_in_mask)
        lesion_count = sum(bool(lesion.region) for lesion in list_lesions(lesions))
        signatures[correction.task].add((detection_ids, lesion_count))
    return any(len(distinct) > 1 for distinct in signatures.values())
