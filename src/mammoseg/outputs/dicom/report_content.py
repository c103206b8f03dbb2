"""The content tree of a study's measurement report (TID 1500)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from pydicom import Dataset

from mammoseg.outputs.dicom.common import (
    BREAST_CODE,
    RESEARCH_NOTICE,
    InstanceReference,
    get_model_version,
    get_source_reference,
)
from mammoseg.outputs.dicom.content_items import (
    Relationship,
    make_coded_item,
    make_container_item,
    make_content_item,
    make_numeric_item,
    make_reference_item,
    make_text_item,
)
from mammoseg.outputs.dicom.segmentation import format_tracking_id, list_segments
from mammoseg.outputs.dicom.uids import derive_uid
from mammoseg.results.record import Record
from mammoseg.studies.reviewed import ReviewedStudy
from mammoseg.studies.study import Study
from mammoseg.tasks.base import TaskResult
from mammoseg.tasks.findings import PRIVATE_CODING_SCHEME, Code, Finding
from mammoseg.tasks.registry import TASKS, AnyTask

_LANGUAGE = Code("121049", "DCM", "Language of Content Item and Descendants")
_ENGLISH = Code("en-US", "RFC5646", "English (United States)")
_OBSERVER_TYPE = Code("121005", "DCM", "Observer Type")
_PERSON = Code("121006", "DCM", "Person")
_DEVICE = Code("121007", "DCM", "Device")
_PERSON_NAME = Code("121008", "DCM", "Person Observer Name")
_DEVICE_UID = Code("121012", "DCM", "Device Observer UID")
_DEVICE_NAME = Code("121013", "DCM", "Device Observer Name")
_PROCEDURE_REPORTED = Code("121058", "DCM", "Procedure reported")
_MAMMOGRAPHY = Code("71651007", "SCT", "Mammography")
_IMAGING_MEASUREMENTS = Code("126010", "DCM", "Imaging Measurements")
_MEASUREMENT_GROUP = Code("125007", "DCM", "Measurement Group")
_TRACKING_ID = Code("112039", "DCM", "Tracking Identifier")
_TRACKING_UID = Code("112040", "DCM", "Tracking Unique Identifier")
_FINDING = Code("121071", "DCM", "Finding")
_FINDING_SITE = Code("363698007", "SCT", "Finding Site")
_LATERALITY = Code("272741003", "SCT", "Laterality")
_SIDES = {"L": Code("7771000", "SCT", "Left"), "R": Code("24028007", "SCT", "Right")}
_ALGORITHM_NAME = Code("111001", "DCM", "Algorithm Name")
_ALGORITHM_VERSION = Code("111003", "DCM", "Algorithm Version")
_REFERENCED_SEGMENT = Code("121191", "DCM", "Referenced Segment")
_SEGMENTATION_SOURCE = Code("121233", "DCM", "Source Image for Segmentation")
_SOURCE = Code("260753009", "SCT", "Source")
_COMMENT = Code("121106", "DCM", "Comment")
_COMPLETENESS = Code("completeness", PRIVATE_CODING_SCHEME, "Study completeness")
_COMPLETE = Code("complete", PRIVATE_CODING_SCHEME, "Complete")
_INCOMPLETE = Code("incomplete", PRIVATE_CODING_SCHEME, "Incomplete")

_GROUP_TEMPLATE = "1501"
_SEGMENT_GROUP_TEMPLATE = "1411"
# In a Person Name, a backslash separates values and an equals sign separates component groups.
_PERSON_NAME_DELIMITERS = str.maketrans("\\=^", "   ")


@dataclass(frozen=True)
class ReportedImage:
    """An analysed image, with the header of its Segmentation or, if it has none, of its overlay."""

    record: Record
    header: Dataset


def build_report_content(
    study: Study, images: Sequence[ReportedImage], reviewed: ReviewedStudy | None
) -> list[Dataset]:
    """Return the children of the report's root.

    Args:
        study: The study, which the first measurement group summarises.
        images: The images whose findings get a group each.
        reviewed: The readers' grades and corrections, which get a group each.
    """
    groups = [_build_summary_group(study)]
    if reviewed:
        groups.extend(_build_reader_groups(study, reviewed))
    for image in images:
        groups.extend(_build_segment_groups(image))
        groups.extend(_build_whole_image_groups(image))
    context = Relationship.OBSERVATION_CONTEXT
    return [
        make_coded_item(_LANGUAGE, _ENGLISH, Relationship.CONCEPT_MODIFIER),
        make_coded_item(_OBSERVER_TYPE, _DEVICE, context),
        make_content_item("UIDREF", _DEVICE_UID, context, UID=derive_uid("device")),
        make_text_item(_DEVICE_NAME, "mammoseg", context),
        make_coded_item(_PROCEDURE_REPORTED, _MAMMOGRAPHY, Relationship.CONCEPT_MODIFIER),
        make_container_item(_IMAGING_MEASUREMENTS, groups),
    ]


def _build_summary_group(study: Study) -> Dataset:
    items = [*_make_tracking_items("Study summary", derive_uid("summary", study.key)), _make_site_item()]
    for name, summary in study.summaries.items():
        items.extend(_make_value_items(TASKS[name].get_study_finding(summary)))
    items.append(make_coded_item(_COMPLETENESS, _COMPLETE if study.complete else _INCOMPLETE))
    for name in study.summaries:
        items.extend(_make_change_items(study, TASKS[name]))
    items.extend(make_text_item(_COMMENT, f"Warning: {warning}") for warning in study.warnings)
    items.extend(make_text_item(_COMMENT, f"Note: {note}") for note in study.notes)
    caveats = dict.fromkeys(result.caveat for record in study.records for _, result in record.task_results)
    items.append(make_text_item(_COMMENT, " ".join([RESEARCH_NOTICE, *caveats])))
    return make_container_item(_MEASUREMENT_GROUP, items, _GROUP_TEMPLATE)


def _make_change_items(study: Study, task: AnyTask) -> list[Dataset]:
    """Return the change since the previous study or, if there is none, the reason."""
    if not task.change_unit:
        return []
    change = study.changes.get(task.name)
    if change is None:
        reason = study.get_blank_change_reason(task.name)
        return [make_text_item(_COMMENT, f"The {task.label} change is not measured: {reason}")]
    name = Code(f"{task.name}-change", PRIVATE_CODING_SCHEME, f"{task.label} change since the previous study")
    return [
        make_numeric_item(name, change.amount, task.change_unit),
        make_text_item(_COMMENT, f"The {task.label} change is of {change.view}, since {change.previous_date}."),
    ]


def _build_reader_groups(study: Study, reviewed: ReviewedStudy) -> Iterator[Dataset]:
    for name in reviewed.tasks:
        if name not in reviewed.study.summaries:
            continue
        corrections = [image.corrections[name] for image in reviewed.images.values() if name in image.corrections]
        finding = TASKS[name].get_study_finding(reviewed.study.summaries[name])
        yield _build_reader_group(
            f"Reviewed: {finding.label}",
            derive_uid("corrections", study.key, name),
            readers=sorted({correction.reader for correction in corrections}),
            time=max(correction.time for correction in corrections),
            value_items=_make_value_items(finding),
        )
    for grading in reviewed.gradings:
        task = TASKS.get(grading.task)
        if task is None or task.grade_scale is None or grading.grade is None:
            continue
        grade_code = task.get_grade_code(task.grade_scale.labels[grading.grade])
        yield _build_reader_group(
            "Reader's grade, given blind" if grading.blind else "Reader's grade",
            derive_uid("grading", study.key, task.name, grading.reader),
            readers=[grading.reader],
            time=grading.time,
            value_items=[make_coded_item(task.reader_grade_concept, grade_code)],
        )


def _build_reader_group(
    label: str, tracking_uid: str, *, readers: Sequence[str], time: datetime, value_items: Sequence[Dataset]
) -> Dataset:
    """The group's observer context (TID 1002) replaces the device that it would inherit from the root."""
    context = Relationship.OBSERVATION_CONTEXT
    items = []
    for reader in readers:
        items.append(make_coded_item(_OBSERVER_TYPE, _PERSON, context))
        name = reader.translate(_PERSON_NAME_DELIMITERS)
        items.append(make_content_item("PNAME", _PERSON_NAME, context, PersonName=name))
    items += [*_make_tracking_items(label, tracking_uid), _make_site_item(), *value_items]
    group = make_container_item(_MEASUREMENT_GROUP, items, _GROUP_TEMPLATE)
    group.ObservationDateTime = time.strftime("%Y%m%d%H%M%S.%f%z")
    return group


