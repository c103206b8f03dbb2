"""A comparison's tables and page."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader

from mammoseg.comparison.method import Method
from mammoseg.comparison.method_scores import (
    MIN_PATIENTS_FOR_INTERVAL,
    MethodScores,
    describe_conclusion,
    estimate_dice_differences,
)
from mammoseg.comparison.plots import plot_differences, plot_mean_histories
from mammoseg.comparison.run import Run, RunResult
from mammoseg.comparison.table_formats import format_latex_table, format_markdown_table
from mammoseg.core.filesystem import write_csv, write_file
from mammoseg.evaluation.aggregation import find_subgroups
from mammoseg.evaluation.plots import plot_pixel_curves
from mammoseg.evaluation.scoring import OVERLAY_LEGEND
from mammoseg.metrics.bootstrap import Estimate, Metrics
from mammoseg.metrics.overlap import compute_overlap_metrics
from mammoseg.outputs.report.page import read_static_file

SUMMARY_FILES = ("summary.csv", "summary.md", "summary.tex", "subgroups.csv", "comparison.html", "plots")

_COLUMN_SUFFIXES = ("", "_low", "_high")
_HEADINGS = {
    "dice_pooled": "Dice, pooled",
    "dice_mean": "Dice, per image",
    "dice_pooled_difference": "Pooled, difference from baseline",
    "dice_mean_difference": "Per image, difference from baseline",
    "area_difference_mean": "Area difference, per image",
    "sensitivity_pooled": "Sensitivity, pooled",
}


def write_summary(
    directory: Path, runs_by_method: Mapping[Method, Sequence[Run]], manifest: Path
) -> tuple[list[dict[str, object]], str]:
    """Write `SUMMARY_FILES`. Returns the rows of summary.csv, and the text of summary.md.

    Args:
        directory: The directory to write to.
        runs_by_method: Each method's reported runs. The first method is the baseline.
        manifest: The manifest's path, which names the data.
    """
    all_scores = [MethodScores.from_runs(method, runs) for method, runs in runs_by_method.items()]
    baseline = all_scores[0]
    description, conclusion = describe_data(baseline, manifest), describe_conclusion(all_scores)
    metrics_by_method = {
        scores.method.name: scores.metrics | estimate_dice_differences(scores, baseline, baseline.all_indices)
        for scores in all_scores
    }
    rows = [_build_row(scores, metrics_by_method[scores.method.name]) | {"data": description} for scores in all_scores]
    subgroup_rows = _build_subgroup_rows(all_scores)
    table = _format_main_table(rows, list(metrics_by_method.values()))
    markdown = f"{conclusion}\n\n{description}\n\n{format_markdown_table(table)}"

    write_csv(directory / "summary.csv", list(rows[0]), rows)
    write_csv(directory / "subgroups.csv", list(subgroup_rows[0]), subgroup_rows)
    write_file(directory / "summary.md", f"{markdown}\n")
    write_file(directory / "summary.tex", format_latex_table(table, description))
    plot_differences(directory / "plots/differences.png", metrics_by_method, description)
    plot_mean_histories(directory / "plots/learning.png", all_scores, f"{description} The mean over runs.")
    histograms = {scores.method.name: scores.read_histogram() for scores in all_scores}
    plot_pixel_curves(directory / "plots/pixels.png", histograms, description)

    template = Environment(loader=PackageLoader("mammoseg.comparison", ""), autoescape=True).get_template("page.html")
    page = template.render(
        conclusion=conclusion,
        description=description,
        table=table,
        groups=_format_subgroup_table(subgroup_rows),
        min_patients=MIN_PATIENTS_FOR_INTERVAL,
        examples={scores.method.name: _list_example_paths(scores.runs[0]) for scores in all_scores},
        legend=OVERLAY_LEGEND,
        style=read_static_file("style.css"),
    )
    write_file(directory / "comparison.html", page)
    return rows, markdown


def describe_data(scores: MethodScores, manifest: Path) -> str:
    """Return sentences on the test images of `scores`, which are from `manifest`, and on the training."""
    runs, recipe = scores.runs, scores.runs[0].recipe
    simulated = " (SIMULATED)" if any(case.matches({"simulated": 1}) for case in runs[0].cases) else ""
    seed_count, fold_count = len({run.seed for run in runs}), len({run.fold for run in runs})
    coverage = "cover patients and seeds" if seed_count > 1 else "resample patients, and do not cover seed variance"
    return (
        f"{manifest.name}{simulated}: {len({image.image for image in scores.images})} test images of "
        f"{scores.count_patients(scores.all_indices)} patients, split by {recipe.data.split_by}. "
        f"Recipe {recipe.name}, width {recipe.network.options.get('width', 'default')}, "
        f"{recipe.training.epochs} epochs, {fold_count} fold(s), {seed_count} seed(s). The 95% intervals {coverage}."
    )


def _to_columns(metrics: Metrics) -> dict[str, float]:
    columns = {}
    for name, estimate in metrics.items():
        for suffix, value in zip(_COLUMN_SUFFIXES, (estimate.value, estimate.low, estimate.high), strict=True):
            columns[name + suffix] = value
    return columns


def _build_row(scores: MethodScores, metrics: Metrics) -> dict[str, object]:
    dice_by_seed = [
        scores.compute_dice(np.flatnonzero(scores.seeds == seed))["dice_pooled"] for seed in np.unique(scores.seeds)
    ]
    selection_by_fold = {run.fold: run.method.name for run in scores.runs if run.method != scores.method}
    return {
        **dict(scores.method),
        **_to_columns(metrics),
        "dice_pooled_seed_sd": float(np.std(dice_by_seed, ddof=1)) if len(dice_by_seed) > 1 else math.nan,
        "runs": len(scores.runs),
        "train_minutes": float(np.mean([result.train_seconds for result in scores.results])) / 60,
        "test_seconds": float(np.mean([result.test_seconds for result in scores.results])),
        "final_validation_range": max(map(_compute_final_validation_range, scores.results)),
        "chosen": "; ".join(selection_by_fold.values()),
    }


def _compute_final_validation_range(result: RunResult) -> float:
    """The range of the pooled validation Dice over the last fifth of the epochs, or over the last two."""
    final_epochs = result.history[-max(2, len(result.history) // 5) :]
    return float(np.ptp([epoch["dice_pooled"] for epoch in final_epochs])) if len(final_epochs) > 1 else math.nan


def _build_subgroup_rows(all_scores: Sequence[MethodScores]) -> list[dict[str, Any]]:
    baseline, rows = all_scores[0], []
    cases = [case for run in baseline.runs for case in run.test_cases]
    for column, groups in find_subgroups(cases, baseline.images, ["density"]).items():
        if column == "density" and not any(case.density for case in cases):
            continue
        for group, members in groups.items():
            indices = np.array(members)
            sizes = {
                "scored": len(members),
                "images": len({baseline.images[index].image for index in members}),
                "patients": baseline.count_patients(indices),
            }
            for scores in all_scores:
                metrics = compute_overlap_metrics(scores.counts[indices])
                differences = _to_columns(estimate_dice_differences(scores, baseline, indices))
                rows.append(
                    {**dict(scores.method), "column": column, "group": group, **sizes, **metrics, **differences}
                )
    return rows


def _format_main_table(rows: Sequence[dict[str, object]], all_metrics: Sequence[Metrics]) -> list[list[str]]:
    table = [["Network", "Loss", *_HEADINGS.values(), "Training, min per run", "Test, s per image"]]
    for index, (row, metrics) in enumerate(zip(rows, all_metrics, strict=True)):
        fields = [str(row["network"]), str(row["loss"])]
        for name in _HEADINGS:
            is_baseline_difference = index == 0 and name.endswith("_difference")
            fields.append("baseline" if is_baseline_difference else f"{metrics[name]:.3f}")
        table.append([*fields, f"{row['train_minutes']:.1f}", f"{row['test_seconds']:.3f}"])
    return table


def _format_subgroup_table(rows: Sequence[dict[str, Any]]) -> dict[str, list[str]]:
    """By group label, each method's pooled Dice and, but for the baseline, its difference."""
    fields_by_group: dict[str, list[str]] = {}
    for row in rows:
        label = f"{row['column']}: {row['group']}; {row['images']} images, {row['patients']} patients"
        fields = fields_by_group.setdefault(label, [])
        difference = Estimate(*(row[f"dice_pooled_difference{suffix}"] for suffix in _COLUMN_SUFFIXES))
        fields.append(f"{row['dice_pooled']:.3f}, {difference:+.3f}" if fields else f"{row['dice_pooled']:.3f}")
    return fields_by_group


def _list_example_paths(run: Run) -> list[str]:
    paths = sorted(run.directory.glob("example-*.png"))
    return [path.relative_to(run.comparison_directory).as_posix() for path in paths]
