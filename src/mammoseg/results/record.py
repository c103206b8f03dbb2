"""The record of one input, from which every table, page and DICOM object is derived."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, SerializeAsAny, field_validator

from mammoseg.core.filesystem import compute_digest, sanitize_filename
from mammoseg.core.schema import Schema
from mammoseg.images.mammogram import Header
from mammoseg.images.placeholders import is_placeholder_id
from mammoseg.results.reason import Reason
from mammoseg.tasks.bac.task import BacResult
from mammoseg.tasks.base import TaskResult, UnregisteredTaskResult
from mammoseg.tasks.encoded_mask import Rectangle
from mammoseg.tasks.mass.measurements import Mass
from mammoseg.tasks.mass.task import MassResult
from mammoseg.tasks.registry import TASKS, AnyTask

FORMAT_VERSION = 3
UNKNOWN_SIGNATURE = "unknown"  # the `Source.stat_signature` of a file that existed, but was not fingerprinted
SYNTHESIZED_VIEW_WARNING = "a synthesized 2D view, on which the models' accuracy has not been measured"

# The JSON key of each field whose attribute has another name. Stored records depend on these keys.
_JSON_KEYS = {
    "content_hash": "content",
    "prefix_hash": "opening",
    "stat_signature": "stamp",
    "modified_time": "modified",
    "read_error": "trouble",
    "trust_image": "trusted",
    "rot90_count": "turns",
    "without_overlay": "plain",
    "contours": "outlines",
    "user_overrides": "given",
    "file_identity": "filed_as",
    "birth_date_hash": "birth_mark",
    "is_breast_view": "could_count",
    "request_digests": "requests",
    "previews": "pictures",
}


class _StoredSchema(Schema):
    """A part of a record, serialised with the keys in `_JSON_KEYS`."""

    model_config = ConfigDict(
        alias_generator=lambda name: _JSON_KEYS.get(name, name), validate_by_name=True, serialize_by_alias=True
    )


class Status(StrEnum):
    """The outcome of analysing an input."""

    OK = "ok"
    SKIPPED = "skipped"
    ERROR = "error"


class Presence(StrEnum):
    """The state of the input's path when it was last checked."""

    PRESENT = "present"
    UNAVAILABLE = "away"
    UNREADABLE = "unreadable"
    REPLACED = "replaced"  # the path now holds another image


class Source(_StoredSchema):
    """The input file. `content_hash` identifies it; `prefix_hash` and `stat_signature` avoid reading all of it."""

    content_hash: str = ""
    prefix_hash: str = ""  # of the first bytes
    stat_signature: str = ""  # size and timestamps
    modified_time: float = 0.0  # as first seen; it orders a correction after the instance that it corrects
    archive_order: tuple[float, int] | None = None  # for a zip member: the archive's time, and the offset in it
    presence: Presence = Presence.PRESENT
    read_error: str = ""  # why the latest attempt failed, if an earlier result was retained
    undecodable_path: str = ""  # the path's bytes in hexadecimal, if it is not UTF-8


class UserOverrides(_StoredSchema):
    """Values from a manifest or from options. They are stored, and still apply in a later run that omits them."""

    header: dict[str, Any] = {}  # manifest values, which override the file's header
    columns: dict[str, str] = {}  # the manifest's other columns
    spacing_mm: float | None = None
    default_spacing_mm: float | None = None
    trust_image: bool = False


class PreviewFiles(_StoredSchema):
    """The preview images of the report, and the transform from the source image to them."""

    box: Rectangle  # the crop of the source image
    chest_on_right: bool  # after rotation
    rot90_count: int = 0  # anticlockwise
    without_overlay: str
    overlay: str
    contours: str


class DicomFiles(_StoredSchema):
    """The DICOM objects that were derived from one image."""

    segmentation: str = ""  # blank if no task has a mask
    capture: str


