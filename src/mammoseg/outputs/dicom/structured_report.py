"""Writing a study's measurement report, and versioning it: each change of content is a new instance."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pydicom
from pydicom import Dataset

from mammoseg.core.warning_filter import suppress_library_warnings
from mammoseg.outputs.dicom.common import (
    REPORT,
    SEGMENTATION,
    InstanceReference,
    assign_instance_uid,
    compute_content_digest,
    create_dataset,
    get_source_reference,
    make_hierarchical_references,
    make_item,
    save_dataset,
    set_attributes,
)
from mammoseg.outputs.dicom.content_items import Relationship, set_container_content
from mammoseg.outputs.dicom.report_content import ReportedImage, build_report_content
from mammoseg.outputs.dicom.uids import derive_uid
from mammoseg.outputs.masks import is_nonempty_file
from mammoseg.results.record import Record
from mammoseg.studies.reviewed import ReviewedStudy
from mammoseg.studies.study import Study
from mammoseg.tasks.findings import PRIVATE_CODING_SCHEME, Code

# OHIF displays a report as text unless its title is "Imaging Measurement Report". Under that title it draws only
# coordinates, and shows an empty pane for a group without any, such as the summary. TID 1500 allows any title.
_TITLE = Code("measurements", PRIVATE_CODING_SCHEME, "mammoseg measurement report (research)")


def write_study_reports(output_directory: Path, study: Study, reviewed: ReviewedStudy | None = None) -> list[Path]:
    """Write the study's report, or one for each DICOM study if a manifest has joined several.

    A report whose content is unchanged is not written again. The source images are not needed.

    Args:
        output_directory: The results directory.
        study: The study. The summary covers all its images; findings are listed for those with DICOM results.
        reviewed: The readers' grades and corrections.

    Returns:
        The paths of the reports.
    """
    records_by_directory: dict[Path, dict[Path, Record]] = defaultdict(dict)
    for record in study.records:
        if record.dicom:
            object_path = output_directory / (record.dicom.segmentation or record.dicom.capture)
            if is_nonempty_file(object_path):
                records_by_directory[object_path.parent][object_path] = record
    report_paths = []
    with suppress_library_warnings():
        for directory, records in records_by_directory.items():
            images = [
                ReportedImage(record, pydicom.dcmread(path, stop_before_pixels=True))
                for path, record in records.items()
            ]
            # The order of the records depends on the order of analysis, which must not change the content.
            images.sort(key=lambda image: (image.header.InstanceNumber, image.header.SOPInstanceUID))
            path = directory / get_report_filename(study)
            _save_if_changed(_build_report(study, images, reviewed, path.name), path)
            report_paths.append(path)
    return report_paths


def get_report_filename(study: Study) -> str:
    """Return the file name of the report of `study`, which all its versions share.

    Args:
        study: The study.
    """
    return REPORT.format_filename(study.key)


def _build_report(
    study: Study, images: Sequence[ReportedImage], reviewed: ReviewedStudy | None, filename: str
) -> Dataset:
    header = images[0].header
    report = create_dataset(
        REPORT,
        header,
        series_uid=derive_uid("report series", header.StudyInstanceUID, filename),
        series_description="mammoseg measurements (research)",
    )
    segmentations = [
        InstanceReference.from_dataset(image.header)
        for image in images
        if image.header.SOPClassUID == SEGMENTATION.sop_class_uid
    ]
    sources = [get_source_reference(image.header) for image in images]
    coding_scheme = make_item(CodingSchemeDesignator=PRIVATE_CODING_SCHEME, CodingSchemeName="mammoseg's own codes")
    set_attributes(
        report,
        {
            "CodingSchemeIdentificationSequence": [coding_scheme],
            "ReferencedPerformedProcedureStepSequence": [],
            "PerformedProcedureCodeSequence": [],
            "CurrentRequestedProcedureEvidenceSequence": make_hierarchical_references([*segmentations, *sources]),
            "CompletionFlag": "COMPLETE",
            "VerificationFlag": "UNVERIFIED",
            "PreliminaryFlag": "PRELIMINARY",
        },
    )
    set_container_content(report, _TITLE, build_report_content(study, images, reviewed), template="1500")
    # The Observation UID identifies the content. The SOP Instance UID identifies one version with that content.
    report.ObservationUID = derive_uid("report content", compute_content_digest(report))
    return report


def _save_if_changed(report: Dataset, path: Path) -> None:
    predecessor_uid = ""
    if is_nonempty_file(path):
        previous = pydicom.dcmread(path)
        if _has_same_content(previous, report):
            return
        predecessor_uid = previous.SOPInstanceUID
        report.InstanceNumber = previous.InstanceNumber + 1
        report.PredecessorDocumentsSequence = make_hierarchical_references([InstanceReference.from_dataset(previous)])
    # With the predecessor in it, the UID is new even if the content returns to that of an earlier version.
    assign_instance_uid(report, derive_uid("report", report.ObservationUID, predecessor_uid))
    save_dataset(report, path)


def _has_same_content(previous: Dataset, report: Dataset) -> bool:
    if "ObservationUID" in previous:
        return previous.ObservationUID == report.ObservationUID
    # A report of version 0.4 or earlier has other wording and fewer items. It stands while all its values hold.
    previous_groups = _list_group_values(previous)
    groups = _list_group_values(report)
    return (
        _list_evidence_uids(previous) == _list_evidence_uids(report)
        and len(previous_groups) == len(groups)
        and all(any(previous_values <= values for values in groups) for previous_values in previous_groups)
    )


def _list_evidence_uids(report: Dataset) -> set[str]:
    return {
        instance.ReferencedSOPInstanceUID
        for study in report.CurrentRequestedProcedureEvidenceSequence
        for series in study.ReferencedSeriesSequence
        for instance in series.ReferencedSOPSequence
    }


def _list_group_values(report: Dataset) -> list[set[tuple[str, str | float]]]:
    """Return, for each measurement group, its numbers and categories as pairs of concept code and value."""
    groups = []
    for group in report.ContentSequence[-1].ContentSequence:
        values: set[tuple[str, str | float]] = set()
        for item in group.ContentSequence:
            concept = _get_code_value(item.ConceptNameCodeSequence[0])
            if item.ValueType == "NUM":
                values.add((concept, float(item.MeasuredValueSequence[0].NumericValue)))
            elif item.ValueType == "CODE" and item.RelationshipType == Relationship.CONTAINS:
                values.add((concept, _get_code_value(item.ConceptCodeSequence[0])))
        groups.append(values)
    return groups


def _get_code_value(code_item: Dataset) -> str:
    return code_item.get("CodeValue") or code_item.LongCodeValue
