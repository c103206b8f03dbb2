"""A retrieval run: for each id, find its studies, fetch their mammograms, and record the outcome."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pydicom import Dataset

from mammoseg.core.errors import MammosegError
from mammoseg.core.filesystem import compute_digest
from mammoseg.core.output_directory import open_output_directory
from mammoseg.core.progress import track_progress
from mammoseg.core.warning_filter import suppress_library_warnings
from mammoseg.images.io.dicom.elements import get_date, get_text
from mammoseg.retrieval.archive import ArchiveClient, ArchiveConfig, ArchiveError, RequestError
from mammoseg.retrieval.outcomes import (
    JOURNAL_FILENAME,
    OUTCOMES_FILENAME,
    Journal,
    Outcome,
    RetrievalStatus,
    write_outcomes,
)
from mammoseg.retrieval.selection import DateRange, IdList, get_unsafe_id_reason
from mammoseg.retrieval.storage import INCOMPLETE_DIRECTORY, RetrievedFiles
from mammoseg.retrieval.study_contents import is_single_uid, list_study_contents, may_be_mammography_study
from mammoseg.retrieval.study_search import StudySearch
from mammoseg.retrieval.throttle import Throttle

log = logging.getLogger("mammoseg.retrieval")

_TRUNCATED_MESSAGE = "the archive truncated its list of studies, so some may be missing; raise its limit on matches"


@dataclass(frozen=True)
class RetrievalRequest:
    """Which studies to retrieve. With both `ids` and `dates`, a study must match both."""

    ids: IdList | None = None
    dates: DateRange | None = None
    issuer: str = ""  # of the patient ids

    def __post_init__(self) -> None:
        if not self.ids and not self.dates:
            raise MammosegError("give --ids, --dates or both")


@dataclass(frozen=True)
class _WorkItem:
    """One row of `retrieval.csv`."""

    id: str
    retrieve: Callable[[], Outcome]


def retrieve_studies(
    request: RetrievalRequest,
    config: ArchiveConfig,
    output_directory: Path,
    throttle: Throttle,
    *,
    show_progress: bool = False,
) -> list[Outcome]:
    """Fetch mammograms into `images/` of `output_directory`, and write `retrieval.csv`, also if the run is stopped.

    Args:
        request: Which studies to retrieve.
        config: How to reach the archive.
        output_directory: The directory to write to. Files that it holds already are not fetched again.
        throttle: Limits the rate and the hours of requests.
        show_progress: Display a progress bar.

    Raises:
        ArchiveError: If the archive is unreachable, or is not configured for this client.
    """
    owned_names = [OUTCOMES_FILENAME, JOURNAL_FILENAME, INCOMPLETE_DIRECTORY]
    with (
        _create_private_files(),
        suppress_library_warnings(),
        open_output_directory(output_directory, "retrieve", owned_names) as directory,
    ):
        files = RetrievedFiles(output_directory)
        journal = Journal(output_directory / JOURNAL_FILENAME, _compute_request_digest(request, config))
        with closing(ArchiveClient(config, files, throttle)) as client:
            work_items = _Retrieval(request, client, files).list_work_items()
            outcomes: list[Outcome] = []
            stop_reason = "the run was stopped before this id was finished"
            try:
                for item in track_progress(work_items, "Retrieving", len(work_items), show=show_progress):
                    outcomes.append(_resume_or_retrieve(item, journal, files))
            except ArchiveError as error:
                stop_reason = str(error)
                raise
            finally:
                unfinished = [_make_failure(item.id, stop_reason) for item in work_items[len(outcomes) :]]
                write_outcomes(directory, [*outcomes, *unfinished])
        journal.delete()
    return outcomes


def _resume_or_retrieve(item: _WorkItem, journal: Journal, files: RetrievedFiles) -> Outcome:
    outcome = journal.get_outcome(item.id)
    if outcome and all(map(files.has_study, outcome.study_uids)):
        return outcome
    try:
        outcome = item.retrieve()
    except RequestError as error:
        outcome = _make_failure(item.id, str(error))
    if outcome.status == RetrievalStatus.FAILED:
        log.warning("%r failed: %s", outcome.id, outcome.message)
    else:
        journal.append(outcome)
    return outcome


class _Retrieval:
    def __init__(self, request: RetrievalRequest, client: ArchiveClient, files: RetrievedFiles) -> None:
        self._request = request
        self._client = client
        self._files = files
        self._search = StudySearch(client)

    def list_work_items(self) -> list[_WorkItem]:
        """Return an item for each id or, without ids, for each study in the range of dates."""
        if id_list := self._request.ids:
            return [
                _WorkItem(value, partial(self._retrieve_id, id_list.id_type.keyword, value, row_number))
                for row_number, value in id_list.ids_by_row.items()
            ]
        return list(self._iter_study_items(self._request.dates)) if self._request.dates else []

    def _iter_study_items(self, dates: DateRange) -> Iterator[_WorkItem]:
        for matches in self._search.iter_studies_by_period(dates):
            studies_by_uid: dict[str, list[Dataset]] = {}
            for (study_uid, _), study in matches.studies.items():
                if self._is_selected(study) and may_be_mammography_study(study):
                    studies_by_uid.setdefault(study_uid, []).append(study)
            for study_uid, studies in studies_by_uid.items():
                yield _WorkItem(study_uid, partial(self._retrieve_studies, study_uid, studies, []))
            for period in matches.truncated_queries:
                yield _WorkItem(period, partial(_make_failure, period, _TRUNCATED_MESSAGE))

    def _retrieve_id(self, keyword: str, value: str, row_number: int) -> Outcome:
        if reason := get_unsafe_id_reason(value):
            return _make_failure(value, f"row {row_number} was not sent: {reason}")
        matches = self._search.find_studies({keyword: value}, self._request.dates)
        # An archive may ignore a key or letter case, or match a prefix, so each match is checked.
        selected = [study for study in matches.studies.values() if self._is_selected(study)]
        studies = [study for study in selected if get_text(study, keyword) == value]
        errors = [_TRUNCATED_MESSAGE] if matches.truncated_queries else []
        if not studies and not errors:
            message = "the archive matched only other ids; check the spelling" if selected else "no study matches"
            return Outcome(id=value, status=RetrievalStatus.NOT_FOUND, message=message)
        return self._retrieve_studies(value, studies, errors)

    def _is_selected(self, study: Dataset) -> bool:
        if self._request.issuer and get_text(study, "IssuerOfPatientID") != self._request.issuer:
            return False
        if dates := self._request.dates:
            study_date = get_date(study, "StudyDate")
            return study_date is not None and dates.first <= study_date <= dates.last
        return True

    def _retrieve_studies(self, requested_id: str, studies: Sequence[Dataset], errors: list[str]) -> Outcome:
        if len({get_text(study, "PatientID") for study in studies}) > 1:
            return _make_failure(requested_id, "the archive has it for several patients, so nothing was fetched")
        issuers = sorted({get_text(study, "IssuerOfPatientID") for study in studies} - {""})
        if len(issuers) > 1:
            return _make_failure(requested_id, f"it has several issuers ({', '.join(issuers)}); choose with --issuer")
        study_uids = []
        file_count = excluded_count = 0
        for study in studies:
            try:
                study_file_count, study_excluded_count = self._retrieve_study(study)
            except RequestError as error:
                errors = [*errors, f"study {get_text(study, 'StudyInstanceUID')}: {error}"]
                continue
            file_count += study_file_count
            excluded_count += study_excluded_count
            if study_file_count:
                study_uids.append(get_text(study, "StudyInstanceUID"))
        if errors:
            status, message = RetrievalStatus.FAILED, "; ".join(errors)
        elif file_count:
            status, message = RetrievalStatus.FETCHED, ""
        else:
            status, message = RetrievalStatus.NOT_FOUND, "no matching study has a 2D mammogram for presentation"
        return Outcome(
            id=requested_id,
            status=status,
            study_uids=tuple(study_uids),
            file_count=file_count,
            excluded_count=excluded_count,
            message=message,
        )

    def _retrieve_study(self, study: Dataset) -> tuple[int, int]:
        """Return the numbers of stored files and of excluded images. After a failure, the other images are fetched."""
        study_uid = get_text(study, "StudyInstanceUID")
        if not is_single_uid(study_uid):
            raise RequestError("the archive's reply has a blank or invalid StudyInstanceUID")
        contents = list_study_contents(self._client, study)
        instances = contents.series_uids_by_instance
        self._files.expect_study(study_uid, get_text(study, "PatientID"), instances)
        errors = []
        for sop_instance_uid, series_uid in instances.items():
            if not self._files.is_settled(sop_instance_uid):
                try:
                    self._client.fetch_instance(study_uid, series_uid, sop_instance_uid)
                except RequestError as error:
                    errors.append(error)
        if errors:
            raise RequestError(f"{len(errors)} of {len(instances)} files are missing; {errors[0]}")
        self._files.publish_study()
        stored_count = sum(map(self._files.is_stored, instances))
        return stored_count, contents.excluded_count + len(instances) - stored_count


def _make_failure(requested_id: str, message: str) -> Outcome:
    return Outcome(id=requested_id, status=RetrievalStatus.FAILED, message=message)


def _compute_request_digest(request: RetrievalRequest, config: ArchiveConfig) -> str:
    keyword = request.ids.id_type.keyword if request.ids else ""
    dates = (request.dates.first, request.dates.last) if request.dates else ()
    return compute_digest(config.remote, keyword, request.issuer, *dates)


@contextmanager
def _create_private_files() -> Iterator[None]:
    previous_umask = os.umask(0o077)
    try:
        yield
    finally:
        os.umask(previous_umask)