def _build_segment_groups(image: ReportedImage) -> Iterator[Dataset]:
    for number, segment in enumerate(list_segments(image.record), 1):
        if not segment.finding.present:
            continue  # A coded finding would assert its presence.
        description = image.header.SegmentSequence[number - 1]
        segmentation = InstanceReference.from_dataset(image.header)
        items = [
            *_make_tracking_items(description.TrackingID, description.TrackingUID),
            *_make_finding_items(image.record, segment.task, segment.result, segment.finding),
            make_reference_item("IMAGE", _REFERENCED_SEGMENT, segmentation, ReferencedSegmentNumber=number),
            make_reference_item("IMAGE", _SEGMENTATION_SOURCE, get_source_reference(image.header)),
        ]
        yield make_container_item(_MEASUREMENT_GROUP, items, _SEGMENT_GROUP_TEMPLATE)


def _build_whole_image_groups(image: ReportedImage) -> Iterator[Dataset]:
    """Yield the findings of the tasks without a mask, which refer to the whole source image."""
    source = get_source_reference(image.header)
    for task, result in image.record.task_results:
        if task.has_mask:
            continue
        for finding in task.get_findings(result):
            if not finding.present:
                continue
            tracking_uid = derive_uid("image finding", source.sop_instance_uid, task.name, finding.label)
            items = [
                *_make_tracking_items(format_tracking_id(image.record, finding), tracking_uid),
                *_make_finding_items(image.record, task, result, finding),
                make_reference_item("IMAGE", _SOURCE, source),
            ]
            yield make_container_item(_MEASUREMENT_GROUP, items, _GROUP_TEMPLATE)


