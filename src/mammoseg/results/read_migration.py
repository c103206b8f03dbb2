"""Conversion of reads in format 1 (mammoseg 0.4 and earlier) as they are loaded. The files are never rewritten."""

from typing import Any

from mammoseg.core.filesystem import compute_digest

FORMAT_1_GRADED_TASK = "bac"  # format 1 had no other grade


def upgrade_read(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a stored grading, mask correction or sample in the current format.

    Args:
        fields: The parsed JSON file, in any format.
    """
    if fields.get("format_version") != 1:
        return fields
    fields = fields | {"format_version": 2}
    if "strata" in fields:
        return fields | {"task": FORMAT_1_GRADED_TASK}
    fields["action_id"] = compute_digest(fields["reader"], fields["revision"], fields["time"])
    if "grade" in fields:
        return fields | {"task": FORMAT_1_GRADED_TASK, "action": {"kind": "unrecorded"}}
    return _upgrade_correction(fields)


def _upgrade_correction(fields: dict[str, Any]) -> dict[str, Any]:
    origin = fields.pop("origin")
    # An edit pointed back at the preceding revision. An undo copied an older revision, including that pointer.
    if fields.pop("undo_to") < fields["revision"] - 1:
        fields["action"] = {"kind": "undo"}
    elif origin == "review":
        fields["action"] = {"kind": "unrecorded"}
    else:
        fields["action"] = {"kind": "import", "file_name": origin}
    fields["decisions"] = fields.pop("verdicts")
    del fields["drawn"]
    return fields
