"""Storage of readers' work in the `reads/` directory of a results directory. No run writes or prunes anything there.

Each revision (see `read_schema`) is a new file, and no file is ever changed:

    grades/<study key>/<reader>.<task>.<revision>.json
    masks/<image id>/<task>/<reader>.<revision>.json
"""

import json
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from mammoseg.core.errors import MammosegError, describe_error
from mammoseg.core.filesystem import compute_digest, sanitize_filename, write_file
from mammoseg.core.schema import Schema
from mammoseg.results.read_migration import upgrade_read
from mammoseg.results.read_schema import Grading, MaskCorrection, ReaderScale
from mammoseg.results.record import Record
from mammoseg.results.review_sample import ReviewSample
from mammoseg.results.store import RECORDS_DIRECTORY
from mammoseg.results.study_keys import StudyKeyHistory
from mammoseg.tasks.base import TaskResult
from mammoseg.tasks.registry import TASKS, format_mask_thresholds, get_stored_options

READS_DIRECTORY_NAME = "reads"
_MAX_READER_NAME_LENGTH = 64
_LOCK_TIMEOUT_SECONDS = 30
_REVISION_FILE_PATTERN = re.compile(r"(?P<log>[^.].*)\.(?P<revision>\d+)\.json")
_README = "What readers entered in `mammoseg review`. It cannot be regenerated, so back this directory up.\n"


class RevisionConflictError(MammosegError):
    """An action was based on a state that is no longer the stored one."""


def normalize_reader_name(text: str) -> str:
    """Return a reader's name with normalized Unicode and white space.

    Args:
        text: The name as typed.
    """
    name = unicodedata.normalize("NFC", " ".join(text.split()))
    if not name or len(name) > _MAX_READER_NAME_LENGTH or not name.isprintable():
        raise MammosegError(f"reader must have 1 to {_MAX_READER_NAME_LENGTH} printable characters, got {text!r}")
    return name


def compute_image_id(record: Record) -> str:
    """Return an id that survives a move of the file, and a correction of the patient or side in a DICOM header.

    Args:
        record: The image's record.
    """
    header = record.header
    if header.pixel_digest:
        return compute_digest(header.sop_instance_uid, header.pixel_digest)
    return compute_digest(record.source.content_hash or record.name)


def compute_image_hashes(records: Iterable[Record]) -> tuple[str, ...]:
    """Return the sorted hashes that identify a study by its images.

    Args:
        records: The study's analysed images. Identical files without a SOP Instance UID may belong to different
            patients, so their hashes include the record name.
    """
    hashes = []
    for record in records:
        image_id = compute_image_id(record)
        hashes.append(image_id if record.header.sop_instance_uid else compute_digest(image_id, record.name))
    return tuple(sorted(hashes))


def compute_measurement_basis(record: Record) -> str:
    """Return a digest of the pixel spacing and grade thresholds with which a reader's mask is measured.

    Args:
        record: The image's record.
    """
    spacing = record.header.spacing
    thresholds = format_mask_thresholds(get_stored_options(record.results))
    return compute_digest(spacing and (spacing.row, spacing.column), thresholds)


