"""The study index: one short row per study, which is all that a page needs in order to open.

It is also stored in the results directory, so that `review` starts without reading every record.
"""

import json
import os
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntFlag
from pathlib import Path, PurePath
from typing import NamedTuple

from mammoseg.core.filesystem import compute_digest, write_atomically
from mammoseg.outputs.report.messages import get_incomplete_reasons, get_study_warnings
from mammoseg.outputs.report.payload import (
    Json,
    get_source_views,
    is_within_noise,
    select_displayed_fields,
    serialize_reviewed_study,
)
from mammoseg.results.annotations import ReadStore, compute_image_hashes
from mammoseg.results.record import Record, Status
from mammoseg.results.store import RECORDS_DIRECTORY, RecordStore
from mammoseg.results.study_keys import StudyKeyHistory
from mammoseg.studies.attribution import is_unattributed
from mammoseg.studies.repository import StudyRepository
from mammoseg.studies.reviewed import ReviewedStudy, load_reviewed_study
from mammoseg.studies.study import Study

_FILE_NAME = "listing.bin"
_FORMAT_VERSION = 2  # an index in another format is rebuilt
_ROWS_MEMBER = ',"rows":'  # the last member of the index's JSON
_MAX_TEXT_LENGTH = 240
_COMPRESSION_LEVEL = 3


class StudyFlag(IntFlag):
    INCOMPLETE = 1
    WARNED = 2
    WITHIN_NOISE = 4
    ASIDE = 8  # not listed, but another visit of a patient who is
    UNILATERAL = 16


class StudyIndexRow(NamedTuple):
    """listing.js reads these fields in this order. Texts are stored once, and rows hold their index in `texts`."""

    key: str
    name: str
    date: str
    patient_index: int
    image_count: int
    flags: int = 0
    warnings_index: int = 0
    vendor_index: int = 0
    part_index: int = 0  # the part of the report's details that has this study
    values: tuple[object, ...] = ()  # of the tasks' report columns
    incomplete_reasons_index: int = 0
    source_views_index: int = 0  # of the JSON text of `get_source_views`


def dump_inline_json(value: object) -> str:
    """Return JSON for a script element. Every "<" is escaped, so no text in it can close the element.

    Args:
        value: Any value that `json.dumps` accepts.
    """
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


class StudyIndexBuilder:
    """Accumulates the index as text, about 500 bytes per study. Add all studies before the unanalysed files."""

    def __init__(self) -> None:
        self._start_time = time.time()
        self._rows: list[str] = []
        self._group_keys: list[str] = []
        self._keyed_images: list[str] = []  # per study, its key and its image hashes
        self._reviews: Json = {}
        self._text_indexes = {"": 0}
        self._patient_indexes: dict[str, int] = {}
        self._unanalyzed_files: list[str] = []
        self._study_keys_by_record: dict[str, str] = {}  # for unanalysed files only
        self._unattributed_count = 0
        self._former_keys: dict[str, str] | None = None
        self._search_index = bytearray()
        self._compressor = zlib.compressobj(_COMPRESSION_LEVEL)

    def add_study(self, study: Study, review: ReviewedStudy | None, *, part: int = 0) -> None:
        """Add a study's row.

        Args:
            study: The automatic study.
            review: The reviewed study, if a reader has worked on it.
            part: The index of the part of the report's details that has the study.
        """
        fields, warnings = study.to_row(), get_study_warnings(study)
        flags = StudyFlag(0) if study.complete else StudyFlag.INCOMPLETE
        if warnings or any(record.status == Status.ERROR for record in study.all_records):
            flags |= StudyFlag.WARNED
        if any(is_within_noise(fields, task_name) for task_name in study.changes):
            flags |= StudyFlag.WITHIN_NOISE
        if study.is_unilateral:
            flags |= StudyFlag.UNILATERAL
        first_record = study.all_records[0]
        row = StudyIndexRow(
            key=study.key,
            name=study.patient or "/".join(PurePath(first_record.image).parts[-2:]),
            date=study.date,
            patient_index=self._patient_indexes.setdefault(study.patient_key, len(self._patient_indexes)),
            image_count=len(study.records),
            flags=int(flags),
            warnings_index=self._intern_text("; ".join(warnings)),
            vendor_index=self._intern_text(max(record.header.manufacturer for record in study.all_records)),
            part_index=part,
            values=tuple(select_displayed_fields(fields).values()),
            incomplete_reasons_index=self._intern_text("; ".join(get_incomplete_reasons(study))),
            source_views_index=self._intern_text(json.dumps(get_source_views(fields))),
        )
        self._rows.append(dump_inline_json(row))
        self._group_keys.append(first_record.group_key)
        self._keyed_images.append(" ".join([study.key, *compute_image_hashes(study.records)]))
        if review:
            self._reviews[study.key] = serialize_reviewed_study(review)
        for record in study.all_records:
            if record.status != Status.OK:
                self._study_keys_by_record.setdefault(record.name, study.key)
        self._add_search_line(study)

    def add_unanalyzed_file(self, record: Record) -> None:
        """Add the row of a file that failed or was skipped.

        Args:
            record: The file's resolved record.
        """
        header = record.header
        message_index = self._intern_text(record.full_message.removeprefix(f"{record.image}: "))
        study_key = self._study_keys_by_record.get(record.name, "")
        unattributed = is_unattributed(record)
        self._unattributed_count += unattributed
        row = record.image, record.status, message_index, header.patient, header.study_date, study_key, unattributed
        self._unanalyzed_files.append(dump_inline_json(row))

    def update_key_history(self, store: RecordStore) -> None:
        """Record the added studies' keys as the current ones of `store`. Repeated calls do nothing."""
        if self._former_keys is None:
            history = StudyKeyHistory(store.results_directory)
            history.update((key, hashes) for key, *hashes in map(str.split, self._keyed_images))
            self._former_keys = history.resolve_former_keys()

    def iter_json(self) -> Iterator[str]:
        """Yield the index as the page reads it, in chunks."""
        header = {
            "texts": list(self._text_indexes),
            "read": self._reviews,
            "former_keys": self._former_keys or {},
            "unattributed_count": self._unattributed_count,
        }
        yield dump_inline_json(header).removesuffix("}")
        yield ',"others":['
        yield ",".join(self._unanalyzed_files)
        yield f"]{_ROWS_MEMBER}["
        yield ",".join(self._rows)
        yield "]}"

    def get_search_index(self) -> bytes:
        """Return one line of ids and paths per row, deflated. Only a search needs them, so the rows omit them."""
        return bytes(self._search_index) + self._compressor.copy().flush()

    def build(self) -> "StudyIndex":
        """Return the index as `load_study_index` would read it back."""
        return StudyIndex.from_json("".join(self.iter_json()), self._group_keys, self.get_search_index())

    def save(self, store: RecordStore) -> None:
        """Write the index into the records directory of `store`."""
        self.update_key_history(store)
        index_path = store.records_directory / _FILE_NAME
        with write_atomically(index_path) as path, path.open("wb") as file:
            file.write(f"{_compute_store_state(store)}\n{dump_inline_json(self._group_keys)}\n".encode())
            file.writelines(chunk.encode() for chunk in self.iter_json())
            file.write(b"\n" + self.get_search_index())
        # A read that was saved while the tables were being written may be missing from them.
        os.utime(index_path, (self._start_time, self._start_time))

    def _intern_text(self, text: str) -> int:
        if len(text) > _MAX_TEXT_LENGTH:
            text = f"{text[:_MAX_TEXT_LENGTH]}…"
        return self._text_indexes.setdefault(text, len(self._text_indexes))

    def _add_search_line(self, study: Study) -> None:
        tokens = {token for r in study.all_records for token in (r.header.study, r.header.accession, r.image)}
        line = " ".join(" ".join(sorted(tokens)).split())  # a path may contain a line break
        self._search_index += self._compressor.compress(line.encode(errors="replace") + b"\n")