class Record(_StoredSchema):
    """The result for one input file. Paths of output files are relative to the results directory.

    Attributes:
        name: Unique in the results directory, and unchanged when the input moves.
        image: The input's absolute path.
        status: `ok`, `skipped` or `error`.
        reason: Why the input was skipped or failed, as a code.
        message: The same as text, or why a task did not run.
        header: Patient, study, view and acquisition details, from the manifest or else the file.
        results: Each task's result, by task name.
        unmeasured: For each requested task without a result, the reason.
    """

    format_version: Literal[3] = 3
    name: str = ""
    image: str
    source: Source = Source()
    user_overrides: UserOverrides = Field(default_factory=UserOverrides)
    status: Status
    reason: Reason | None = None
    message: str = ""
    warnings: tuple[str, ...] = ()
    header: Header = Header()
    file_identity: tuple[str, ...] = ()  # issuer, patient id and laterality in the file, without manifest overrides
    birth_date_hash: str = ""
    is_breast_view: bool = True  # False if the file is known not to be a view of a breast
    rejected_instance_uids: tuple[str, ...] = ()  # if the file is a rejection note
    shape: tuple[int, int] | None = None
    breast_area_px: int | None = None
    results: dict[str, SerializeAsAny[TaskResult]] = {}
    unmeasured: dict[str, str] = {}
    request_digests: dict[str, str] = {}  # by task, a digest of the model and the settings of its latest run
    edited_masks: tuple[str, ...] = ()  # mask files that were modified after they were written
    previews: PreviewFiles | None = None
    dicom: DicomFiles | None = None

    @field_validator("results", mode="before")
    @classmethod
    def _parse_task_results(cls, results: dict[str, Any]) -> dict[str, TaskResult]:
        parsed = {}
        for name, result in results.items():
            result_type = TASKS[name].result_type if name in TASKS else UnregisteredTaskResult
            parsed[name] = result_type.model_validate(result)
        return parsed

    @property
    def mass(self) -> MassResult | None:
        """The result of the mass task, if it ran."""
        result = self.results.get("mass")
        return result if isinstance(result, MassResult) else None

    @property
    def masses(self) -> tuple[Mass, ...]:
        """The detected masses, the most confident first."""
        return self.mass.masses if self.mass else ()

    @property
    def bac(self) -> BacResult | None:
        """The result of the BAC task, if it ran."""
        result = self.results.get("bac")
        return result if isinstance(result, BacResult) else None

    @property
    def task_results(self) -> list[tuple[AnyTask, TaskResult]]:
        """Each registered task that has a result, paired with that result."""
        return [(task, self.results[name]) for name, task in TASKS.items() if name in self.results]

    @property
    def all_warnings(self) -> tuple[str, ...]:
        """The warnings about the image, followed by those of its results."""
        warnings = list(self.warnings)
        if self.results and self.header.kind == "synthesized":
            warnings.append(SYNTHESIZED_VIEW_WARNING)
        for result in self.results.values():
            warnings.extend(result.warnings)
        return tuple(warnings)

    @property
    def failure(self) -> str:
        """The error message of the latest attempt, even if an earlier result was retained. Blank if it succeeded."""
        return self.message if self.status == Status.ERROR else self.source.read_error

    @property
    def failure_reason(self) -> Reason | None:
        """The reason code that goes with `failure`."""
        return self.reason if self.failure else None

    @property
    def full_message(self) -> str:
        """`message`, followed by any change to the input file or the mask files since the analysis."""
        parts = [self.message]
        if self.source.presence == Presence.UNAVAILABLE:
            parts.append("the input is unavailable, so this row is from an earlier run")
        elif self.source.presence == Presence.REPLACED:
            parts.append("another image has this path now, so this row is from an earlier run")
        elif self.source.read_error and self.status == Status.OK:
            parts.append(f"this row is from an earlier run, since the latest failed: {self.source.read_error}")
        for mask in self.edited_masks:
            parts.append(f"{mask} was edited and is retained, but the measurements are the model's")
        return "; ".join(filter(None, parts))

    @property
    def path(self) -> Path:
        """The input's exact path. `image` differs from it if the path is not valid UTF-8."""
        if self.source.undecodable_path:
            return Path(os.fsdecode(bytes.fromhex(self.source.undecodable_path)))
        return Path(self.image)

    @property
    def output_files(self) -> dict[str, str]:
        """The paths written for this image. A mask, which a user may edit, maps to its digest, and the rest to ""."""
        digests: dict[str, str] = {}
        for result in self.results.values():
            digests |= {result.mask: result.mask_digest, result.probabilities: "", result.probability_png: ""}
        if self.previews:
            digests |= {self.previews.without_overlay: "", self.previews.overlay: "", self.previews.contours: ""}
        if self.dicom:
            digests |= {self.dicom.segmentation: "", self.dicom.capture: ""}
        return {path: digest for path, digest in digests.items() if path}

    @property
    def group_key(self) -> str:
        """Equal for records that may be of one patient. Blank for an unanalysed file without ids.

        Patient keys and pseudonyms are derived from this text, so its format must not change.
        """
        header = self.header
        if not is_placeholder_id(header.patient):
            return f"patient {header.patient}"
        if header.study:
            return f"study {header.study} {header.patient}"
        return f"image {self.name}" if self.status == Status.OK else ""

    @property
    def study_key(self) -> tuple[str, ...]:
        """Identifies the study by its id, or else by patient and date. An image with neither is its own study.

        Readers' grades are stored under a digest of these values, so they must not change.
        """
        header = self.header
        if header.study:
            return "study", header.patient, header.study
        if not is_placeholder_id(header.patient):
            return "patient", header.patient, header.study_date
        return "image", self.name

    def is_same_image(self, other: "Record") -> bool:
        """Compare by content hash or, if either record has none, by instance UID, pixel digest and shape."""
        if self.source.content_hash and other.source.content_hash:
            return self.source.content_hash == other.source.content_hash
        return (
            self.header.sop_instance_uid == other.header.sop_instance_uid
            and self.header.pixel_digest == other.header.pixel_digest
            and self.shape == other.shape
        )

    def with_source(self, **changes: object) -> Self:
        """Return a copy with these fields of `source` replaced."""
        return self.model_copy(update={"source": self.source.model_copy(update=changes)})

    def with_header(self, **changes: object) -> Self:
        """Return a copy with these fields of `header` replaced."""
        return self.model_copy(update={"header": self.header.model_copy(update=changes)})

    def with_warning(self, warning: str) -> Self:
        """Return a copy with `warning` appended."""
        return self.model_copy(update={"warnings": (*self.warnings, warning)})

    def with_path(self, path: Path) -> Self:
        """Return a copy whose input is present at `path`."""
        image = escape_surrogates(str(path))
        undecodable_path = "" if image == str(path) else os.fsencode(path).hex()
        record = self.with_source(undecodable_path=undecodable_path, presence=Presence.PRESENT, read_error="")
        reason = None if self.status == Status.OK else self.reason
        return record.model_copy(update={"image": image, "reason": reason})


def derive_record_name(image: str, attempt: int = 0) -> str:
    """Return a candidate for `Record.name`.

    Args:
        image: The input's path.
        attempt: How many earlier candidates were already in use.
    """
    return f"{sanitize_filename(Path(image).stem)}-{compute_digest(image, attempt)[:12]}"


def escape_surrogates(text: str) -> str:
    """Return text that can be encoded as UTF-8, with backslash escapes for undecodable bytes.

    Args:
        text: A path, or a message that contains one.
    """
    return text.encode(errors="backslashreplace").decode()
