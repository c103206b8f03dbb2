"""The node's main loop: analyse the studies that are due, write the tables, and delete expired images."""

import logging
import sqlite3
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from mammoseg.analysis.incremental import ResultsWriteError
from mammoseg.analysis.publish import publish_outputs, write_dicom_reports
from mammoseg.core.errors import MammosegError, is_full_disk
from mammoseg.core.output_directory import OutputDirectory
from mammoseg.node.outbox import Outbox
from mammoseg.node.study_analysis import StudyAnalyzer
from mammoseg.node.study_log import StudyState
from mammoseg.results.reason import Reason
from mammoseg.results.record import Record, Status

log = logging.getLogger("mammoseg.node")

_RETRY_DELAY_SECONDS = 30  # multiplied by the number of failures
_MAX_RETRIES = 3
_DISK_RETRY_DELAY_SECONDS = 10
_EXPIRY_INTERVAL_SECONDS = 2
_MIN_TABLE_INTERVAL_SECONDS = 1
_MAX_TABLE_TIME_FRACTION = 0.1
_SECONDS_PER_DAY = 86400


class Processor:
    """Runs in the main thread, which alone uses the record store.

    Args:
        analyzer: Analyses the studies.
        output_directory: The locked output directory.
        outbox: Queues the results, or None if there is no destination.
        retention_days: How long the images of an analysed study are retained, or None for ever.
    """

    def __init__(
        self,
        analyzer: StudyAnalyzer,
        output_directory: OutputDirectory,
        outbox: Outbox | None,
        retention_days: float | None,
    ) -> None:
        self._analyzer = analyzer
        self._images = analyzer.images
        self._store = analyzer.store
        self._output_directory = output_directory
        self._outbox = outbox
        self._retention_days = retention_days
        self._failure_counts: Counter[str] = Counter()
        self._tables_are_outdated = False
        # By `time.monotonic`.
        self._next_analysis_time = 0.0
        self._next_tables_time = 0.0
        self._next_expiry_time = 0.0

    def run_step(self) -> bool:
        """Do whatever is due. Returns whether a study was."""
        study_name = self._images.pop_due_study() if time.monotonic() >= self._next_analysis_time else None
        if study_name:
            self._process_study(study_name)
        if time.monotonic() >= self._next_tables_time:
            self.write_tables()
        if self._retention_days is not None and time.monotonic() >= self._next_expiry_time:
            self._remove_expired_images(self._retention_days)
        return study_name is not None

    def write_tables(self) -> None:
        """Write the tables and the report page, if a study has been processed since they were last written."""
        if not self._tables_are_outdated:
            return
        start_time = time.monotonic()
        min_interval: float = _MIN_TABLE_INTERVAL_SECONDS
        try:
            publish_outputs(self._output_directory, self._store, report=self._analyzer.settings.write_previews)
            self._tables_are_outdated = False
        except Exception as error:  # Receiving and sending must continue without the tables.
            self._store.rollback()
            log.error("the tables cannot be written: %s", _describe_error(error))
            min_interval = _DISK_RETRY_DELAY_SECONDS
        duration = time.monotonic() - start_time
        self._next_tables_time = time.monotonic() + max(min_interval, duration / _MAX_TABLE_TIME_FRACTION)

    def _process_study(self, study_name: str) -> None:
        self._tables_are_outdated = True
        try:
            update = self._analyzer.update_study(study_name)
            for group_key in update.group_keys:
                if self._outbox:
                    self._outbox.synchronize_group(group_key)
                else:
                    write_dicom_reports(self._store, [group_key])
            self._log_counts(study_name, update.records, logging.INFO if update.was_analyzed else logging.DEBUG)
            failed_records = [record for record in update.records if record.failure]
            if not failed_records:
                self._images.finish_study(study_name, StudyState.ANALYZED, _explain_no_results(update.records))
                self._failure_counts.pop(study_name, None)
                return
            reason = "; ".join(record.failure for record in failed_records)
            is_disk_fault = any(record.failure_reason == Reason.WRITE_FAILED for record in failed_records)
            affects_all_studies = is_disk_fault
        except Exception as error:  # The node must survive any one study.
            self._store.rollback()
            reason = _describe_error(error)
            is_disk_fault = isinstance(error, OSError | sqlite3.Error | ResultsWriteError)
            affects_all_studies = is_full_disk(error)
        if affects_all_studies:
            self._next_analysis_time = time.monotonic() + _DISK_RETRY_DELAY_SECONDS
        self._handle_failure(study_name, reason, is_disk_fault=is_disk_fault)

    def _handle_failure(self, study_name: str, reason: str, *, is_disk_fault: bool) -> None:
        """A disk fault is retried for as long as it lasts. Any other failure is retried `_MAX_RETRIES` times."""
        label = self._format_label(study_name)
        with suppress(sqlite3.Error):
            self._images.finish_study(study_name, StudyState.WAITING if is_disk_fault else StudyState.FAILED, reason)
        if is_disk_fault:
            delay = _DISK_RETRY_DELAY_SECONDS
        else:
            self._failure_counts[study_name] += 1
            if self._failure_counts[study_name] > _MAX_RETRIES:
                log.error("%s failed: %s; it is tried again after a restart or a new image", label, reason)
                del self._failure_counts[study_name]
                return
            delay = _RETRY_DELAY_SECONDS * self._failure_counts[study_name]
        log.error("%s failed: %s; trying again in %d s", label, reason, delay)
        self._images.schedule_retry(study_name, delay)

    def _log_counts(self, study_name: str, records: Sequence[Record], level: int) -> None:
        counts = Counter(record.status for record in records)
        log.log(
            level,
            "%s: %d analysed, %d skipped, %d failed",
            *(self._format_label(study_name), counts[Status.OK], counts[Status.SKIPPED], counts[Status.ERROR]),
        )

    def _format_label(self, study_name: str) -> str:
        accession = ""
        with suppress(sqlite3.Error):
            accession = self._images.study_log.get_accession(study_name)
        return f"study {study_name} (accession {accession or 'unknown'})"

    def _remove_expired_images(self, retention_days: float) -> None:
        self._next_expiry_time = time.monotonic() + _EXPIRY_INTERVAL_SECONDS
        try:
            if study_count := self._images.remove_expired(retention_days * _SECONDS_PER_DAY):
                log.info("removed the received images of %d studies", study_count)
        except (OSError, sqlite3.Error) as error:
            log.error("expired images cannot be removed: %s", _describe_error(error))


def _explain_no_results(records: Sequence[Record]) -> str:
    """Return why every image of a study was skipped, or an empty string if one was analysed."""
    if any(record.status == Status.OK for record in records):
        return ""
    return "; ".join(sorted({record.message for record in records if record.reason != Reason.REJECTION_NOTE}))


def _describe_error(error: Exception) -> str:
    """Only messages of the system and of mammoseg are displayed, because a library's could quote a header."""
    if is_full_disk(error):
        return "the disk is full"
    if isinstance(error, MammosegError | sqlite3.Error):
        return str(error)
    return getattr(error, "strerror", None) or type(error).__name__
