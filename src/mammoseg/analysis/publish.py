"""Opening a results directory, and deriving its tables, its report and its DICOM reports from its records."""

import logging
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mammoseg.core.output_directory import OutputDirectory, open_output_directory, read_owned_names
from mammoseg.inference.probability_cache import CACHE_DIRECTORY
from mammoseg.outputs.report.page import REPORT_FILE_NAME, StudyDetailsWriter, write_report
from mammoseg.outputs.report.study_index import StudyIndexBuilder, initialize_key_history
from mammoseg.outputs.tables import get_table_names, open_image_table, open_study_tables
from mammoseg.results.annotations import READS_DIRECTORY_NAME, ReadStore
from mammoseg.results.corrections import remeasure_corrections
from mammoseg.results.pending import read_pending_inputs
from mammoseg.results.record import Status
from mammoseg.results.store import RECORDS_DIRECTORY, RecordStore, open_store
from mammoseg.studies.repository import StudyRepository
from mammoseg.studies.reviewed import ReviewedStudy, has_reader_activity, load_reviewed_image, load_reviewed_study
from mammoseg.studies.study import Study

log = logging.getLogger("mammoseg.results")


@contextmanager
def open_results_directory(
    path: Path, command: str, extra_names: Collection[str] = ()
) -> Iterator[tuple[OutputDirectory, RecordStore]]:
    """Lock a results directory, and open its store for writing.

    Args:
        path: The directory, which is created if necessary.
        command: The name of the calling command.
        extra_names: Top-level names that the command writes, besides those of every results directory.
    """
    names = [*get_table_names(), REPORT_FILE_NAME, RECORDS_DIRECTORY, CACHE_DIRECTORY, "masks", "pictures"]
    with open_output_directory(path, command, [*names, *extra_names]) as output_directory, open_store(path) as store:
        output_directory.register_names([READS_DIRECTORY_NAME])  # no run writes there, but it is never input
        initialize_key_history(store)
        yield output_directory, store


def publish_outputs(output_directory: OutputDirectory, store: RecordStore, *, report: bool) -> None:
    """Write the tables and the report, and delete the files that no record needs any longer.

    Args:
        output_directory: The locked results directory.
        store: Its store.
        report: Write the report. An existing report is updated regardless.
    """
    output_directory.locked_files.clear()
    repository = StudyRepository(store)
    reads = ReadStore(store.results_directory)
    study_index = StudyIndexBuilder()
    details_writer = None
    if report or (output_directory.path / REPORT_FILE_NAME).exists():
        details_writer = StudyDetailsWriter(store.results_directory)

    has_reads = bool(reads)
    reviewed_groups = set()
    with open_study_tables(output_directory) as write_study_rows:
        for study in repository.iter_studies():
            review = None
            if has_reads and has_reader_activity(study, reads):
                review = _load_current_review(study, reads)
                reviewed_groups.add(study.all_records[0].group_key)
            write_study_rows(study, review)
            study_index.add_study(study, review, part=details_writer.add(study, review) if details_writer else 0)

    with open_image_table(output_directory, repository) as write_image_row:
        for record in repository.iter_records():
            if record.status != Status.OK:
                study_index.add_unanalyzed_file(record)
            is_reviewed = record.status == Status.OK and record.group_key in reviewed_groups
            write_image_row(record, load_reviewed_image(record, reads) if is_reviewed else None)

    if details_writer:
        with output_directory.replace_file(REPORT_FILE_NAME) as temporary_path:
            write_report(temporary_path, store, study_index, details_writer)
    store.set_owned_files(REPORT_FILE_NAME, dict.fromkeys(details_writer.files if details_writer else (), ""))
    write_dicom_reports(store, sorted(reviewed_groups))
    study_index.save(store)
    if output_directory.locked_files:
        return  # an outdated table may still refer to the files of replaced results
    for name in store.delete_unreferenced_files():
        log.warning("%s was edited, so it is kept, although its result is gone.", output_directory.path / name)


def publish_reads(results_directory: Path) -> None:
    """Update the tables, the report and the DICOM reports with the readers' grades and masks.

    Args:
        results_directory: A results directory that no run has locked.
    """
    command = read_owned_names(results_directory).get(RECORDS_DIRECTORY, "analyze")
    with open_results_directory(results_directory, command) as (output_directory, store):
        store.add_pending_records(read_pending_inputs(store.records_directory))
        publish_outputs(output_directory, store, report=False)


def write_dicom_reports(store: RecordStore, group_keys: Iterable[str]) -> list[Path]:
    """Update the structured reports of some groups' studies, and return the paths of all their DICOM objects.

    Args:
        store: A writable store.
        group_keys: Values of `Record.group_key`.
    """
    results_directory = store.results_directory
    repository = StudyRepository(store)
    reads = ReadStore(results_directory)
    paths = []
    for group_key in group_keys:
        report_paths = []
        for study in repository.get_group_studies(group_key):
            image_objects = [record.dicom for record in study.records if record.dicom]
            if not image_objects:
                continue
            from mammoseg.outputs.dicom.structured_report import write_study_reports

            for files in image_objects:
                paths += [results_directory / name for name in (files.segmentation, files.capture) if name]
            report_paths += write_study_reports(results_directory, study, _load_current_review(study, reads))
        # This releases any report whose study no longer exists, as after a patient id was corrected.
        report_names = [path.relative_to(results_directory).as_posix() for path in report_paths]
        store.set_owned_files(group_key, dict.fromkeys(report_names, ""))
        paths += report_paths
    store.commit()
    return paths


def _load_current_review(study: Study, reads: ReadStore) -> ReviewedStudy | None:
    for record in study.records:
        remeasure_corrections(reads, record)
    return load_reviewed_study(study, reads)