def _make_tracking_items(tracking_id: str, tracking_uid: str) -> list[Dataset]:
    context = Relationship.OBSERVATION_CONTEXT
    return [
        make_text_item(_TRACKING_ID, tracking_id, context),
        make_content_item("UIDREF", _TRACKING_UID, context, UID=tracking_uid),
    ]


def _make_finding_items(record: Record, task: AnyTask, result: TaskResult, finding: Finding) -> list[Dataset]:
    return [
        make_coded_item(_FINDING, task.code),
        _make_site_item(record.header.laterality),
        make_text_item(_ALGORITHM_NAME, result.model, Relationship.CONCEPT_MODIFIER),
        make_text_item(_ALGORITHM_VERSION, get_model_version(result), Relationship.CONCEPT_MODIFIER),
        *_make_value_items(finding),
    ]


def _make_site_item(laterality: str = "") -> Dataset:
    item = make_coded_item(_FINDING_SITE, BREAST_CODE, Relationship.CONCEPT_MODIFIER)
    if laterality:
        item.ContentSequence = [make_coded_item(_LATERALITY, _SIDES[laterality], Relationship.CONCEPT_MODIFIER)]
    return item


def _make_value_items(finding: Finding) -> list[Dataset]:
    items = [
        make_numeric_item(measurement.name, measurement.value, measurement.unit) for measurement in finding.measurements
    ]
    if finding.category:
        items.append(make_coded_item(*finding.category))
    return items
