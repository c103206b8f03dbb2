"""Reading the ids, dates and hours, and searching an archive whose replies have a limit."""

from datetime import date, time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from phantoms import make_sequence_item

from mammoseg import MammosegError
from mammoseg.retrieval import throttle
from mammoseg.retrieval.archive import FindReply
from mammoseg.retrieval.selection import DateRange, read_id_list
from mammoseg.retrieval.study_search import StudySearch
from mammoseg.retrieval.throttle import ActiveHours, Throttle


@pytest.mark.parametrize(
    ("text", "options", "keyword"),
    [
        ("MRN\n007\n12\n007\n", (), "PatientID"),
        ("Cohort of 2024;\n\nage;Patient ID\n50;007\n;\n61; 12 \n", (), "PatientID"),
        ("AccessionNumber\n007\n12\n", (), "AccessionNumber"),
        ("mrn,accession\n1,007\n2,12\n", ("Accession",), "AccessionNumber"),
        ("mrn,accession\n007,1\n12,2\n", (None, "mrn"), "PatientID"),
        ("hospital no,mrn\n007,1\n12,2\n", ("Hospital No", "mrn"), "PatientID"),
    ],
)
def test_ids_are_read_as_text(text, options, keyword, tmp_path):
    (tmp_path / "ids.csv").write_text(text)
    id_list = read_id_list(tmp_path / "ids.csv", *options)
    assert (id_list.id_type.keyword, list(id_list.ids_by_row.values())) == (keyword, ["007", "12"])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("mrn,accession\n1,2\n", (), r"several columns hold ids \(mrn, accession\)"),
        ("subject\n1\n", (), "--id-column and --id-type"),
        ("subject\n1\n", ("subject",), "needs --id-type"),
        ("mrn\n", (), "no rows"),
    ],
)
def test_the_id_column_is_never_guessed(text, options, message, tmp_path):
    (tmp_path / "ids.csv").write_text(text)
    with pytest.raises(MammosegError, match=message):
        read_id_list(tmp_path / "ids.csv", *options)


def test_date_ranges():
    expected = DateRange(date(2024, 1, 2), date(2024, 12, 31))
    assert DateRange.parse("20240102-20241231") == DateRange.parse("2024-01-02-2024-12-31") == expected
    for text in ("", "20240101-", "20241231-20240101", "20240230-20240301", "01/02/2024-03/04/2024"):
        with pytest.raises(MammosegError, match="--dates"):
            DateRange.parse(text)


@pytest.mark.parametrize(
    ("text", "expected_hours"), [("22:30-02:00", [0, 1, 23]), ("9-12", [9, 10, 11]), ("0-24", list(range(24)))]
)
def test_active_hours(text, expected_hours):
    assert [hour for hour in range(24) if ActiveHours.parse(text).contains(time(hour))] == expected_hours


def test_the_throttle_keeps_to_the_rate(monkeypatch):
    class Clock:
        now = 100.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    monkeypatch.setattr(throttle, "time", clock := Clock())
    limiter = Throttle(max_bytes_per_second=10**6)
    for _ in range(5):
        limiter.wait_for_request()
        limiter.charge(1_500_000)
    assert clock.now == pytest.approx(108)  # Four requests of 0.5 MB and their 1.5 MB precede the fifth.


class LimitedArchive:
    """Matches ranges by comparing text, and returns at most `limit` studies."""

    def __init__(self, studies, limit, reports_truncation):
        self.studies, self.limit, self.reports_truncation = studies, limit, reports_truncation

    def find(self, level, keys):
        def is_in_range(study, keyword):
            first, _, last = keys[keyword].partition("-")
            return not keys[keyword] or first <= study.get(keyword) <= last

        matches = [
            study for study in self.studies if is_in_range(study, "StudyDate") and is_in_range(study, "StudyTime")
        ]
        return FindReply(matches[: self.limit], self.reports_truncation and len(matches) > self.limit)


@given(
    moments=st.lists(st.tuples(st.integers(1, 4), st.integers(0, 23), st.sampled_from(["00", "3000.5"])), unique=True),
    limit=st.integers(2, 8),
    reports_truncation=st.booleans(),
)
def test_every_study_is_found_whatever_the_limit(moments, limit, reports_truncation):
    studies = [
        make_sequence_item(StudyInstanceUID=f"1.{index}", StudyDate=f"2024010{day}", StudyTime=f"{hour:02}{minutes}")
        for index, (day, hour, minutes) in enumerate(moments)
    ]
    matches = StudySearch(LimitedArchive(studies, limit, reports_truncation)).find_studies({}, None)
    assert {study_uid for study_uid, _ in matches.studies} == {study.StudyInstanceUID for study in studies}
    assert matches.truncated_queries == []