@dataclass(frozen=True)
class StudyIndex:
    rows: list[StudyIndexRow]
    group_keys: dict[str, str]  # `Record.group_key` by study key
    content: Json  # the other members of the page's JSON: see `StudyIndexBuilder.iter_json`
    search_index: bytes
    rows_json: str = ""  # `rows` as JSON, which is slow to generate again for a large cohort

    @classmethod
    def from_json(cls, text: str, group_keys: list[str], search_index: bytes) -> "StudyIndex":
        """Parse an index.

        Args:
            text: The result of `StudyIndexBuilder.iter_json`.
            group_keys: The group key of each row.
            search_index: The result of `StudyIndexBuilder.get_search_index`.
        """
        content = json.loads(text)
        rows = list(map(StudyIndexRow._make, content.pop("rows")))
        group_keys_by_study = {row.key: group_key for row, group_key in zip(rows, group_keys, strict=True)}
        rows_json = text[text.rindex(_ROWS_MEMBER) + len(_ROWS_MEMBER) : -1]
        return cls(rows, group_keys_by_study, content, search_index, rows_json)


def load_study_index(store: RecordStore) -> StudyIndex:
    """Return the stored index if it matches the records, and otherwise build one from them.

    Args:
        store: The records of a results directory.
    """
    try:
        state, group_keys, text, search_index = (store.records_directory / _FILE_NAME).read_bytes().split(b"\n", 3)
        if state.decode() == _compute_store_state(store):
            return StudyIndex.from_json(text.decode(), json.loads(group_keys), search_index)
    except (OSError, ValueError):
        pass
    builder, repository, reads = StudyIndexBuilder(), StudyRepository(store), ReadStore(store.results_directory)
    has_reads = bool(reads)
    for study in repository.iter_studies():
        builder.add_study(study, load_reviewed_study(study, reads) if has_reads else None)
    for record in repository.iter_records():
        if record.status != Status.OK:
            builder.add_unanalyzed_file(record)
    return builder.build()


def initialize_key_history(store: RecordStore) -> None:
    """Record the study keys of a results directory from an earlier release, before a run can change them.

    Args:
        store: The records, opened for writing.
    """
    history = StudyKeyHistory(store.results_directory)
    if not history.exists():
        studies = StudyRepository(store).iter_studies()
        history.update((study.key, compute_image_hashes(study.records)) for study in studies)


def get_publish_time(results_directory: Path) -> float:
    """Return when the writing of the current tables began, in seconds since the epoch, or 0 if there are none.

    Args:
        results_directory: The results directory.
    """
    path = results_directory / RECORDS_DIRECTORY / _FILE_NAME
    return path.stat().st_mtime if path.exists() else 0.0


def _compute_store_state(store: RecordStore) -> str:
    return compute_digest(
        _FORMAT_VERSION, len(store), store.get_next_position(), *StudyIndexRow._fields, *select_displayed_fields({})
    )
