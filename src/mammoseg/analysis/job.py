"""The work that is requested for one image. A job is serialisable, so a worker on any machine can run it."""

from pathlib import Path

from pydantic import Field

from mammoseg import __version__
from mammoseg.analysis.settings import AnalysisSettings
from mammoseg.core.errors import MammosegError, NotAMammogram, UnsupportedViewError, describe_error
from mammoseg.core.filesystem import compute_digest
from mammoseg.core.schema import Schema
from mammoseg.images.io.source import get_non_image_reason
from mammoseg.results.identification import identify_input
from mammoseg.results.reason import Reason
from mammoseg.results.record import Record, Source, Status, UserOverrides, escape_surrogates
from mammoseg.tasks.registry import TASKS


class Job(Schema):
    """One input file, and everything that is needed to analyse it.

    Attributes:
        path: The input.
        position: The index of its row in the tables.
        source: Its fingerprint. The worker computes the content hash if it is blank.
        user_overrides: Manifest values and options.
        previous_record: The stored record of the same image, whose results for other tasks are retained.
        settings: The run's settings.
        birth_date_hash_key: The results directory's key.
    """

    path: Path
    position: int
    source: Source
    user_overrides: UserOverrides
    previous_record: Record | None
    settings: AnalysisSettings
    birth_date_hash_key: str = Field(repr=False)

    def compute_request_digest(self, task_name: str) -> str:
        """Return a digest of everything, besides the image, that determines the outputs of the task `task_name`."""
        settings = self.settings
        return compute_digest(
            __version__,
            settings.models[task_name].id,
            self.user_overrides.model_dump_json(),
            TASKS[task_name].format_options(settings.options),
            settings.dicom_series_per_image,
        )

    def make_empty_record(self, status: Status, message: str, reason: Reason | None = None) -> Record:
        """Return a record that has the ids from the header and the manifest, and no results.

        Args:
            status: The record's status.
            message: Its message.
            reason: Its reason code.
        """
        record = identify_input(self.path, self.user_overrides, self.birth_date_hash_key, Reason.PENDING)
        fields = {
            "source": self.source,
            "status": status,
            "reason": reason,
            "message": escape_surrogates(message),
            "unmeasured": dict.fromkeys(self.settings.models, "the image was not analysed"),
            "request_digests": {name: self.compute_request_digest(name) for name in self.settings.models},
        }
        return record.model_copy(update=fields).with_path(self.path)

    def make_failure_record(self, error: Exception) -> Record:
        """Return the skipped or failed record for an `error` that analysing this job raised."""
        if isinstance(error, NotAMammogram):
            record = self.make_empty_record(Status.SKIPPED, str(error).removeprefix(f"{self.path}: "))
            return record.model_copy(update={"reason": _classify_skipped_file(record, error)})
        if isinstance(error, MammosegError):
            return self.make_empty_record(Status.ERROR, str(error), Reason.UNREADABLE)
        if isinstance(error, OSError):  # the image readers raise MammosegError, so this comes from writing
            message = f"{self.path}: its results cannot be written: {error.strerror}"
            return self.make_empty_record(Status.ERROR, message, Reason.WRITE_FAILED)
        return self.make_crash_record(f"analysis failed: {type(error).__name__}: {describe_error(error)}")

    def make_crash_record(self, cause: str) -> Record:
        """Return the record of a job that crashed or timed out. `cause` follows the path in its message."""
        return self.make_empty_record(Status.ERROR, f"{self.path}: {cause}", Reason.ANALYSIS_FAILED)


def _classify_skipped_file(record: Record, error: NotAMammogram) -> Reason:
    if record.rejected_instance_uids:
        return Reason.REJECTION_NOTE
    if isinstance(error, UnsupportedViewError):
        return Reason.UNSUPPORTED_VIEW
    if record.is_breast_view:
        return Reason.QUALITY_CONTROL
    return Reason.NOT_AN_IMAGE if get_non_image_reason(record.path) else Reason.NOT_A_MAMMOGRAM
