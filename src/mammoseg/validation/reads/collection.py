"""Collecting one task's reads from a sheet or from `review`. `validate` and `adapt` both start here."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from mammoseg.cohorts.sites import ResultSet
from mammoseg.core.errors import MammosegError, format_error_list
from mammoseg.inference.model_card import ModelCard
from mammoseg.tables.id_columns import check_id_column
from mammoseg.tables.reader import get_column_key
from mammoseg.tasks.registry import AnyTask, get_task
from mammoseg.validation.reads.column_selection import rank_tasks
from mammoseg.validation.reads.labels import ABSENT, PRESENT, UNSURE, Label
from mammoseg.validation.reads.matching import MatchFailure, match_rows
from mammoseg.validation.reads.predictions import add_predictions
from mammoseg.validation.reads.read import Read, ReadStatus, Subject
from mammoseg.validation.reads.reference_standard import exclude_invalid_reads, select_reference_reads
from mammoseg.validation.reads.sample_weights import apply_sample_weights
from mammoseg.validation.reads.spreadsheet import ID_COLUMNS, read_sheet

MAX_READERS = 50  # Every two readers are compared.


@dataclass
class ReadCollection:
    """All the reads of one task, each with its status.

    Attributes:
        source: Whether they are from a sheet, from grades in `review`, or from corrected masks in `review`.
        source_name: The same for reports.
        notes: How the reads were interpreted and counted.
        warnings: What may make the metrics misleading.
        cards: The cards of the models whose predictions are compared.
    """

    task: AnyTask
    reads: list[Read]
    source: Literal["sheet", "grades", "masks"]
    source_name: str
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    cards: list[ModelCard] = field(default_factory=list)

    @property
    def reference_reads(self) -> list[Read]:
        """The reads that the model is compared with."""
        return [read for read in self.reads if read.status == ReadStatus.COMPARED]


def collect_reads(
    result_set: ResultSet,
    sheet_path: Path | None,
    *,
    task_name: str | None = None,
    columns: Sequence[str] = (),
    id_column: str | None = None,
    reader: str | None = None,
) -> ReadCollection:
    """Collect reads, match them to the results, and derive the reference standard.

    Args:
        result_set: The results.
        sheet_path: A reader's sheet. By default the reads are those made in `review`.
        task_name: The task that was read. By default it is the first of `rank_tasks` that has reads.
        columns: The headings of the sheet's columns of reads, if they are not standard.
        id_column: The heading of the sheet's column of patient ids.
        reader: Use only this reader's reads.
    """
    analysed_tasks = {name for name, _ in result_set.store.get_model_ids()}
    requested_tasks = [get_task(task_name)] if task_name else rank_tasks()
    if not (tasks := [task for task in requested_tasks if task.name in analysed_tasks]):
        names = " or ".join(task.name for task in requested_tasks)
        raise MammosegError(f"{_format_directories(result_set)}: has no results for {names}")
    if sheet_path:
        collection = _collect_sheet_reads(result_set, sheet_path, tasks, columns, id_column)
    elif columns or id_column:
        raise MammosegError("--columns and --id-column name the columns of a sheet; give the sheet with --reads")
    else:
        collection = _collect_review_reads(result_set, tasks)

    collection.notes += result_set.notes
    collection.warnings += result_set.repository.get_mixed_settings()
    _select_reader(collection, reader)
    exclude_invalid_reads(collection.reads)
    cards = add_predictions(collection.reads, collection.task, result_set)
    select_reference_reads(collection.reads)
    if not collection.reference_reads:
        reasons = Counter(read.reason or read.status for read in collection.reads)
        lines = [f"{count}: {reason}" for reason, count in reasons.most_common()]
        raise MammosegError(format_error_list(f"no read in {collection.source_name} can be compared", lines))
    model_ids = {model_id for read in collection.reference_reads for model_id in read.details.model_ids}
    collection.cards = [cards[model_id] for model_id in sorted(model_ids & cards.keys())]
    if collection.source != "masks" and not any(read.sampling_weight for read in collection.reads):
        weighting = apply_sample_weights(
            collection.reads, result_set.reads.list_samples(), is_from_sheet=collection.source == "sheet"
        )
        collection.notes += weighting.notes
        collection.warnings += weighting.warnings
    return collection


def _format_directories(result_set: ResultSet) -> str:
    return ", ".join(str(directory.path) for directory in result_set.directories)


def _collect_sheet_reads(
    result_set: ResultSet, path: Path, tasks: Sequence[AnyTask], columns: Sequence[str], id_column: str | None
) -> ReadCollection:
    sites = [directory.site for directory in result_set.directories] if result_set.has_site_column else []
    sheet = read_sheet(path, tasks, columns, id_column, sites)
    if not id_column:
        check_id_column(path, sheet.rows, result_set.get_patient_ids)
    studies = result_set.repository.iter_studies()
    matches = match_rows([sheet_read.values for sheet_read in sheet.reads], studies, result_set.get_site)
    reads = []
    for sheet_read, match in zip(sheet.reads, matches, strict=True):
        values = sheet_read.values
        ids = [values.get(name) for name in (*ID_COLUMNS, "study_date", "laterality", "view")]
        read = Read(
            sheet_read.reader,
            sheet_read.label,
            subject=None,
            row_number=sheet_read.row_number,
            row_ids=" ".join(filter(None, ids)),
            sampling_weight=values.get("sampling_weight"),
        )
        if read.label is None:
            read.status = ReadStatus.BLANK
        elif isinstance(match, MatchFailure):
            read.status = ReadStatus.AMBIGUOUS if match.is_ambiguous else ReadStatus.UNMATCHED
            read.reason = match.reason
        else:
            read.subject = match
        reads.append(read)
    unweighted_rows = [read.row_number for read in reads if read.label and not read.sampling_weight]
    if unweighted_rows and any(read.sampling_weight for read in reads):
        raise MammosegError(f"{path}: row {unweighted_rows[0]} has no sampling weight, although others have one")
    return ReadCollection(sheet.task, reads, "sheet", path.name, notes=sheet.column_notes)


def _collect_review_reads(result_set: ResultSet, tasks: Sequence[AnyTask]) -> ReadCollection:
    if result_set.reads:
        for task in tasks:
            if task.grade_scale and (collection := _collect_grades(result_set, task)).reads:
                return collection
            if task.has_mask and (collection := _collect_mask_corrections(result_set, task)).reads:
                return collection
    raise MammosegError(
        f"{_format_directories(result_set)}: has no reads of {' or '.join(task.name for task in tasks)}; "
        "make them with `mammoseg review`, or give a sheet with --reads"
    )


def _collect_grades(result_set: ResultSet, task: AnyTask) -> ReadCollection:
    collection = ReadCollection(task, [], "grades", "the grades from review")
    gradings = []
    for study in result_set.repository.iter_studies():
        for grading in result_set.reads.get_gradings(study.key, study.records, include_unassessable=True):
            if grading.task == task.name and task.grade_scale:
                grade = grading.grade if grading.blind_grade is None else grading.blind_grade
                label = UNSURE if grade is None else Label.from_grade(task.grade_scale, grade)
                collection.reads.append(Read(grading.reader, label, Subject.from_study(study)))
                gradings.append(grading)
    matched = {(grading.study, grading.reader) for grading in gradings}
    for grading in result_set.reads.iter_gradings():
        if grading.task == task.name and (grading.study, grading.reader) not in matched:
            reason = "the study is no longer in the results, or was graded again"
            collection.reads.append(Read(grading.reader, None, None, ReadStatus.UNMATCHED, reason))

    if unblinded_count := sum(each.blind_grade is None and each.grade is not None for each in gradings):
        collection.warnings.append(
            f"{unblinded_count} reads were made with the model's findings displayed, which inflates agreement; "
            "use review --blind."
        )
    if changed_count := sum(grading.blind_grade not in (None, grading.grade) for grading in gradings):
        collection.notes.append(f"{changed_count} grades were changed after unblinding. The blind grades count.")
    scale_names = sorted({grading.scale_name or "not recorded" for grading in gradings})
    collection.notes.append(f"The readers' scale: {', '.join(scale_names)}.")
    if len(scale_names) > 1:
        collection.warnings.append("The reads were made on several scales, whose criteria may differ.")
    return collection


def _collect_mask_corrections(result_set: ResultSet, task: AnyTask) -> ReadCollection:
    reads = []
    for study in result_set.repository.iter_studies():
        for record in study.records:
            subject = Subject.from_study(study)._replace(record_name=record.name)
            for correction in result_set.reads.get_corrections(record):
                if correction.task == task.name and correction.outline:
                    reads.append(Read(correction.reader, PRESENT if any(correction.outline.box) else ABSENT, subject))
    warning = (
        "Only images whose mask a reader confirmed or edited count as read. True negatives are mostly missing, "
        "so specificity and prevalence do not describe the cohort."
    )
    return ReadCollection(task, reads, "masks", "the corrections from review", warnings=[warning])


def _select_reader(collection: ReadCollection, reader: str | None) -> None:
    readers = sorted({read.reader for read in collection.reads if read.label})
    if reader is None:
        if len(readers) > MAX_READERS:
            raise MammosegError(f"{collection.source_name}: {len(readers)} readers is over the limit of {MAX_READERS}")
        return
    collection.reads = [read for read in collection.reads if get_column_key(read.reader) == get_column_key(reader)]
    if not collection.reads:
        names = ", ".join(filter(None, readers[:MAX_READERS])) or "none"
        raise MammosegError(f"{collection.source_name}: no reader is called {reader!r}; the readers are: {names}")
