"""The tables and plots that an evaluation writes."""

from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from mammoseg.core.filesystem import write_csv
from mammoseg.evaluation import plots
from mammoseg.evaluation.aggregation import build_froc_table
from mammoseg.evaluation.grade_metrics import count_grade_confusion
from mammoseg.evaluation.image_scores import ImageScores
from mammoseg.evaluation.result import EXAMPLE_COUNT, Evaluation, ScoreAccumulator
from mammoseg.evaluation.scoring import OVERLAY_LEGEND
from mammoseg.metrics.bootstrap import Metrics, build_metric_rows
from mammoseg.metrics.overlap import compute_metrics_from_counts
from mammoseg.outputs.plotting import save_contact_sheet

REPORT_FILES = (
    *("metrics.csv", "per_image.csv", "subgroups.csv", "froc.csv", "confusion.csv", "confusion.png"),
    *("subgroups.png", "cases.png", "pixel_curves.png", "froc.png", "reliability.png", "agreement.png"),
)
DIFFERENCES_FILE = "differences.csv"
_METRIC_COLUMNS = ("metric", "value", "low", "high")
_MAX_PLOTTED_SUBGROUPS = 100


def write_report(
    directory: Path, evaluation: Evaluation, subgroup_sizes: Mapping[tuple[str, str], int], scores: ScoreAccumulator
) -> None:
    """Write those of `REPORT_FILES` that apply to the task.

    Args:
        directory: The directory to write to.
        evaluation: The metrics.
        subgroup_sizes: The number of images in each of its subgroups.
        scores: The source of the pixel histogram and the example overlays.
    """
    directory.mkdir(exist_ok=True)
    images, title = evaluation.images, evaluation.data
    write_metrics(directory / "metrics.csv", evaluation.metrics, title)
    image_rows = [_build_image_row(image) for image in images]
    write_csv(directory / "per_image.csv", list(dict.fromkeys(name for row in image_rows for name in row)), image_rows)
    _write_subgroups(directory, evaluation, subgroup_sizes)
    if images[0].task.has_mask:
        tiles = [
            (f"{Path(example.scores.image).stem[:34]}\nDice {example.scores.dice:.2f}", example.thumbnail)
            for example in scores.examples
        ]
        heading = f"{title}\nHighest and lowest Dice; {OVERLAY_LEGEND}"
        save_contact_sheet(directory / "cases.png", tiles, heading, columns=EXAMPLE_COUNT)
    if scores.histogram:
        plots.plot_pixel_curves(directory / "pixel_curves.png", {"": scores.histogram}, title)
    if any(image.candidates for image in images):
        _write_froc(directory, evaluation)
    if any(image.true for image in images):
        plots.plot_agreement(directory / "agreement.png", images, title)
    _write_confusion(directory, images, title)


def write_metrics(path: Path, metrics: Metrics, data: str) -> None:
    """Write a table of `metrics` to `path`, with the description `data` in every row."""
    write_csv(path, (*_METRIC_COLUMNS, "data"), build_metric_rows(metrics, data=data))


def _build_image_row(image: ImageScores) -> dict[str, object]:
    row: dict[str, object] = {"image": image.image, "patient": image.patient}
    if image.task.has_mask:
        row |= dict(zip(("tp", "fp", "fn", "tn"), image.counts, strict=True))
        row |= {name: float(value) for name, value in compute_metrics_from_counts(np.array(image.counts)).items()}
        row |= {"hd95_px": image.hd95_px, "hd95_mm": image.hd95_mm}
    else:
        row |= {"laterality": image.laterality, "score": image.class_score}
    if detections := image.detections:
        row["lesions"] = detections.lesion_count
        row["found"] = len(detections.true_positives)
        row["false_marks"] = len(detections.false_positives)
    row |= image.measured
    row |= {f"true_{name}": value for name, value in image.true.items()}
    if image.task.grade_scale:
        row |= {"grade": image.grade, "true_grade": image.true_grade}
    return row


def _write_subgroups(directory: Path, evaluation: Evaluation, sizes: Mapping[tuple[str, str], int]) -> None:
    rows = []
    labelled_subgroups = {}
    for (column, group), metrics in evaluation.subgroups.items():
        rows += build_metric_rows(metrics, column=column, group=group, images=sizes[column, group])
        labelled_subgroups[f"{column}: {group} (n={sizes[column, group]})"] = metrics
    write_csv(directory / "subgroups.csv", ("column", "group", "images", *_METRIC_COLUMNS), rows)
    if plotted_subgroups := dict(islice(labelled_subgroups.items(), _MAX_PLOTTED_SUBGROUPS)):
        plots.plot_subgroups(directory / "subgroups.png", plotted_subgroups, evaluation.data)


def _write_froc(directory: Path, evaluation: Evaluation) -> None:
    table = build_froc_table(evaluation.images)
    points = np.column_stack(list(table.values())).tolist()
    write_csv(directory / "froc.csv", list(table), (dict(zip(table, point, strict=True)) for point in points))
    plots.plot_froc(directory / "froc.png", table, evaluation.metrics, evaluation.data)
    plots.plot_reliability(directory / "reliability.png", {"": evaluation.images}, evaluation.data)


def _write_confusion(directory: Path, images: Sequence[ImageScores], title: str) -> None:
    scale = images[0].task.grade_scale
    if scale is None or not any(image.grade for image in images):
        return
    confusion = count_grade_confusion(images, scale)
    rows = (
        {"true_grade": true_grade, "grade": grade, "images": count}
        for true_grade, counts in confusion.items()
        for grade, count in counts.items()
    )
    write_csv(directory / "confusion.csv", ("true_grade", "grade", "images"), rows)
    plots.plot_confusion(directory / "confusion.png", confusion, title)
