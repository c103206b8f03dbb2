"""Bringing the records of one received study up to date."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mammoseg.analysis.incremental import IncrementalAnalysis, JobExecutor
from mammoseg.analysis.inputs import Inputs
from mammoseg.analysis.job import Job
from mammoseg.analysis.settings import AnalysisSettings
from mammoseg.node.storage import ReceivedImages, is_refused_header
from mammoseg.outputs.masks import is_nonempty_file
from mammoseg.results.reason import Reason
from mammoseg.results.record import Record, Status
from mammoseg.results.store import RecordStore

_REFUSED_MESSAGE = "the node refused this object, because it is over the limit of --max-object-mb"


@dataclass(frozen=True)
class StudyUpdate:
    """The result of `StudyAnalyzer.update_study`."""

    records: Sequence[Record]  # one for each file
    group_keys: Sequence[str]  # of the groups whose studies may have changed
    was_analyzed: bool  # False if every file had its results already


@dataclass(frozen=True)
class StudyAnalyzer:
    """Analyses received studies into `store`."""

    settings: AnalysisSettings
    store: RecordStore
    images: ReceivedImages
    executor: JobExecutor

    def update_study(self, study_name: str) -> StudyUpdate:
        """Analyse the study if a file has no results, or if the study is marked as outdated.

        Otherwise its results stand, also after an upgrade, so that the archive is not sent every study again.

        Args:
            study_name: The name of the study's directory.
        """
        paths = self.images.list_files(study_name)
        group_keys = self._delete_obsolete_refusals(study_name)
        has_results = all(self._has_results(record) for record in map(self._find_record, paths))
        needs_analysis = not has_results or self.images.study_log.is_outdated(study_name)
        if needs_analysis:
            analysis = IncrementalAnalysis(self.store, self.settings)
            analysis.process_inputs(Inputs([], dict.fromkeys(map(str, paths))), self._run_jobs)
            group_keys.update(analysis.get_changed_groups())

        arrival_times = self.images.study_log.get_arrival_times(study_name)
        records = []
        for path in paths:
            record = self._find_record(path)
            if record is None:
                continue
            # Of the copies of an instance, the last one received counts, even if the same file has arrived before.
            arrival_time = arrival_times.get(path.name, record.source.modified_time)
            if arrival_time != record.source.modified_time:
                record = self.store.save_record(record.with_source(modified_time=arrival_time))
            records.append(record)
            group_keys.add(record.group_key)
            if sop_instance_uid := record.header.sop_instance_uid:
                group_keys.update(self.store.find_groups_by_instance_uid(sop_instance_uid, exclude_group=""))
        self.store.commit()
        return StudyUpdate(records, sorted(group_keys - {""}), was_analyzed=needs_analysis)

    def _find_record(self, path: Path) -> Record | None:
        """Return the record of `path`, and correct its path if the results directory has been moved."""
        if record := self.store.get_by_path(str(path)):
            return record
        for record in self.store.find_by_content_hash(path.stem):  # A received file is named by its content hash.
            if record.path.name == path.name:
                return self.store.save_record(record.with_path(path))
        return None

    def _has_results(self, record: Record | None) -> bool:
        if record is None or record.failure:
            return False
        if record.dicom is None:
            return record.status == Status.SKIPPED
        paths = filter(None, (record.dicom.segmentation, record.dicom.capture))
        return all(is_nonempty_file(self.store.results_directory / path) for path in paths)

    def _delete_obsolete_refusals(self, study_name: str) -> set[str]:
        """Delete the records of refused objects that have since been received. Returns their group keys."""
        directory = str(self.images.directory / study_name)
        group_keys = set()
        for record in list(self.store.iter_under_path(directory, stop=self.store.get_next_position())):
            if is_refused_header(record.path) and not record.path.exists():
                group_keys.add(record.group_key)
                self.store.delete_record(record)
        return group_keys

    def _run_jobs(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, Record]]:
        for job, record in self.executor(jobs):
            if is_refused_header(job.path) and record.reason == Reason.UNREADABLE:
                record = record.model_copy(update={"message": f"{record.image}: {_REFUSED_MESSAGE}"})
            yield job, record
