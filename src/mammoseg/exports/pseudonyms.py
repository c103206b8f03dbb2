"""Pseudonyms and date shifts, derived from a secret key with HMAC-SHA-256."""

import hmac
import json
import os
import secrets
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

from mammoseg.cohorts.exams import Exam
from mammoseg.cohorts.patients import Patient
from mammoseg.core.errors import MammosegError
from mammoseg.core.filesystem import restrict_to_owner
from mammoseg.results.record import Record, Status

MAX_SHIFT_DAYS = 365
AGE_CAP = 90  # years; it denotes 90 or over
_MIN_KEY_BYTES, _MAX_KEY_BYTES = 32, 4095
_PSEUDONYM_HEX_DIGITS = 16  # the probability of a collision among a million patients is 3e-8
_PATIENT_KIND = "woman"  # an input of the HMAC, and the released prefix of a patient's pseudonym


def create_key_file(path: Path) -> bool:
    """Create a random key that only its owner can read, unless the file exists. Returns whether it was created.

    Args:
        path: The key file.
    """
    try:
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            restrict_to_owner(path)
            file.write(secrets.token_hex(32) + "\n")
            file.flush()
            os.fsync(file.fileno())
    except FileExistsError:
        return False
    except OSError as error:
        raise MammosegError(f"{path}: cannot create the key: {error.strerror}; give another path with --key") from None
    return True


def read_key_file(path: Path) -> bytes:
    """Return the key, without the byte-order mark and whitespace that an editor may have added.

    Args:
        path: The key file.
    """
    try:
        with path.open("rb") as file:
            key = file.read(_MAX_KEY_BYTES + 2).removeprefix(b"\xef\xbb\xbf").strip()
    except OSError as error:
        raise MammosegError(f"{path}: cannot read the key: {error.strerror}") from None
    if not _MIN_KEY_BYTES <= len(key) <= _MAX_KEY_BYTES:
        raise MammosegError(f"{path}: not a key, which has {_MIN_KEY_BYTES} to {_MAX_KEY_BYTES} random characters")
    return key


@dataclass(frozen=True)
class PatientPseudonym:
    """One patient's pseudonym, and the offset that is added to all that patient's dates."""

    name: str
    shift: timedelta

    def shift_date(self, original: date) -> str:
        """Return the shifted date as YYYY-MM-DD.

        Args:
            original: The true date.
        """
        return (original + self.shift).isoformat()


class Pseudonymizer:
    """Derives pseudonyms from image headers alone, so any results directory gives the same ones under one key.

    Changing an input of the HMAC breaks the link between a user's earlier and later exports.

    Args:
        key: The secret key.
    """

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._counts_without_id: Counter[str] = Counter()

    @property
    def fingerprint(self) -> str:
        """A short public value by which a recipient can tell whether two exports used one key."""
        return self._compute_hmac("fingerprint")[:8]

    def make_pseudonym(self, kind: str, *parts: str) -> str:
        """Return a pseudonym such as `reader-0a1b2c3d4e5f6789`.

        Args:
            kind: The prefix, which is also an input of the HMAC.
            parts: The identifying values.
        """
        return f"{kind}-{self._compute_hmac(kind, *parts)[:_PSEUDONYM_HEX_DIGITS]}"

    def pseudonymize_patients(self, patients: Sequence[Patient]) -> Iterator[tuple[Patient, PatientPseudonym]]:
        """Yield each patient with a pseudonym. It depends on the earliest exam only, so later exams do not change it.

        Args:
            patients: All the patients that share one id.
        """
        used_parts = set()
        for patient in sorted(patients, key=_get_earliest_exam_sort_key):
            earliest_exam = patient.exams[0]
            parts: tuple[str, ...] = (patient.patient_id, earliest_exam.study.issuer)
            if not patient.has_id or parts in used_parts:
                parts += _get_exam_identity(earliest_exam)
            used_parts.add(parts)
            name = self.make_pseudonym(_PATIENT_KIND, *parts)
            if not patient.has_id:  # without an id, each copy of one image is a patient
                self._counts_without_id[name] += 1
                name = self.make_pseudonym(_PATIENT_KIND, name, str(self._counts_without_id[name]))
            shift_days = 1 + int(self._compute_hmac("shift", name), 16) % MAX_SHIFT_DAYS
            yield patient, PatientPseudonym(name, timedelta(-shift_days))

    def pseudonymize_study(self, patient: PatientPseudonym, exam: Exam) -> str:
        """Return a study's pseudonym.

        Args:
            patient: The pseudonym of the study's patient.
            exam: The study.
        """
        return self.make_pseudonym("study", patient.name, exam.study.study, exam.study.date)

    def pseudonymize_images(self, study_pseudonym: str, records: Sequence[Record]) -> dict[str, str]:
        """Return the pseudonyms of a study's images, by `Record.name`.

        Args:
            study_pseudonym: The result of `pseudonymize_study`.
            records: All the study's records.
        """
        occurrence_counts: Counter[str] = Counter()
        pseudonyms = {}
        for record in sorted(records, key=lambda record: (record.status != Status.OK, record.image)):
            identity = _get_image_identity(record)
            occurrence_counts[identity] += 1
            occurrence = str(occurrence_counts[identity])
            pseudonyms[record.name] = self.make_pseudonym("image", study_pseudonym, identity, occurrence)
        return pseudonyms

    def _compute_hmac(self, *parts: str) -> str:
        return hmac.new(self._key, json.dumps(parts).encode(), "sha256").hexdigest()


def _get_earliest_exam_sort_key(patient: Patient) -> tuple[date, tuple[str, str]]:
    earliest_exam = patient.exams[0]
    return earliest_exam.exam_date or date.max, _get_exam_identity(earliest_exam)


def _get_exam_identity(exam: Exam) -> tuple[str, str]:
    study = exam.study
    return study.study or min(map(_get_image_identity, study.all_records)), study.date


def _get_image_identity(record: Record) -> str:
    return record.header.sop_instance_uid or record.source.content_hash or record.name
