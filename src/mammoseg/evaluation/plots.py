"""The plots of an evaluation. Each is written to `path`, under a `title` that names its data."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mammoseg.evaluation.aggregation import (
    FALSE_POSITIVES_PER_IMAGE,
    FALSE_POSITIVES_PER_NEGATIVE_IMAGE,
    LESION_SENSITIVITY,
    PATIENT_FALSE_POSITIVE_RATE,
)
from mammoseg.evaluation.image_scores import ImageScores
from mammoseg.metrics.agreement import compute_limits_of_agreement, compute_squared_correlation
from mammoseg.metrics.bootstrap import Estimate
from mammoseg.metrics.calibration import ReliabilityCurve
from mammoseg.metrics.curves import ProbabilityHistogram
from mammoseg.metrics.froc import collect_detection_outcomes
from mammoseg.metrics.overlap import Float64Array
from mammoseg.outputs.plotting import open_figure, plot_intervals

_FALSE_POSITIVE_LABELS = {
    FALSE_POSITIVES_PER_IMAGE: "false positives per image",
    FALSE_POSITIVES_PER_NEGATIVE_IMAGE: "false positives per lesion-free image",
    PATIENT_FALSE_POSITIVE_RATE: "patient-level false-positive rate",
}
_SEGMENTATION_LABELS = {"dice_pooled": "Dice, pooled", "dice_mean": "Dice, per image"}
_CLASSIFICATION_LABELS = {"grade_kappa": "Quadratic weighted kappa", "auc": "AUC"}


def plot_pixel_curves(path: Path, histograms: Mapping[str, ProbabilityHistogram], title: str) -> None:
    """Plot the pixel ROC and precision-recall curve of each of the named `histograms`."""
    with open_figure(path, columns=2, size=(6.2, 3.8), title=title) as (roc_axes, precision_axes):
        for name, histogram in histograms.items():
            false_positive_rate, sensitivity, precision = histogram.compute_curves()
            auc, average_precision = histogram.compute_curve_areas().values()
            roc_axes.plot(false_positive_rate, sensitivity, label=f"{name} AUC {auc:.3f}".strip())
            precision_axes.plot(sensitivity, precision, label=f"{name} AP {average_precision:.3f}".strip())
        roc_axes.set(xlabel="false-positive rate (pixels)", ylabel="sensitivity (pixels)", ylim=(0, 1.02))
        precision_axes.set(xlabel="sensitivity (pixels)", ylabel="precision (pixels)", xlim=(0, 1), ylim=(0, 1.02))
        for axes in (roc_axes, precision_axes):
            axes.legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))


def plot_froc(path: Path, table: Mapping[str, Float64Array], metrics: Mapping[str, Estimate], title: str) -> None:
    """Plot the FROC curve against each false-positive measure in `table`, with the operating point in `metrics`."""
    names = [name for name in _FALSE_POSITIVE_LABELS if name in table]
    with open_figure(path, columns=len(names), size=(6 if len(names) == 1 else 4.2, 4), title=title) as panels:
        for axes, name in zip(panels, names, strict=True):
            axes.step([0, *table[name]], [0, *table[LESION_SENSITIVITY]], where="post", label="FROC curve")
            axes.plot(metrics[name].value, metrics[LESION_SENSITIVITY].value, "o", label="operating point")
            axes.set(xlabel=_FALSE_POSITIVE_LABELS[name], ylabel="lesion sensitivity", ylim=(0, 1.02))
        panels[0].legend(loc="lower right")


def plot_reliability(path: Path, image_sets: Mapping[str, Sequence[ImageScores]], title: str) -> None:
    """Plot the true-positive fraction of the candidates against their confidence, for each of the `image_sets`."""
    panel_width = 6 if len(image_sets) == 1 else 3.6
    with open_figure(path, columns=len(image_sets), size=(panel_width, 4), title=title) as panels:
        for axes, (name, images) in zip(panels, image_sets.items(), strict=True):
            candidates = [image.candidates for image in images if image.candidates]
            curve = ReliabilityCurve.from_predictions(*collect_detection_outcomes(candidates))
            axes.axline((0, 0), slope=1, color="0.7", linewidth=1)
            axes.plot(curve.mean_probability, curve.positive_fraction, "o-", clip_on=False)
            for count, x, y in zip(curve.count, curve.mean_probability, curve.positive_fraction, strict=True):
                axes.annotate(f"n={count}", (x, y), (0, 7), textcoords="offset points", fontsize=8, ha="center")
            axes.set(title=name, xlabel="confidence", ylabel="true-positive fraction", xlim=(0, 1), ylim=(0, 1.08))


def plot_subgroups(path: Path, subgroups: Mapping[str, Mapping[str, Estimate]], title: str) -> None:
    """Plot two main metrics of each of the named `subgroups`, with their intervals."""
    is_segmentation = all("dice_pooled" in metrics for metrics in subgroups.values())
    labels = _SEGMENTATION_LABELS if is_segmentation else _CLASSIFICATION_LABELS
    with open_figure(path, columns=2, size=(5, 1.2 + 0.28 * len(subgroups)), title=title) as panels:
        for axes, (name, label) in zip(panels, labels.items(), strict=True):
            plot_intervals(axes, {subgroup: metrics[name] for subgroup, metrics in subgroups.items()})
            axes.set(xlabel=f"{label}, with 95% interval", xlim=(min(-0.02, axes.get_xlim()[0]), 1.02))
        panels[1].set_yticklabels([])


def plot_agreement(path: Path, images: Sequence[ImageScores], title: str) -> None:
    """Draw a scatter plot and a Bland-Altman plot of each measurement of `images`."""
    names = list(dict.fromkeys(name for image in images for name in image.true))
    with open_figure(path, columns=len(names), rows=2, size=(3.1, 3), title=title) as panels:
        for name, scatter_axes, difference_axes in zip(names, panels, panels[len(names) :], strict=False):
            pairs = [(image.measured[name], image.true[name]) for image in images if name in image.true]
            measured, true = np.array(pairs).T
            label = "area, mm²" if name == "area_mm2" else name.upper().replace("X", "x")
            scatter_axes.axline((0, 0), slope=1, color="0.7", linewidth=1)
            scatter_axes.plot(true, measured, ".")
            r_squared = compute_squared_correlation(measured, true)
            scatter_axes.set(title=f"{label}: R² {r_squared:.3f}", xlabel="true", ylabel="measured")
            draw_bland_altman(difference_axes, measured, true)
            difference_axes.set(xlabel="mean of measured and true", ylabel="measured − true")
            for axes in (scatter_axes, difference_axes):
                axes.ticklabel_format(scilimits=(-3, 4))


def draw_bland_altman(axes: Any, measured: Float64Array, true: Float64Array) -> None:
    """Draw `measured - true` against their mean on `axes`, with the bias and the limits of agreement."""
    axes.plot((measured + true) / 2, measured - true, ".")
    for level, line_style in zip(compute_limits_of_agreement(measured, true), ("--", "-", "--"), strict=True):
        axes.axhline(level, color="0.5", linestyle=line_style, linewidth=1)


def plot_confusion(path: Path, confusion: Mapping[str, Mapping[str, int]], title: str) -> None:
    """Plot the image counts in `confusion`, which is indexed by true and then by predicted label."""
    counts = np.array([list(row.values()) for row in confusion.values()])
    with open_figure(path, size=(6, 4.8), title=title) as (axes,):
        axes.imshow(counts, cmap="Blues", vmin=0)
        for (row, column), count in np.ndenumerate(counts):
            color = "white" if count > 0.6 * counts.max() else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=color)
        axes.set_xticks(range(counts.shape[1]), list(next(iter(confusion.values()))))
        axes.set_yticks(range(counts.shape[0]), list(confusion))
        axes.set(xlabel="predicted", ylabel="ground truth")
