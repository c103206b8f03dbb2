"""Rejection notes of IHE Imaging Object Change Management (IOCM), which ask an archive to hide stored instances."""

from collections.abc import Sequence

from pydicom import Dataset

from mammoseg.outputs.dicom.common import (
    REJECTION_NOTE,
    REPORT,
    InstanceReference,
    assign_instance_uid,
    create_dataset,
    make_hierarchical_references,
)
from mammoseg.outputs.dicom.content_items import make_reference_item, make_text_item, set_container_content
from mammoseg.outputs.dicom.uids import derive_uid
from mammoseg.tasks.findings import Code

PATIENT_SAFETY_REASON = Code("113037", "DCM", "Rejected for Patient Safety Reasons")
QUALITY_REASON = Code("113001", "DCM", "Rejected for Quality Reasons")

_KEY_OBJECT_DESCRIPTION = Code("113012", "DCM", "Key Object Description")


def build_rejection_note(
    header: Dataset, rejected: Sequence[InstanceReference], reason: Code, description: str
) -> Dataset:
    """Build a Key Object Selection document (TID 2010) that rejects instances of one study.

    Args:
        header: A data set with the patient and study attributes under which the instances are stored.
        rejected: The instances to reject.
        reason: The document title, which tells the archive how to treat them.
        description: The reason in words.
    """
    dataset = create_dataset(
        REJECTION_NOTE,
        header,
        series_uid=derive_uid("rejection note series", header.StudyInstanceUID),
        series_description="mammoseg rejection notes (research)",
    )
    dataset.ReferencedPerformedProcedureStepSequence = []
    dataset.CurrentRequestedProcedureEvidenceSequence = make_hierarchical_references(rejected)
    children = [make_text_item(_KEY_OBJECT_DESCRIPTION, description)]
    for reference in rejected:
        value_type = "COMPOSITE" if reference.sop_class_uid == REPORT.sop_class_uid else "IMAGE"
        children.append(make_reference_item(value_type, None, reference))
    set_container_content(dataset, reason, children, template="2010")
    rejected_uids = sorted(reference.sop_instance_uid for reference in rejected)
    assign_instance_uid(dataset, derive_uid("rejection note", reason.value, *rejected_uids))
    return dataset
