"""Received images on disk, and the schedule of their analysis. File names are digests, never text from the network."""

import shutil
import threading
import time
from io import BytesIO
from pathlib import Path

from pydicom import Dataset

from mammoseg.core.filesystem import compute_digest, compute_file_digest, sync_parent_directories
from mammoseg.images.io.dicom.elements import get_short_text, get_text
from mammoseg.node.study_log import StudyLog, StudyState

_REFUSED_PREFIX = "refused-"


class ReceivedImages:
    """One directory for each study. Threads can share it.

    Args:
        directory: The directory that holds the studies' directories.
        study_log: Records arrivals and the state of each study.
        idle_timeout_seconds: The time from a study's last image until it is due.
    """

    def __init__(self, directory: Path, study_log: StudyLog, idle_timeout_seconds: float) -> None:
        self.directory = directory
        self.study_log = study_log
        self._idle_timeout_seconds = idle_timeout_seconds
        self._lock = threading.Lock()
        for temporary_file in directory.glob(".*.partial*"):  # never acknowledged, so the sender still has it
            temporary_file.unlink()
        study_log.reconcile_with_disk(
            {path.name: path.stat().st_mtime for path in directory.iterdir() if path.is_dir()}
        )
        self._due_times: dict[str, float] = {}
        # After a restart every study is checked again, whenever no new one is due. This is a stack, so unfinished
        # studies are first.
        states = (StudyState.ANALYZED, StudyState.FAILED, StudyState.WAITING)
        self._backlog = dict.fromkeys(study.name for state in states for study in study_log.list_studies(state))

    def add_image(self, temporary_path: Path, header: Dataset) -> Path:
        """Move a received file into its study's directory. When this returns, the image survives a crash.

        Args:
            temporary_path: The file, which is on the same disk. An exact repeat of a stored file adds nothing.
            header: Its header.
        """
        refused_path = self._get_refused_path(header)
        path = refused_path.with_name(f"{compute_file_digest(temporary_path)}.dcm")
        with self._lock:
            refused_path.unlink(missing_ok=True)
            self._store_object(temporary_path, path, header)
        sync_parent_directories(path)
        return path

    def add_refused_header(self, temporary_path: Path, header: Dataset) -> None:
        """Store the header of a refused object, so that its study is incomplete until the object is received.

        Args:
            temporary_path: A private file on the same disk, which is overwritten.
            header: The object's header.
        """
        content = BytesIO()
        header.save_as(content)
        temporary_path.write_bytes(content.getvalue())
        with self._lock:
            self._store_object(temporary_path, self._get_refused_path(header), header)

    def _get_refused_path(self, header: Dataset) -> Path:
        study_name = compute_digest(get_text(header, "StudyInstanceUID") or get_text(header, "PatientID"))
        instance_digest = compute_digest(get_text(header.file_meta, "MediaStorageSOPInstanceUID"))
        return self.directory / study_name / f"{_REFUSED_PREFIX}{instance_digest}.dcm"

    def _store_object(self, temporary_path: Path, path: Path, header: Dataset) -> None:
        if not path.exists():
            path.parent.mkdir(mode=0o700, exist_ok=True)
            temporary_path.replace(path)
        self._backlog.pop(path.parent.name, None)
        self._due_times[path.parent.name] = time.monotonic() + self._idle_timeout_seconds
        self.study_log.record_arrival(path, get_short_text(header, "AccessionNumber"))

    def pop_due_study(self) -> str | None:
        """Return the name of a study whose idle timeout has passed. A late image makes it due again."""
        with self._lock:
            now = time.monotonic()
            for study_name, due_time in self._due_times.items():
                if due_time <= now:
                    del self._due_times[study_name]
                    return study_name
            return self._backlog.popitem()[0] if self._backlog else None

    def schedule_retry(self, study_name: str, delay_seconds: float) -> None:
        """Make the study due after `delay_seconds`, unless a new image has scheduled it already.

        Args:
            study_name: The name of the study's directory.
            delay_seconds: The time until the next attempt.
        """
        with self._lock:
            self._due_times.setdefault(study_name, time.monotonic() + delay_seconds)

    def finish_study(self, study_name: str, state: StudyState, reason: str = "") -> None:
        """Record how the analysis of a study ended, unless another image has arrived meanwhile.

        Args:
            study_name: The name of the study's directory.
            state: The study's new state.
            reason: Why it failed or waits, or why none of its images was analysed.
        """
        with self._lock:
            if study_name not in self._due_times:
                self.study_log.set_state(study_name, state, reason)

    def list_files(self, study_name: str) -> list[Path]:
        """Return the files of a study, in the order of their first arrival.

        Args:
            study_name: The name of the study's directory.
        """
        with self._lock:
            paths = (self.directory / study_name).glob("[!.]*.dcm")
            return sorted(paths, key=lambda path: (path.stat().st_mtime_ns, path))

    def remove_expired(self, max_age_seconds: float) -> int:
        """Delete the images of old studies that were analysed without a failure. Returns the number of studies.

        Args:
            max_age_seconds: The time since a study's last image after which it expires.
        """
        removed_count = 0
        cutoff_time = time.time() - max_age_seconds
        for study in self.study_log.list_studies(StudyState.ANALYZED, received_before=cutoff_time):
            with self._lock:
                if study.name in self._due_times or study.name in self._backlog:
                    continue
                if (self.directory / study.name).exists():
                    shutil.rmtree(self.directory / study.name)
                self.study_log.mark_removed(study.name)
                removed_count += 1
        return removed_count


def is_refused_header(path: Path) -> bool:
    """Return whether `path` holds only the header of an object that was refused.

    Args:
        path: A file in a study's directory.
    """
    return path.name.startswith(_REFUSED_PREFIX)
