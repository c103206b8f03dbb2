"""Reason codes of inputs that have no result. Code tests these; `Record.message` is only for display."""

from enum import StrEnum


class Reason(StrEnum):
    """Why an input was skipped or failed. The values are stored, so they must not change."""

    # The record's status is `skipped`.
    NOT_AN_IMAGE = "not_an_image"
    NOT_A_MAMMOGRAM = "not_a_mammogram"
    UNSUPPORTED_VIEW = "unsupported_view"
    QUALITY_CONTROL = "quality_control"
    REJECTION_NOTE = "rejection_note"
    # The record is superseded, and belongs to no study.
    DUPLICATE = "duplicate"
    CORRECTED = "corrected"
    REJECTED = "rejected"
    # The record's status is `error`.
    UNREADABLE = "unreadable"
    WRITE_FAILED = "write_failed"
    ANALYSIS_FAILED = "analysis_failed"
    PENDING = "pending"
    RECORD_LOST = "record_lost"

    @property
    def description(self) -> str:
        """A fixed phrase, such as a heading in a participant flow diagram."""
        return _DESCRIPTIONS[self]


_DESCRIPTIONS = {
    Reason.NOT_AN_IMAGE: "not an image file",
    Reason.NOT_A_MAMMOGRAM: "not a mammogram",
    Reason.UNSUPPORTED_VIEW: "a raw or tomosynthesis image",
    Reason.QUALITY_CONTROL: "refused by quality control",
    Reason.REJECTION_NOTE: "a rejection note",
    Reason.DUPLICATE: "a duplicate",
    Reason.CORRECTED: "replaced by a corrected copy",
    Reason.REJECTED: "rejected by a rejection note",
    Reason.UNREADABLE: "could not be read",
    Reason.WRITE_FAILED: "its results could not be written",
    Reason.ANALYSIS_FAILED: "its analysis failed",
    Reason.PENDING: "not analysed yet: `analyze` is still running, or was interrupted",
    Reason.RECORD_LOST: "its stored record is damaged or missing",
}
