"""Converting stored records of earlier formats: 1 was written by release 0.2.0, and 2 by 0.3.0 and 0.4.0.

Those formats had no reason codes, so this is the one module that matches the text of their messages.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from mammoseg.core.errors import MammosegError
from mammoseg.core.filesystem import compute_file_digest
from mammoseg.images.io.read import read_file_identity, read_mask
from mammoseg.results.identification import identify_input
from mammoseg.results.reason import Reason
from mammoseg.results.record import FORMAT_VERSION, UNKNOWN_SIGNATURE, Record, Status
from mammoseg.results.source_times import read_source_times
from mammoseg.tasks.encoded_mask import EncodedMask

_V1_TASKS = ("mass", "bac")
_V1_MANIFEST_FIELDS = ("patient", "study", "study_date", "laterality", "view")
_V1_NO_SPACING_PREFIXES = {"bac": "BAC was not measured: ", "mass": "masses were not outlined: "}
_NO_SPACING_MESSAGE = "the image has no pixel spacing; give it with --pixel-spacing"
_UNKNOWN_DIGEST = "unknown"  # matches no file, so the mask counts as edited and is never deleted

# The first fragment that is in a message gives its reason.
_ERROR_FRAGMENTS = {
    ": its results cannot be written: ": Reason.WRITE_FAILED,
    ": analysis failed: ": Reason.ANALYSIS_FAILED,
    ": the worker stopped ": Reason.ANALYSIS_FAILED,
    ": every worker that tried ": Reason.ANALYSIS_FAILED,
}
_SKIP_FRAGMENTS = {
    "not a DICOM, PNG": Reason.NOT_AN_IMAGE,
    "a DICOMDIR index": Reason.NOT_AN_IMAGE,
    "macOS metadata": Reason.NOT_AN_IMAGE,
    "archive": Reason.NOT_AN_IMAGE,
    "not an ordinary file": Reason.NOT_AN_IMAGE,
    "FOR PROCESSING": Reason.UNSUPPORTED_VIEW,
    "tomosynthesis": Reason.UNSUPPORTED_VIEW,
    ", not a ": Reason.NOT_A_MAMMOGRAM,
}
_KEY_OBJECT_FRAGMENTS = ("modality KO", "Key Object Selection")


class NewerFormatError(MammosegError):
    """A results directory that a later release wrote, and that this one must not modify."""


def read_record(path: Path, results_directory: Path) -> Record:
    """Read a record file of any released format.

    Args:
        path: The JSON file.
        results_directory: The directory that the record's output paths are relative to.

    Raises:
        NewerFormatError: If a later release wrote the file.
        ValueError, KeyError, TypeError: If the file is damaged.
    """
    content = json.loads(path.read_bytes())
    version = content["format_version"]
    if version > FORMAT_VERSION:
        raise NewerFormatError(f"{path}: format {version} needs a newer mammoseg")
    if version == 1:
        content = _convert_version_1(content, results_directory)
    record = Record.model_validate(content | {"name": path.stem, "format_version": FORMAT_VERSION})
    return record if version == FORMAT_VERSION else upgrade_version_2(record)


def upgrade_version_2(record: Record) -> Record:
    """Add what format 3 stores: the reason code, a rejection note's references, and a zip member's own time.

    Args:
        record: A record that was parsed from format 2.
    """
    if record.status == Status.ERROR:
        return _upgrade_error(record)
    if record.status == Status.SKIPPED:
        return _upgrade_skipped(record)
    if record.header.sop_instance_uid and _is_zip_member(record):
        with suppress(OSError, MammosegError):
            modified_time, archive_order = read_source_times(record.path)
            return record.with_source(modified_time=modified_time, archive_order=archive_order)
    return record


def _is_zip_member(record: Record) -> bool:
    """A member's signature is "SIZE-CRC", and a file's is "SIZE-MTIME-CTIME"."""
    return record.source.stat_signature.count("-") == 1


def _upgrade_error(record: Record) -> Record:
    reason = _match_fragment(record.message, _ERROR_FRAGMENTS) or Reason.UNREADABLE
    if record.request_digests:
        return record.model_copy(update={"reason": reason})
    # Format 1 stored no ids from a file that failed, so read them now if the file is still there.
    identified = identify_input(record.path, record.user_overrides, None, reason)
    identified = identified.model_copy(update={"name": record.name, "message": record.message})
    return identified.with_source(stat_signature=UNKNOWN_SIGNATURE)


def _upgrade_skipped(record: Record) -> Record:
    if any(fragment in record.message for fragment in _KEY_OBJECT_FRAGMENTS):
        note = read_file_identity(record.path).rejection_note
        if note:
            changes = {"reason": Reason.REJECTION_NOTE, "rejected_instance_uids": note.sop_instance_uids}
            return record.model_copy(update=changes)
    default_reason = Reason.QUALITY_CONTROL if record.is_breast_view else Reason.NOT_A_MAMMOGRAM
    return record.model_copy(update={"reason": _match_fragment(record.message, _SKIP_FRAGMENTS) or default_reason})


def _match_fragment(message: str, reasons: dict[str, Reason]) -> Reason | None:
    return next((reason for fragment, reason in reasons.items() if fragment in message), None)


def _convert_version_1(content: dict[str, Any], results_directory: Path) -> dict[str, Any]:
    """Return the JSON of format 2. Format 1 had one key per task, no content hash, and masks only as PNG files."""
    spacing = content["header"]["spacing"]
    results = {task: content[task] for task in _V1_TASKS if content[task]}
    if mass := results.get("mass"):
        mass["pixel_mm"] = (spacing["row"] * spacing["column"]) ** 0.5 if spacing else None
        area_px = sum(detection["area_px"] for detection in mass["masses"])
        mass |= _read_mask_fields(results_directory / mass["mask"], area_px)
    if bac := results.get("bac"):
        bac |= _read_mask_fields(results_directory / bac["mask"], bac["burden"]["am"])

    unmeasured = {}
    if content["status"] == "ok":
        for task, prefix in _V1_NO_SPACING_PREFIXES.items():
            if prefix in content["message"]:
                unmeasured[task] = _NO_SPACING_MESSAGE
    unchanged = {key: value for key, value in content.items() if key not in ("key", *_V1_TASKS)}
    return unchanged | {"given": _infer_user_overrides(content["header"]), "results": results, "unmeasured": unmeasured}


def _infer_user_overrides(header: dict[str, Any]) -> dict[str, Any]:
    overrides: dict[str, Any] = {}
    if not header["pixel_digest"]:  # no DICOM header was read, so these values came from a manifest
        overrides["header"] = {field: header[field] for field in _V1_MANIFEST_FIELDS if header[field]}
    spacing = header["spacing"]
    if spacing and spacing["source"] == "manifest":
        overrides["spacing_mm"] = spacing["row"]
    elif spacing and spacing["source"] == "option":
        overrides["default_spacing_mm"] = spacing["row"]
    return overrides


def _read_mask_fields(path: Path, expected_area_px: int) -> dict[str, Any]:
    """Return a result's mask fields from its PNG file. A mask with an unexpected area was edited by the user."""
    try:
        mask = read_mask(path)
    except MammosegError:
        return {"mask_digest": _UNKNOWN_DIGEST}
    if mask.sum() != expected_area_px:
        return {"mask_digest": _UNKNOWN_DIGEST}
    return {"mask_digest": compute_file_digest(path), "outline": EncodedMask.from_mask(mask)}
