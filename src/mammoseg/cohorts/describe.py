"""`mammoseg cohort`: the tables, figures, page and methods text that describe a cohort."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mammoseg.cohorts.cohort_tables import TABLE_FILES, write_tables
from mammoseg.cohorts.figures import FIGURE_FILES, write_figures
from mammoseg.cohorts.methods_text import render_methods
from mammoseg.cohorts.participant_flow import ParticipantFlow
from mammoseg.cohorts.report import render_page
from mammoseg.cohorts.selection import load_selection
from mammoseg.cohorts.sites import ResultSet, open_result_set
from mammoseg.cohorts.summary import CohortSummary
from mammoseg.cohorts.validation_metrics import ValidationMetrics, read_validation_metrics
from mammoseg.core.errors import MammosegError
from mammoseg.core.filesystem import write_file
from mammoseg.core.output_directory import open_output_directory
from mammoseg.core.types import PathLike
from mammoseg.metrics.bootstrap import Estimate

PAGE_FILE = "cohort.html"
METHODS_FILE = "methods.md"
_OUTPUT_NAMES = (*TABLE_FILES, *FIGURE_FILES, PAGE_FILE, METHODS_FILE)


@dataclass(frozen=True)
class CohortResult:
    """What `cohort` counted. The patients' rows are in `out / "patients.csv"`.

    Attributes:
        out: The output directory.
        flow: The participant flow.
        prevalence: The prevalence with its 95% confidence interval, by task name, for each measured finding.
        unmatched_rows: The number of rows of the clinical table that were not joined.
        notes: Warnings, and how the inputs were interpreted.
    """

    out: Path
    flow: ParticipantFlow
    prevalence: dict[str, Estimate]
    unmatched_rows: int
    notes: tuple[str, ...]


def cohort(
    results: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    site: Sequence[str] = (),
    clinical: PathLike | None = None,
    id_column: str | None = None,
    index_date: str | None = None,
    index_rule: str | None = None,
    within_days: int | None = None,
    exclude: Sequence[str] = (),
    validation: PathLike | Sequence[PathLike] = (),
    progress: bool = False,
) -> CohortResult:
    """Describe the patients of one or several results directories, as `mammoseg cohort` does.

    Args:
        results: A results directory, or several. They are only read.
        out: The output directory.
        site: One site name for each results directory. Directories of one site share their patient ids.
        clinical: A table with one row per patient, to join by patient id.
        id_column: The heading of its patient ids. By default a usual one, such as `patient` or `MRN`.
        index_date: The heading of its index dates. By default a usual one, such as `index_date`. Without an index
            date, the index exam is the patient's first.
        index_rule: `nearest` (the default) selects the exam nearest to the index date, and `before` the last one on
            or before it.
        within_days: Exclude a patient who has an index date and no exam within this many days of it.
        exclude: Exclusion criteria of the form `COLUMN=VALUE`, on the clinical table or on patients.csv.
        validation: Output directories of `validate`, whose metrics methods.md reports.
        progress: Show progress bars.
    """
    output_directory = Path(out)
    selection = load_selection(
        clinical=clinical,
        id_column=id_column,
        index_date=index_date,
        index_rule=index_rule,
        within_days=within_days,
        exclude=exclude,
    )
    validation_directories = [validation] if isinstance(validation, str | os.PathLike) else validation
    validations = [read_validation_metrics(Path(directory)) for directory in validation_directories]
    with open_result_set(results, site) as result_set:
        if selection.clinical:
            selection.clinical.check_id_column(result_set.get_patient_ids)
        _check_validated_models(validations, result_set)
        summary = CohortSummary(selection, result_set.has_site_column)
        summary.notes += [*result_set.notes, *selection.describe_clinical_columns()]
        with (
            open_output_directory(output_directory, "cohort", _OUTPUT_NAMES) as directory,
            directory.stage_files(_OUTPUT_NAMES) as staging_directory,
        ):
            write_tables(staging_directory, result_set, summary, progress=progress)
            summary.notes += summary.get_advice()
            _load_model_cards(summary, result_set)
            write_figures(staging_directory, summary)
            write_file(staging_directory / METHODS_FILE, render_methods(summary, validations))
            write_file(staging_directory / PAGE_FILE, render_page(summary, result_set, output_directory))
    prevalence = {each.task.name: each.prevalence.overall.estimate_prevalence() for each in summary.measured_findings}
    notes = (*summary.get_warnings(), *summary.notes)
    return CohortResult(output_directory, summary.flow, prevalence, summary.unmatched_row_count, notes)


def _check_validated_models(validations: Sequence[ValidationMetrics], result_set: ResultSet) -> None:
    for validation in validations:
        model_ids = [model for task, model in result_set.store.get_model_ids() if task == validation.task_name]
        if not any(model_id in validation.model_ids for model_id in model_ids):
            raise MammosegError(
                f"{validation.path}: it validates {validation.model_ids}, but these results are from "
                f"{', '.join(model_ids) or f'no {validation.task_name} model'}; run `mammoseg validate` on them"
            )


def _load_model_cards(summary: CohortSummary, result_set: ResultSet) -> None:
    for task_name, task_summary in summary.tasks.items():
        for model_id in task_summary.model_counts:
            if card := result_set.get_card(task_name, model_id):
                task_summary.cards_by_model[model_id] = card
