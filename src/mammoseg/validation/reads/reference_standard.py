"""Deriving the reference standard from several readers' reads, so that each case counts once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from mammoseg.validation.reads.headings import is_consensus
from mammoseg.validation.reads.labels import ABSENT, PRESENT, UNSURE, Label
from mammoseg.validation.reads.read import VALID_STATUSES, Read, ReadStatus


class ReaderDisagreement(NamedTuple):
    """Two conflicting reads of one subject, and its consensus if it has one."""

    first: Read
    second: Read
    consensus: Label | None


def exclude_invalid_reads(reads: Sequence[Read]) -> None:
    """Set the status of those `reads` that are unsure, or that repeat or contradict the same reader's."""
    reads_by_reader = defaultdict(list)
    for read in reads:
        if read.subject:
            reads_by_reader[read.subject, read.reader].append(read)
    for first, *repeats in reads_by_reader.values():
        if any(repeat.label != first.label for repeat in repeats):
            for read in (first, *repeats):
                read.status, read.reason = ReadStatus.CONTRADICTED, "another row of the same reader has another label"
            continue
        for read in repeats:
            read.status, read.reason = ReadStatus.REPEATED, f"it repeats row {first.row_number}"
        if first.label == UNSURE:
            first.status = ReadStatus.UNSURE


def select_reference_reads(reads: Sequence[Read]) -> None:
    """Leave only those `reads` `COMPARED` that form the reference standard.

    A consensus replaces the readers' reads, and a read of a whole study replaces the reads of its parts. Where the
    remaining reads of a subject agree, the first with a grade stands for all. Otherwise they share its weight.
    """
    candidates = [read for read in reads if read.subject and read.status == ReadStatus.COMPARED]
    consensus_subjects = {
        read.subject
        for read in reads
        if is_consensus(read.reader) and read.status in (ReadStatus.COMPARED, ReadStatus.UNSURE)
    }
    compared_subjects = {read.subject for read in candidates}
    reads_by_subject = defaultdict(list)
    for read in candidates:
        whole_study = read.subject and read.subject.whole_study
        is_part_of_read_study = read.subject != whole_study and whole_study in compared_subjects
        if is_part_of_read_study or (read.subject in consensus_subjects and not is_consensus(read.reader)):
            read.status = ReadStatus.SUPERSEDED
        else:
            reads_by_subject[read.subject].append(read)
    for subject_reads in reads_by_subject.values():
        if not any(_have_conflicting_labels(*pair) for pair in combinations(subject_reads, 2)):
            first, *others = sorted(subject_reads, key=lambda read: read.label in (PRESENT, ABSENT))
            first.agreeing_readers = tuple(other.reader for other in others)
            for other in others:
                other.status = ReadStatus.AGREED


def pair_readers(reads: Sequence[Read]) -> Iterator[tuple[Read, Read]]:
    """Yield every two valid `reads` of one subject, ordered by reader. A consensus is not a reader."""
    reads_by_subject = defaultdict(list)
    for read in reads:
        if read.status in VALID_STATUSES and not is_consensus(read.reader):
            reads_by_subject[read.subject].append(read)
    for subject_reads in reads_by_subject.values():
        yield from combinations(sorted(subject_reads, key=lambda read: read.reader), 2)


def find_reader_disagreements(reads: Sequence[Read]) -> list[ReaderDisagreement]:
    """List the pairs of `reads` on which two readers differ in presence or in grade."""
    consensus_labels = {read.subject: read.label for read in reads if is_consensus(read.reader)}
    return [
        ReaderDisagreement(first, second, consensus_labels.get(first.subject))
        for first, second in pair_readers(reads)
        if _have_conflicting_labels(first, second)
    ]


def _have_conflicting_labels(first: Read, second: Read) -> bool:
    return bool(first.label and second.label and first.label.conflicts_with(second.label))
