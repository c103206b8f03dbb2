"""Incremental analysis: run the jobs that a store lacks, and merge their records without losing a valid result."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mammoseg.analysis.fingerprint import is_source_unavailable, match_stored_record
from mammoseg.analysis.inputs import Inputs, ManifestRow
from mammoseg.analysis.job import Job
from mammoseg.analysis.planning import is_up_to_date, merge_user_overrides
from mammoseg.analysis.rehashing import rehash_birth_dates
from mammoseg.analysis.replacement import is_different_instance, is_obsolete_when_unavailable, is_reclassified
from mammoseg.analysis.settings import AnalysisSettings
from mammoseg.core.errors import MammosegError
from mammoseg.core.progress import track_progress
from mammoseg.images.io.source import get_non_image_reason
from mammoseg.inference.model_card import read_card
from mammoseg.outputs.masks import find_edited_masks
from mammoseg.results.birth_date_hash import load_hash_key
from mammoseg.results.pending import clear_pending_inputs, read_pending_inputs, write_pending_inputs
from mammoseg.results.reason import Reason
from mammoseg.results.record import (
    UNKNOWN_SIGNATURE,
    Presence,
    Record,
    Source,
    Status,
    UserOverrides,
    escape_surrogates,
)
from mammoseg.results.store import RecordStore
from mammoseg.studies.attribution import find_anonymous_fragments
from mammoseg.studies.repository import StudyRepository

JobExecutor = Callable[[Iterable[Job]], Iterator[tuple[Job, Record]]]

_MAX_CONSECUTIVE_WRITE_FAILURES = 20  # after that, the rest of a cohort would be analysed for nothing
_PRUNE_BATCH_SIZE = 1000


class ResultsWriteError(MammosegError):
    """A run stopped because the results of many consecutive images could not be written."""


@dataclass
class RunCounts:
    """What a run reports to the user when it ends."""

    unavailable_inputs: int = 0
    non_dicom_images: int = 0  # if DICOM output was requested
    edited_masks: int = 0
    pruned_records: int = 0
    pruned_results: int = 0


class IncrementalAnalysis:
    """One run's changes to a store. The records of its inputs get the positions from `start_position` on.

    Args:
        store: A writable store.
        settings: The run's settings.
    """

    def __init__(self, store: RecordStore, settings: AnalysisSettings) -> None:
        self.store = store
        self.settings = settings
        self.start_position = store.get_next_position()
        self.counts = RunCounts()
        self._affected_groups: set[str] = set()  # groups that changed without gaining a record of this run
        self._initial_attributions = StudyRepository(store).get_attributed_groups()
        self._hash_key = load_hash_key(store.records_directory)
        for model in settings.models.values():
            store.save_model_card(model.id, read_card(model.directory), model.directory)

    def process_inputs(self, inputs: Inputs, execute_jobs: JobExecutor, *, progress: bool = False) -> None:
        """Bring the inputs' records up to date. Each new record is committed as soon as its job ends.

        Args:
            inputs: The run's inputs.
            execute_jobs: Runs jobs, and yields each with its record.
            progress: Show a progress bar.

        Raises:
            ResultsWriteError: If results repeatedly cannot be written.
        """
        self._register_pending_inputs(inputs)
        write_failure_count = 0
        for job, record in execute_jobs(self._iter_jobs(inputs, progress)):
            self._merge_record(record, job.position)
            self.store.commit()
            write_failure_count = write_failure_count + 1 if record.reason == Reason.WRITE_FAILED else 0
            if write_failure_count == _MAX_CONSECUTIVE_WRITE_FAILURES:
                raise ResultsWriteError(
                    f"{record.failure}\nThe run has stopped, since this happened to {write_failure_count} images in a "
                    f"row. Finished images are kept; free space in {self.store.results_directory}, and run the same "
                    "command again."
                )
        self._delete_replaced_records()
        self._delete_obsolete_errors()
        self._mark_unavailable_under(inputs.requested_paths)
        rehash_birth_dates(self.store, self._hash_key, start=self.start_position)
        self.store.commit()
        clear_pending_inputs(self.store.records_directory)

    def prune_records(self) -> None:
        """Delete every record that is not of this run's inputs."""
        while records := self.store.get_first_records(_PRUNE_BATCH_SIZE, stop=self.start_position):
            for record in records:
                self._delete_record(record)
                self.counts.pruned_records += 1
                if record.status == Status.OK:
                    self.counts.pruned_results += 1
        self.store.commit()

    def get_changed_groups(self) -> list[str]:
        """Return the keys of the groups whose studies this run may have changed."""
        attributions = StudyRepository(self.store).get_attributed_groups()
        reattributed_groups = {group for _, group in attributions.items() ^ self._initial_attributions.items()}
        groups = {*self.store.get_group_keys(start=self.start_position), *self._affected_groups, *reattributed_groups}
        return sorted(groups - {""})

    # Before analysis.

    def _register_pending_inputs(self, inputs: Inputs) -> None:
        """Store error records for what an interrupted run left undone, and then list this run's inputs."""
        records_directory = self.store.records_directory
        interrupted_inputs = read_pending_inputs(records_directory)
        for record in self.store.add_pending_records(interrupted_inputs, exclude_paths=inputs.files):
            self._affected_groups.add(record.group_key)
        self.store.commit()
        self.start_position = max(self.start_position, self.store.get_next_position())
        write_pending_inputs(records_directory, ((name, row.header if row else {}) for name, row in inputs))

    def _iter_jobs(self, inputs: Inputs, progress: bool) -> Iterator[Job]:
        tracked_inputs = track_progress(inputs, "Analysing", len(inputs), show=progress)
        for position, (name, row) in enumerate(tracked_inputs, self.start_position):
            if job := self._plan_job(Path(name), row, position, inputs):
                yield job

    def _plan_job(self, path: Path, row: ManifestRow | None, position: int, inputs: Inputs) -> Job | None:
        """Return the job for an input, or update the store and return None if no analysis is needed."""
        image = escape_surrogates(str(path))
        stored = self.store.get_by_path(image)
        archive_error = inputs.archive_errors.get(str(path))
        is_expected_image = row or archive_error or (stored and stored.source.content_hash)
        if not is_expected_image and (message := get_non_image_reason(path)):
            record = Record(
                image="", status=Status.SKIPPED, reason=Reason.NOT_AN_IMAGE, message=message, is_breast_view=False
            )
            self._merge_record(record.with_path(path), position)
            return None

        try:
            manifest_patient = row.header.get("patient", "") if row else ""
            source, matched = match_stored_record(self.store, path, stored, manifest_patient, inputs.files)
        except (OSError, MammosegError):
            if stored and _was_seen(stored) and is_source_unavailable(stored):
                self._mark_unavailable(stored, position)
                return None
            if not stored and not path.exists() and any(self.store.iter_under_path(image, stop=self.start_position)):
                return None  # an unavailable directory or archive, whose records are marked at the end of the run
            source, matched = Source(stat_signature=UNKNOWN_SIGNATURE if path.exists() else ""), None

        previous_record = None
        if matched:
            previous_record = self._move_record(matched, source, path, stored, position)
            source = previous_record.source
        elif stored and not stored.source.content_hash:
            previous_record = stored  # it may be of this image; the worker compares them
        stored_overrides = previous_record.user_overrides if previous_record else UserOverrides()
        job = Job.model_construct(
            path=path,
            position=position,
            source=source,
            user_overrides=merge_user_overrides(stored_overrides, row, self.settings),
            previous_record=previous_record,
            settings=self.settings,
            birth_date_hash_key=self._hash_key,
        )
        if matched and previous_record and is_up_to_date(previous_record, job):
            self._finish_record(previous_record)
            return None
        if archive_error:
            self._merge_record(job.make_empty_record(Status.ERROR, archive_error, Reason.UNREADABLE), position)
            return None
        return job

    def _move_record(self, record: Record, source: Source, path: Path, stored: Record | None, position: int) -> Record:
        """Store that the image of `record` is now at `path`, where `stored` was before."""
        if stored and stored.name != record.name:
            self.store.save_record(stored.with_source(presence=Presence.REPLACED))
        moved = record.model_copy(update={"source": source}).with_path(path)
        if moved == record:
            self.store.set_position(record, position)
            return record
        return self.store.save_record(moved, position)

    # After analysis.

    def _merge_record(self, new: Record, position: int) -> None:
        """Store a new record, unless that would lose a valid result."""
        stored = self.store.get_by_path(new.image)
        if stored and stored.status == Status.OK:
            is_new_version = new.status == Status.OK and not stored.is_same_image(new)
            if is_new_version or is_different_instance(stored, new):
                # The old content may yet appear under another name, so it is not deleted until the run ends.
                self.store.save_record(stored.with_source(presence=Presence.REPLACED))
                stored = None
            elif new.status != Status.OK and not is_reclassified(stored, new):
                read_error = new.message if new.status == Status.ERROR else f"{new.image}: {new.message}"
                retained = stored.with_source(presence=Presence.UNREADABLE, read_error=read_error)
                self.store.save_record(retained.model_copy(update={"reason": new.reason}), position)
                return
        if stored:
            new = new.model_copy(update={"name": stored.name})
            self._affected_groups.add(stored.group_key)
        self._add_related_groups(new)
        new = self.store.save_record(new, position)
        self._affected_groups.update(fragment.group_key for fragment in find_anonymous_fragments(self.store, [new]))
        self._finish_record(new)

    def _finish_record(self, record: Record) -> None:
        """Update the counts, and the state of the files that the stored record of an input depends on."""
        if self.settings.dicom and record.status == Status.OK and not record.header.pixel_digest:
            self.counts.non_dicom_images += 1
        edited_masks = tuple(find_edited_masks(self.settings.output_directory, record))
        self.counts.edited_masks += len(edited_masks)
        if edited_masks != record.edited_masks:
            self.store.save_record(record.model_copy(update={"edited_masks": edited_masks}))

    def _delete_replaced_records(self) -> None:
        """Delete the records whose path has a newer version of the same image, or that had no result to retain."""
        for record in self.store.find_replaced():
            current = self.store.get_by_path(record.image)
            has_successor = current and current.status == Status.OK and not is_different_instance(record, current)
            if has_successor or not (record.status == Status.OK or record.rejected_instance_uids):
                self._delete_record(record)

    def _delete_obsolete_errors(self) -> None:
        """Delete earlier runs' errors for paths that were mistyped, or whose image was analysed at another path."""
        for record in self.store.find_unfingerprinted_errors(stop=self.start_position):
            if not is_source_unavailable(record):
                continue
            uid = record.header.sop_instance_uid
            if is_obsolete_when_unavailable(record) or (uid and self.store.find_by_instance_uid(uid)):
                self._delete_record(record)

    def _mark_unavailable_under(self, requested_paths: Iterable[Path]) -> None:
        """Check the earlier records under the requested paths, and those that this run's records duplicate."""
        for path in requested_paths:
            for record in self.store.iter_under_path(escape_surrogates(str(path)), stop=self.start_position):
                if record.source.presence != Presence.REPLACED and is_source_unavailable(record):
                    if is_obsolete_when_unavailable(record):
                        self._delete_record(record)
                    else:
                        self._mark_unavailable(record)
        for record in self.store.find_earlier_copies(start=self.start_position):
            if record.source.presence == Presence.PRESENT and is_source_unavailable(record):
                self._mark_unavailable(record)

    def _mark_unavailable(self, record: Record, position: int | None = None) -> None:
        self.counts.unavailable_inputs += 1
        self._add_related_groups(record)
        self.store.save_record(record.with_source(presence=Presence.UNAVAILABLE, read_error=""), position)

    def _delete_record(self, record: Record) -> None:
        self._affected_groups.add(record.group_key)
        self._add_related_groups(record)
        self.store.delete_record(record)

    def _add_related_groups(self, record: Record) -> None:
        """A record can duplicate, correct or reject an instance in another patient's study."""
        for uid in filter(None, (record.header.sop_instance_uid, *record.rejected_instance_uids)):
            self._affected_groups.update(self.store.find_groups_by_instance_uid(uid, exclude_group=record.group_key))


def _was_seen(record: Record) -> bool:
    """Return whether the record was made from a file that existed."""
    return record.status == Status.OK or bool(record.source.stat_signature)
