"""Rejection notes: Key Object Selection documents that withdraw instances from use (IHE IOCM)."""

from pydicom import Dataset, uid

from mammoseg.core.errors import MammosegError
from mammoseg.images.io.dicom.elements import get_sequence_items, get_sop_class, get_text, get_uid, is_truncated_element
from mammoseg.images.mammogram import RejectionNote

# Document titles in the DCM scheme. 113039, Data Retention Policy Expired, does not invalidate an image.
_REASON_BY_TITLE_CODE = {
    "113001": "Rejected for Quality Reasons",
    "113037": "Rejected for Patient Safety Reasons",
    "113038": "Incorrect Modality Worklist Entry",
}


def read_rejection_note(dataset: Dataset) -> RejectionNote | None:
    """Return the reason and the rejected instances if a data set is a rejection note, and None otherwise.

    Args:
        dataset: Any DICOM data set.

    Raises:
        MammosegError: If it is a Key Object Selection that is truncated before its title or its references.
    """
    if get_sop_class(dataset) != uid.KeyObjectSelectionDocumentStorage:
        return None
    titles = get_sequence_items(dataset, "ConceptNameCodeSequence")
    if not titles:
        if any(map(is_truncated_element, dataset.values())):
            raise MammosegError("a truncated Key Object Selection, which may be a rejection note")
        return None
    reason = _REASON_BY_TITLE_CODE.get(get_text(titles[0], "CodeValue"))
    if reason is None or get_text(titles[0], "CodingSchemeDesignator") not in ("DCM", ""):
        return None
    sop_instance_uids = _read_referenced_uids(dataset)
    if not sop_instance_uids:
        raise MammosegError("a damaged or truncated rejection note, which references no instance")
    return RejectionNote(reason=reason, sop_instance_uids=sop_instance_uids)


def _read_referenced_uids(dataset: Dataset) -> tuple[str, ...]:
    """Return the instances that the content tree or the evidence sequence references. Both should list all."""
    parents = get_sequence_items(dataset, "ContentSequence")
    for study in get_sequence_items(dataset, "CurrentRequestedProcedureEvidenceSequence"):
        parents += get_sequence_items(study, "ReferencedSeriesSequence")
    sop_instance_uids = [
        get_uid(reference, "ReferencedSOPInstanceUID")
        for parent in parents
        for reference in get_sequence_items(parent, "ReferencedSOPSequence")
    ]
    return tuple(dict.fromkeys(filter(None, sop_instance_uids)))
