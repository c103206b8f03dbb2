"""The tables, the plots and the page that a validation writes."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, fields
from functools import cache, partial
from pathlib import Path
from urllib.parse import quote

import numpy as np

from mammoseg import __version__
from mammoseg.core.filesystem import write_csv, write_file
from mammoseg.evaluation.plots import draw_bland_altman
from mammoseg.metrics.bootstrap import Metrics, build_metric_rows
from mammoseg.metrics.diagnostic_accuracy import compute_roc_curve
from mammoseg.outputs.plotting import open_figure
from mammoseg.tasks.grade_scale import INDETERMINATE
from mammoseg.tasks.registry import AnyTask, get_task
from mammoseg.validation.area_agreement import AreaPair
from mammoseg.validation.read_metrics import COHORT_PREFIX, CountedEstimate
from mammoseg.validation.reads.labels import ABSENT, PRESENT
from mammoseg.validation.reads.read import (
    VALID_STATUSES,
    Read,
    ReadStatus,
    build_rating_pairs,
    compute_case_weights,
    compute_cohort_weights,
    count_statuses,
)
from mammoseg.validation.reads.reference_standard import ReaderDisagreement, find_reader_disagreements
from mammoseg.validation.result import AREA_METRIC_TITLES, METRIC_TITLES, Validation, format_estimate

PAGE_FILE = "validation.html"
REPORT_FILES = (
    *("metrics.csv", "subgroups.csv", "confusion.csv", "readers.csv", "reads.csv", "reader_disagreements.csv"),
    *("areas.csv", "roc.png", "roc.svg", "bland_altman.png", "bland_altman.svg", PAGE_FILE),
)

_ESTIMATE_COLUMNS = ("metric", "value", "low", "high")
_COUNT_COLUMNS = ("numerator", "denominator")
_READ_COLUMNS = (
    *("row", "typed", "reader", "outcome", "why", "patient", "study_date", "part", "study_key", "woman_key"),
    *("reader_present", "reader_grade", "model_present", "model_grade", "model_score", "disagreement"),
    *("cohort_weight", "manufacturer", "complete", "trained_on", "case_weight"),
)
_DISAGREEMENT_TITLES = {
    "missed": "False negatives",
    "false alarm": "False positives",
    "indeterminate": "Indeterminate predictions",
    "other grade": "Different grades",
}
_MAX_OVERLAYS = 60  # per kind of disagreement; the other cases are listed without one
_MAX_LISTED_ROWS = 500  # on the page; the tables have them all

ConfusionTable = dict[tuple[str, str], dict[str, object]]
"""The rows of confusion.csv, by the reader's label and the model's."""


def write_report(directory: Path, validation: Validation, *, output_directory: Path, about: str) -> None:
    """Write those of `REPORT_FILES` that apply.

    Args:
        directory: The staging directory to write to.
        validation: The metrics and the reads.
        output_directory: The files' final directory, to which the page's links are relative.
        about: The user's description of the reads.
    """
    reference_reads = [read for read in validation.reads if read.status == ReadStatus.COMPARED]
    confusion = _build_confusion_table(reference_reads, get_task(validation.task), is_weighted=validation.is_weighted)
    disagreements = find_reader_disagreements(validation.reads)
    _write_metric_tables(directory, validation, about)
    write_csv(directory / "confusion.csv", ("reader", "model", "reads", "cohort"), confusion.values())
    _write_reads(directory / "reads.csv", validation.reads, reference_reads)
    if validation.readers:
        _write_reader_disagreements(directory / "reader_disagreements.csv", disagreements)
    if validation.areas:
        write_csv(
            directory / "areas.csv",
            [field.name for field in fields(AreaPair)],
            (asdict(pair) for pair in validation.areas),
        )
        _plot_bland_altman(directory / "bland_altman.png", validation)
    has_roc_curve = not np.isnan(validation.metrics[_get_main_prefix(validation) + "auc"].value)
    if has_roc_curve:
        _plot_roc_curve(directory / "roc.png", validation, reference_reads)
    page = _render_page(validation, confusion, disagreements, output_directory, has_roc_curve=has_roc_curve)
    write_file(directory / PAGE_FILE, page)


def _get_main_prefix(validation: Validation) -> str:
    return COHORT_PREFIX if validation.is_weighted else ""


def _build_rows(metrics: Metrics, **shared_fields: object) -> list[dict[str, object]]:
    rows = build_metric_rows(metrics, **shared_fields)
    for row, estimate in zip(rows, metrics.values(), strict=True):
        if isinstance(estimate, CountedEstimate):
            row |= {"numerator": estimate.numerator, "denominator": estimate.denominator}
    return rows


def _write_metric_tables(directory: Path, validation: Validation, about: str) -> None:
    provenance = {"task": validation.task, "models": " ".join(validation.model_ids), "reference": about}
    rows = _build_rows(validation.metrics, data=validation.data, **provenance)
    write_csv(directory / "metrics.csv", (*_ESTIMATE_COLUMNS, "data", *_COUNT_COLUMNS, *provenance), rows)
    rows = []
    for (column, group), metrics in validation.subgroups.items():
        rows += _build_rows(metrics, column=column, group=group, reads=validation.subgroup_sizes[column, group])
    write_csv(directory / "subgroups.csv", ("column", "group", "reads", *_ESTIMATE_COLUMNS, *_COUNT_COLUMNS), rows)
    if validation.readers:
        rows = []
        for (first, second), metrics in validation.readers.items():
            rows += _build_rows(metrics, first=first, second=second)
        write_csv(directory / "readers.csv", ("first", "second", *_ESTIMATE_COLUMNS, *_COUNT_COLUMNS), rows)


def _build_confusion_table(reads: Sequence[Read], task: AnyTask, *, is_weighted: bool) -> ConfusionTable:
    case_counts: dict[tuple[str, str], float] = defaultdict(float)
    cohort_counts: dict[tuple[str, str], float] = defaultdict(float)
    weights = zip(compute_case_weights(reads), compute_cohort_weights(reads), strict=True)
    for read, (case_weight, cohort_weight) in zip(reads, weights, strict=True):
        labels = str(read.label), str(read.prediction and read.prediction.label)
        case_counts[labels] += case_weight
        cohort_counts[labels] += cohort_weight
    reader_labels = _list_labels({reader for reader, _ in case_counts}, task)
    model_labels = _list_labels({model for _, model in case_counts}, task)
    return {
        (reader, model): {
            "reader": reader,
            "model": model,
            "reads": round(case_counts[reader, model], 4),
            "cohort": round(cohort_counts[reader, model], 2) if is_weighted else None,
        }
        for reader in reader_labels
        for model in model_labels
    }


def _list_labels(used_labels: set[str], task: AnyTask) -> list[str]:
    """List `used_labels` in ascending order with the rest of their scale, so that an empty category is displayed."""
    presence_labels = [ABSENT.name, PRESENT.name]
    scale = task.grade_scale
    if scale is None or used_labels.issubset(presence_labels):
        return presence_labels
    negative_grades, positive_grades = scale.labels[: scale.positive_index], scale.labels[scale.positive_index :]
    ordered_labels = [ABSENT.name, *negative_grades, INDETERMINATE, PRESENT.name, *positive_grades]
    return [label for label in ordered_labels if label in used_labels or label in scale.labels]


def _build_subject_fields(read: Read) -> dict[str, object]:
    if read.subject is None:
        return {}
    details = read.details
    row: dict[str, object] = {"patient": details.patient_id, "study_date": details.study_date, "part": details.part}
    row["study_key"] = read.subject.study_key
    return row | {"site": details.site} if details.site else row


def _write_reads(path: Path, reads: Sequence[Read], reference_reads: Sequence[Read]) -> None:
    case_weights = dict(zip(reference_reads, compute_case_weights(reference_reads), strict=True))
    cohort_weights = dict(zip(reference_reads, compute_cohort_weights(reference_reads), strict=True))
    rows = []
    for read in reads:
        details, prediction = read.details, read.prediction
        row = _build_subject_fields(read)
        row |= {"row": read.row_number, "typed": read.row_ids, "reader": read.reader}
        row |= {"outcome": read.status, "why": read.reason, "disagreement": read.disagreement}
        row |= {"case_weight": case_weights.get(read), "cohort_weight": cohort_weights.get(read) or None}
        if read.label:
            row |= {"reader_present": read.label.is_positive, "reader_grade": read.label.grade}
        if read.subject:
            row |= {"woman_key": details.patient_key, "manufacturer": details.manufacturer}
            row |= {"complete": details.is_complete, "trained_on": details.in_training_set}
            row |= {get_task(name).grade_column: grade for name, grade in details.covariates.items()}
        if prediction:
            grade = INDETERMINATE if prediction.is_indeterminate else prediction.label.grade
            row |= {
                "model_present": prediction.label.is_positive,
                "model_grade": grade,
                "model_score": prediction.score,
            }
        rows.append(row)
    write_csv(path, list(dict.fromkeys([*_READ_COLUMNS, *(name for row in rows for name in row)])), rows)


def _write_reader_disagreements(path: Path, disagreements: Sequence[ReaderDisagreement]) -> None:
    rows = [
        _build_subject_fields(first)
        | {"first": first.reader, "first_read": str(first.label), "second": second.reader}
        | {"second_read": str(second.label), "consensus": str(consensus or "")}
        | {"model": str(first.prediction.label) if first.prediction else ""}
        for first, second, consensus in disagreements
    ]
    columns = ("patient", "study_date", "part", "study_key", "first", "first_read", "second", "second_read")
    write_csv(
        path, list(dict.fromkeys([*columns, "consensus", "model", *(name for row in rows for name in row)])), rows
    )


def _plot_roc_curve(path: Path, validation: Validation, reads: Sequence[Read]) -> None:
    prefix = _get_main_prefix(validation)
    pairs = build_rating_pairs(reads, (compute_cohort_weights if prefix else compute_case_weights)(reads))
    auc, sensitivity, specificity = (
        validation.metrics[prefix + name] for name in ("auc", "sensitivity", "specificity")
    )
    title = f"{validation.data}{', weighted to the cohort' if prefix else ''}"
    with open_figure(path, size=(5, 5), title=title, for_print=True) as (axes,):
        axes.axline((0, 0), slope=1, color="0.7", linewidth=1)
        axes.plot(*compute_roc_curve(pairs.score, pairs.reference_positive, pairs.weight), label=f"AUC {auc:.2f}")
        axes.plot(1 - specificity.value, sensitivity.value, "o", label="operating point")
        axes.set(xlabel="1 − specificity", ylabel="sensitivity", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect=1)
        axes.legend(loc="lower right")


def _plot_bland_altman(path: Path, validation: Validation) -> None:
    model_areas = np.array([pair.model_area_mm2 for pair in validation.areas])
    reader_areas = np.array([pair.reader_area_mm2 for pair in validation.areas])
    title = f"{', '.join(validation.model_ids)} against readers' corrections of {len(model_areas)} images"
    with open_figure(path, size=(5.5, 4), title=title, for_print=True) as (axes,):
        draw_bland_altman(axes, model_areas, reader_areas)
        axes.set(xlabel="mean of the two areas, mm²", ylabel="model − reader, mm²")


def _render_page(
    validation: Validation,
    confusion: ConfusionTable,
    reader_disagreements: Sequence[ReaderDisagreement],
    output_directory: Path,
    *,
    has_roc_curve: bool,
) -> str:
    from jinja2 import Environment, PackageLoader

    from mammoseg.outputs.report.page import REPORT_FILE_NAME

    ranked_reads = sorted(validation.reads, key=_rank_disagreement, reverse=True)
    model_disagreements = {
        title: [read for read in ranked_reads if read.disagreement == kind]
        for kind, title in _DISAGREEMENT_TITLES.items()
    }
    unlisted_statuses = {*VALID_STATUSES, ReadStatus.BLANK} - {ReadStatus.NOT_MEASURED}
    environment = Environment(loader=PackageLoader("mammoseg.validation", ""), autoescape=True, trim_blocks=True)
    environment.filters["estimate"] = format_estimate
    return environment.get_template("report.html").render(
        validation=validation,
        task=get_task(validation.task),
        titles={name: title for name, title in METRIC_TITLES.items() if name in validation.metrics},
        area_titles=AREA_METRIC_TITLES,
        cohort_prefix=COHORT_PREFIX,
        status_counts=count_statuses(validation.reads),
        confusion=confusion,
        reader_labels=list(dict.fromkeys(reader for reader, _ in confusion)),
        model_labels=list(dict.fromkeys(model for _, model in confusion)),
        has_roc_curve=has_roc_curve,
        model_disagreements=model_disagreements,
        reader_disagreements=reader_disagreements,
        excluded_reads=[read for read in validation.reads if read.status not in unlisted_statuses],
        max_overlays=_MAX_OVERLAYS,
        max_listed_rows=_MAX_LISTED_ROWS,
        get_url=cache(partial(_get_relative_url, output_directory=output_directory)),
        has_report=cache(lambda results_directory: (results_directory / REPORT_FILE_NAME).exists()),
        report_file=REPORT_FILE_NAME,
        version=__version__,
    )


def _rank_disagreement(read: Read) -> tuple[int, float]:
    """The most serious disagreements are the highest missed grade and the most confident false positive."""
    return (read.label.grade or 0, read.prediction.score) if read.label and read.prediction else (0, 0.0)


def _get_relative_url(results_directory: Path, output_directory: Path) -> str:
    """A relative link stays valid if the two directories are moved together."""
    try:
        relative_path = os.path.relpath(results_directory.resolve(), output_directory.resolve())
    except ValueError:  # They are on different Windows drives.
        return results_directory.resolve().as_uri()
    return quote(os.fsencode(Path(relative_path).as_posix()))
