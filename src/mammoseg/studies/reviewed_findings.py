"""The lesions of a reviewed image as they are listed: as rows of a finding table, and as cards on the pages."""

from dataclasses import dataclass

from mammoseg.results.lesions import Detection, LesionSet
from mammoseg.results.mask_region import MaskRegion
from mammoseg.results.record import Record
from mammoseg.studies.reviewed import ReviewedStudy
from mammoseg.tasks.columns import RowFields
from mammoseg.tasks.encoded_mask import Rectangle
from mammoseg.tasks.registry import AnyTask

MODEL_SOURCE, READER_SOURCE = "model", "reader"
_LESION_COLUMN = "lesion"  # numbers a study's lesions; findings that are paired across views share a number


@dataclass(frozen=True)
class ListedLesion:
    """A detection, or a region of the reader's that is not just part of a detection's outline."""

    id: str
    number: int  # the model's detections come first, in their own order
    detection: Detection | None  # None for the reader's own region
    region: MaskRegion  # its part of the reader's mask; empty if it is rejected or merged into another lesion
    merged_into: int | None = None  # the number of the lesion that the reader joined it to

    @property
    def accepted(self) -> bool | None:
        return self.detection.accepted if self.detection else True

    @property
    def is_reshaped(self) -> bool:
        """Whether it is a detection that the reader's mask contains with another outline."""
        if not (self.detection and self.region) or self.region is self.detection.predicted:
            return False
        return bool(self.region - self.detection.predicted or self.detection.predicted - self.region)


def list_lesions(lesions: LesionSet) -> list[ListedLesion]:
    """Return the lesions to list. Their regions partition the reader's mask.

    Args:
        lesions: The lesions of one image and task.
    """
    if not lesions.drawn and all(each.retained is each.predicted and each.is_in_mask for each in lesions.detections):
        # Unedited detections are disjoint. This is the case of nearly every image in a report.
        return [
            ListedLesion(each.id, number, each, each.predicted) for number, each in enumerate(lesions.detections, 1)
        ]
    unassigned = lesions.compose_mask()
    components = [] if lesions.is_segmented else unassigned.split_components()
    candidates = [
        *((detection.id, detection, detection.retained) for detection in lesions.detections),
        *((lesion_id, None, region) for lesion_id, region in lesions.drawn.items()),
    ]
    listed: list[ListedLesion] = []
    for lesion_id, detection, pixels in candidates:
        if detection and not detection.is_in_mask:
            listed.append(ListedLesion(lesion_id, len(listed) + 1, detection, MaskRegion.from_union([])))
            continue
        region = next((component for component in components if component & pixels), pixels) & unassigned
        unassigned -= region
        if region:
            listed.append(ListedLesion(lesion_id, len(listed) + 1, detection, region))
        elif detection:
            merged_into = next(other.number for other in listed if other.region & pixels)
            listed.append(ListedLesion(lesion_id, len(listed) + 1, detection, region, merged_into))
    return listed


def get_reviewed_finding_columns(task: AnyTask) -> list[str]:
    """Return the columns that readers' work adds to a finding table.

    Args:
        task: A task that has a finding table.
    """
    reviewed = [f"reviewed_{name}" for name in _get_reviewed_column_names(task)]
    return ["reviewed_by", "reader_accepted", "source", "reader_reshaped", "reader_merged_into", *reviewed]


def add_reviewed_findings(
    rows: list[RowFields], task: AnyTask, record: Record, review: ReviewedStudy | None
) -> list[RowFields]:
    """Return an image's rows of a finding table with the readers' work, and a row for each lesion that was drawn.

    Args:
        rows: The rows of the model's findings, from `task.get_finding_rows`.
        task: A task that has a finding table.
        record: The image's record, with the model's result.
        review: The reviewed study, if a reader has worked on it.
    """
    rows = [row | {"source": MODEL_SOURCE} for row in rows]
    if review is None or task.name not in review.tasks:
        return rows
    image = review.images.get(record.name)
    correction = image.corrections.get(task.name) if image else None
    reviewed_rows = index_finding_rows(task, image.record if image else record, review.study.summaries.get(task.name))

    for lesion in list_lesions(LesionSet.from_correction(task, record, correction)):
        reviewed_row = reviewed_rows.get(lesion.region.box, {})
        if lesion.detection is None:
            measurements = {name: reviewed_row.get(name) for name in _get_measurement_names(task)}
            rows.append({task.name: lesion.number, "source": READER_SOURCE, **measurements})
        row = rows[lesion.number - 1]
        row |= {f"reviewed_{name}": reviewed_row.get(name) for name in _get_reviewed_column_names(task)}
        is_edited = lesion.is_reshaped or lesion.merged_into is not None
        if correction and (lesion.accepted is not None or is_edited):
            row |= {"reviewed_by": correction.reader, "reader_accepted": lesion.accepted}
            row |= {"reader_reshaped": is_edited, "reader_merged_into": lesion.merged_into}
    return rows


def index_finding_rows(task: AnyTask, record: Record, summary: object) -> dict[Rectangle | None, RowFields]:
    """Return the finding table's rows of one image by the findings' bounding boxes, in the order of the findings.

    Args:
        task: A task that has a finding table.
        record: The image's record.
        summary: The task's summary of the study that contains `record`.
    """
    result = record.results.get(task.name)
    if result is None:
        return {}
    rows = task.get_finding_rows(summary, record.image, result)
    return {finding.box: row for finding, row in zip(task.get_findings(result), rows, strict=True)}


def _get_measurement_names(task: AnyTask) -> list[str]:
    """The columns that measure a finding, as opposed to its number, its pairing and the model's confidence."""
    return [column.name for column in task.finding_columns if column.unit or column.categories]


def _get_reviewed_column_names(task: AnyTask) -> list[str]:
    names = _get_measurement_names(task)
    return [*names, _LESION_COLUMN] if _LESION_COLUMN in task.finding_column_names else names
