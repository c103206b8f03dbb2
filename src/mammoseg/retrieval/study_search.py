"""Finding all the studies that match, although archives limit the length of a reply.

Some archives end a truncated reply with an error status, and some with success. Their limit is constant, so a reply is
complete if it is shorter than another reply. Any other reply is checked by splitting the query into ranges of dates,
and then of times.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from itertools import pairwise

from pydicom import Dataset

from mammoseg.images.io.dicom.elements import get_date, get_text
from mammoseg.retrieval.archive import ArchiveClient
from mammoseg.retrieval.selection import DateRange

STUDY_KEYWORDS = (
    "StudyInstanceUID",
    "PatientID",
    "IssuerOfPatientID",
    "AccessionNumber",
    "StudyDate",
    "StudyTime",
    "StudyDescription",
    "ModalitiesInStudy",
    "NumberOfStudyRelatedSeries",
)
_ALL_DATES = range(date(1800, 1, 1).toordinal(), date(2999, 12, 31).toordinal() + 1)
_ALL_TIMES = range(86400)  # seconds since midnight
_FIRST_PERIOD_DAYS = 4
_MAX_PERIOD_DAYS = 366
_TARGET_PERIOD_STUDY_COUNT = 1000


@dataclass(frozen=True)
class StudyMatches:
    """The result of `StudySearch.find_studies`."""

    studies: dict[tuple[str, str], Dataset]  # by Study Instance UID and Patient ID
    truncated_queries: list[str]  # the dates, or a blank for all dates, on which studies may be missing


class StudySearch:
    """Study-level queries to one archive. It learns the archive's limit from the replies.

    Args:
        client: The connection to the archive.
    """

    def __init__(self, client: ArchiveClient) -> None:
        self._client = client
        self._max_match_count = 0
        self._has_silent_limit = False

    def find_studies(self, keys: Mapping[str, str], dates: DateRange | None) -> StudyMatches:
        """Return the studies that match.

        Args:
            keys: Matching keys by attribute keyword.
            dates: The range of study dates, or None for any.
        """
        days = range(dates.first.toordinal(), dates.last.toordinal() + 1) if dates else _ALL_DATES
        return self._find_in_ranges(keys, days, _ALL_TIMES)

    def iter_studies_by_period(self, dates: DateRange) -> Iterator[StudyMatches]:
        """Yield all studies of any modality in `dates`, one period at a time, so that few are in memory.

        Modalities in Study is no matching key here, because Orthanc applies it after its limit and reports success.

        Args:
            dates: The range of study dates.
        """
        start, stop = dates.first.toordinal(), dates.last.toordinal() + 1
        day_count = _FIRST_PERIOD_DAYS
        while start < stop:
            matches = self._find_in_ranges({}, range(start, min(start + day_count, stop)), _ALL_TIMES)
            yield matches
            start += day_count
            if len(matches.studies) < _TARGET_PERIOD_STUDY_COUNT:
                day_count = min(2 * day_count, _MAX_PERIOD_DAYS)
            else:
                day_count = max(day_count // 2, 1)

    def _find_in_ranges(self, keys: Mapping[str, str], days: range, seconds: range) -> StudyMatches:
        range_keys = {"StudyDate": _format_date_range(days), "StudyTime": _format_time_range(seconds)}
        reply = self._client.find("STUDY", dict.fromkeys(STUDY_KEYWORDS, "") | dict(keys) | range_keys)
        studies = {
            (get_text(match, "StudyInstanceUID"), get_text(match, "PatientID")): match for match in reply.matches
        }
        match_count = len(reply.matches)
        self._max_match_count = max(self._max_match_count, match_count)
        may_be_at_limit = match_count == self._max_match_count and match_count > 1
        if not reply.is_truncated and not may_be_at_limit:
            return StudyMatches(studies, [])

        if len(days) > 1:
            parts = [self._find_in_ranges(keys, part, seconds) for part in _split_range(days, reply.matches, _get_day)]
        else:
            parts = [
                self._find_in_ranges(keys, days, part) for part in _split_range(seconds, reply.matches, _get_second)
            ]
        part_studies = {key: study for part in parts for key, study in part.studies.items()}
        truncated_queries = [query for part in parts for query in part.truncated_queries]

        if not reply.is_truncated and part_studies.keys() - studies.keys():
            self._has_silent_limit = True
        is_at_limit = reply.is_truncated or (self._has_silent_limit and match_count == self._max_match_count)
        # The parts cannot find a study without a date or time, nor separate studies that have the same.
        if is_at_limit and studies.keys() - part_studies.keys():
            truncated_queries.append(range_keys["StudyDate"])
        return StudyMatches(studies | part_studies, list(dict.fromkeys(truncated_queries)))


def _split_range(full_range: range, matches: list[Dataset], get_value: Callable[[Dataset], int | None]) -> list[range]:
    """Return smaller ranges that cover `full_range` and separate the `matches`, or none if that is impossible."""
    values = sorted({value for value in map(get_value, matches) if value is not None and value in full_range})
    if not values or len(full_range) == 1:
        return []
    cuts = [values[len(values) // 2]] if len(values) > 1 else [values[0], values[0] + 1]
    bounds = [full_range.start, *cuts, full_range.stop]
    return [range(start, stop) for start, stop in pairwise(bounds) if start < stop]


def _get_day(match: Dataset) -> int | None:
    study_date = get_date(match, "StudyDate")
    return study_date.toordinal() if study_date else None


def _get_second(match: Dataset) -> int | None:
    digits = get_text(match, "StudyTime").replace(":", "").partition(".")[0]
    if not digits.isdecimal():
        return None
    digits = digits.ljust(6, "0")
    return 3600 * int(digits[:2]) + 60 * int(digits[2:4]) + int(digits[4:6])


def _format_date_range(days: range) -> str:
    if days == _ALL_DATES:
        return ""
    first, last = (date.fromordinal(day).isoformat().replace("-", "") for day in (days[0], days[-1]))
    return f"{first}-{last}"


def _format_time_range(seconds: range) -> str:
    """Each range starts where the previous one ends, because archives that compare text sort 0800 before 080000."""
    if seconds == _ALL_TIMES:
        return ""

    def format_end_of_second(second: int) -> str:
        return f"{second // 3600:02}{second // 60 % 60:02}{second % 60:02}.999999"

    start = format_end_of_second(seconds.start - 1) if seconds.start else ""
    return f"{start}-{format_end_of_second(seconds[-1])}"