class ReadStore:
    """The reads of one results directory. It is false if there are none.

    The `get_` methods return each reader's latest revision per task: a consensus first, then the newest first.

    Args:
        results_directory: A directory that `analyze` or `serve` wrote.
    """

    def __init__(self, results_directory: Path) -> None:
        self.results_directory = results_directory
        self.directory = results_directory / READS_DIRECTORY_NAME
        # Strings, not Paths: these are joined for each of up to half a million images.
        self._grades_directory = str(self.directory / "grades")
        self._masks_directory = str(self.directory / "masks")

    def __bool__(self) -> bool:
        return self.directory.is_dir()

    def has_changed_since(self, timestamp: float) -> bool:
        """Return whether a grade or mask was saved at or after `timestamp`, in seconds since the epoch."""
        return any(self._find_files_since(timestamp))

    def find_studies_changed_since(self, timestamp: float) -> set[str]:
        """Return the keys, at the time of saving, of the studies with a revision saved at or after `timestamp`."""
        return {_load_file(path, schema).study for path, schema in self._find_files_since(timestamp)} - {""}

    def _find_files_since(self, timestamp: float) -> Iterator[tuple[Path, type[Grading] | type[MaskCorrection]]]:
        for path in Path(self._grades_directory).rglob("[!.]*.json"):
            if path.stat().st_mtime >= timestamp:
                yield path, Grading
        for path in Path(self._masks_directory).rglob("[!.]*.json"):
            if path.stat().st_mtime >= timestamp:
                yield path, MaskCorrection

    # Grades

    def iter_gradings(self, *, include_unassessable: bool = False) -> Iterator[Grading]:
        """Yield every current grade, including those of studies that are no longer in the results.

        Args:
            include_unassessable: Also yield the entries that say "cannot assess".
        """
        for key in _list_directory(self._grades_directory):
            yield from _select_current_gradings(self._load_gradings(key), include_unassessable)

    def get_gradings(
        self, key: str, records: Collection[Record], *, include_unassessable: bool = False
    ) -> list[Grading]:
        """Return the current grades of one study, for all tasks.

        Args:
            key: The study's key.
            records: The study's analysed images.
            include_unassessable: Also return the entries that say "cannot assess".
        """
        return _select_current_gradings(self.get_grading_history(key, records), include_unassessable)

    def get_grading_history(self, key: str, records: Collection[Record]) -> list[Grading]:
        """Return every revision of a study's grades, oldest first, including those saved under a former key.

        Args:
            key: The study's key.
            records: The study's analysed images.
        """
        history = self._load_gradings(key)
        if not (history or self._gradings_by_image):
            return []
        hashes = set(compute_image_hashes(records))
        if hashes:
            # After two patient ids were swapped, the key belongs to other images than the graded ones.
            history = [grading for grading in history if not grading.images or not hashes.isdisjoint(grading.images)]
        for image_hash in hashes:
            for grading in self._gradings_by_image.get(image_hash, ()):
                if grading.study != key and hashes.issuperset(grading.images):
                    history.append(grading)
        return sorted(history, key=lambda grading: (grading.time, grading.revision))

    def _load_gradings(self, key: str) -> list[Grading]:
        directory = f"{self._grades_directory}/{key}"
        gradings = (_load_file(Path(directory, name), Grading) for _, name in _list_revision_files(directory))
        return [grading for grading in gradings if grading.task in TASKS]

    @cached_property
    def _gradings_by_image(self) -> dict[str, list[Grading]]:
        """Every revision, indexed by its first image hash."""
        gradings = defaultdict(list)
        for key in _list_directory(self._grades_directory):
            for grading in self._load_gradings(key):
                if grading.images:
                    gradings[grading.images[0]].append(grading)
        return gradings

    # Masks

    def get_corrections(self, record: Record, *, include_undone: bool = False) -> list[MaskCorrection]:
        """Return the readers' masks of one image, for all tasks.

        Args:
            record: The image's record.
            include_undone: Also return the entries of readers who have undone all their edits.
        """
        if not record.shape:
            return []
        corrections = self._load_latest_corrections(compute_image_id(record))
        return _sort_by_precedence(each for each in corrections if include_undone or not each.is_withdrawn)

    def get_correction_history(self, record: Record, task: str, reader: str) -> list[MaskCorrection]:
        """Return every revision of one mask, oldest first.

        Args:
            record: The image's record.
            task: The task's name.
            reader: The reader's name.
        """
        directory = f"{self._masks_directory}/{compute_image_id(record)}/{task}"
        reader_log = _format_reader_prefix(reader)
        names = (name for log, name in _list_revision_files(directory) if log == reader_log)
        return [_load_file(Path(directory, name), MaskCorrection) for name in names]

    def _load_latest_corrections(self, image_id: str) -> Iterator[MaskCorrection]:
        for task in _list_directory(f"{self._masks_directory}/{image_id}"):
            if task in TASKS:
                directory = f"{self._masks_directory}/{image_id}/{task}"
                latest_names = dict(_list_revision_files(directory)).values()
                yield from (_load_file(Path(directory, name), MaskCorrection) for name in latest_names)

    def get_result(self, correction: MaskCorrection, record: Record) -> TaskResult | None:
        """Return a mask's measurements at the image's current spacing and thresholds, or None if they are unknown.

        Args:
            correction: The reader's mask.
            record: The image's record.
        """
        measured = correction.measured
        if correction.basis != compute_measurement_basis(record):
            path = self.get_remeasured_path(correction, record)
            measured = _load_file(path, MaskCorrection).measured if path.exists() else None
        if measured is None:
            return None
        return TASKS[correction.task].result_type.model_validate(measured | {"outline": correction.outline})

    def get_remeasured_path(self, correction: MaskCorrection, record: Record) -> Path:
        """Return the cache file for a mask's measurements on a new basis. It is derived, so it is outside `reads/`.

        Args:
            correction: The reader's mask.
            record: The image's record.
        """
        name = compute_digest(correction.image, correction.task, correction.outline, compute_measurement_basis(record))
        return self.results_directory / RECORDS_DIRECTORY / "remeasured" / f"{name}.json"

    # Samples and scales

    def list_samples(self) -> list[ReviewSample]:
        """Return the stored samples with current study keys, newest first."""
        history = StudyKeyHistory(self.results_directory)
        samples = []
        for path in (self.directory / "samples").glob("[!.]*.json"):
            sample = _load_file(path, ReviewSample)
            current_keys = history.find_current_keys(sample.images) if sample.images else history.resolve_former_keys()
            samples.append(sample.replace_keys(current_keys))
        return sorted(samples, key=lambda sample: sample.time, reverse=True)

    def save_sample(self, sample: ReviewSample) -> ReviewSample:
        """Store `sample` unless one of its size exists, and return the stored one."""
        path = self.directory / "samples" / f"{sample.size}.json"
        with self.lock():
            if not path.exists():
                write_file(path, sample.model_dump_json(indent=2), durable=True)
        return _load_file(path, ReviewSample)

    def get_scale(self, task: str) -> ReaderScale | None:
        """Return the scale that was last chosen for the task named `task`, or None if none was."""
        path = self.directory / "scales" / f"{task}.json"
        return _load_file(path, ReaderScale) if path.exists() else None

    def save_scale(self, scale: ReaderScale) -> None:
        """Make `scale` its task's scale in later sessions. Stored grades retain the scale that they were given on."""
        with self.lock():
            write_file(self.directory / "scales" / f"{scale.task}.json", scale.model_dump_json(indent=2), durable=True)

    # Writing

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Exclude other writers, in this process and in others. The lock is not reentrant."""
        from filelock import FileLock

        if not self:
            write_file(self.directory / "README.txt", _README, durable=True)
        with FileLock(self.directory / ".lock", timeout=_LOCK_TIMEOUT_SECONDS):
            yield

    def append(self, revisions: Sequence[Grading | MaskCorrection]) -> None:
        """Write the revisions of one action durably. The caller holds `lock()`.

        Args:
            revisions: Each is stored under the next free revision number of its log. If one cannot be written, those
                that were are removed again.
        """
        written = []
        try:
            for revision in revisions:
                directory, log = self._locate_log(revision)
                latest_name = dict(_list_revision_files(directory)).get(log)
                number = int(latest_name.split(".")[-2]) + 1 if latest_name else 1
                path = Path(directory, f"{log}.{number}.json")
                written.append(path)
                write_file(path, revision.model_copy(update={"revision": number}).model_dump_json(), durable=True)
        except OSError:
            for path in written:
                path.unlink(missing_ok=True)
            raise

    def _locate_log(self, revision: Grading | MaskCorrection) -> tuple[str, str]:
        """Return the directory and the file name prefix of the log that `revision` belongs to."""
        prefix = _format_reader_prefix(revision.reader)
        if isinstance(revision, Grading):
            return f"{self._grades_directory}/{revision.study}", f"{prefix}.{revision.task}"
        return f"{self._masks_directory}/{revision.image}/{revision.task}", prefix


def _format_reader_prefix(reader: str) -> str:
    return f"{sanitize_filename(reader)[:24]}-{compute_digest(reader)[:8]}"


def _list_directory(directory: str) -> list[str]:
    try:
        return sorted(os.listdir(directory))  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return []


def _list_revision_files(directory: str) -> list[tuple[str, str]]:
    """Return the log prefix and the name of each revision file, in ascending order of revision."""
    matches = filter(None, map(_REVISION_FILE_PATTERN.fullmatch, _list_directory(directory)))
    return [(match["log"], match[0]) for match in sorted(matches, key=lambda match: int(match["revision"]))]


def _select_current_gradings(history: Iterable[Grading], include_unassessable: bool) -> list[Grading]:
    latest = {(each.reader, each.task): each for each in sorted(history, key=lambda each: (each.time, each.revision))}
    return _sort_by_precedence(
        grading
        for grading in latest.values()
        if grading.grade is not None or (grading.cannot_assess and include_unassessable)
    )


def _sort_by_precedence[R: (Grading, MaskCorrection)](revisions: Iterable[R]) -> list[R]:
    return sorted(revisions, key=lambda revision: (revision.is_consensus, revision.time), reverse=True)


def _load_file[S: Schema](path: Path, schema: type[S]) -> S:
    try:
        return schema.model_validate(upgrade_read(json.loads(path.read_bytes())))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise MammosegError(f"{path}: damaged, or written by a newer mammoseg ({describe_error(error)})") from None
