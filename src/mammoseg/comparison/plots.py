"""The plots of a comparison."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mammoseg.comparison.method_scores import MethodScores
from mammoseg.metrics.bootstrap import Metrics
from mammoseg.outputs.plotting import open_figure, plot_intervals

_DIFFERENCE_LABELS = {"dice_pooled_difference": "pooled Dice", "dice_mean_difference": "Dice per image"}
_HISTORY_LABELS = {"loss": "training loss", "dice_pooled": "validation Dice, pooled"}


def plot_differences(path: Path, differences_by_method: dict[str, Metrics], title: str) -> None:
    """Write a forest plot of each method's Dice differences from the baseline to `path`."""
    size = 5.5, 1.6 + 0.3 * len(differences_by_method)
    with open_figure(path, columns=len(_DIFFERENCE_LABELS), size=size, title=title) as panels:
        for axes, (name, label) in zip(panels, _DIFFERENCE_LABELS.items(), strict=True):
            plot_intervals(axes, {method: metrics[name] for method, metrics in differences_by_method.items()})
            axes.axvline(0, color="0.5", linewidth=1)
            axes.set(xlabel=f"{label}, difference from baseline")


def plot_mean_histories(path: Path, all_scores: Sequence[MethodScores], title: str) -> None:
    """Write each method's learning curves, averaged over its runs, to `path`."""
    with open_figure(path, columns=len(_HISTORY_LABELS), size=(5.5, 4.2), title=title) as panels:
        for axes, (name, label) in zip(panels, _HISTORY_LABELS.items(), strict=True):
            for scores in all_scores:
                rows_by_epoch = zip(*(result.history for result in scores.results), strict=False)
                means = [np.mean([row[name] for row in rows]) for rows in rows_by_epoch]
                axes.plot(range(1, len(means) + 1), means, label=scores.method.name)
            axes.set(xlabel="epoch", ylabel=label)
        panels[-1].legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
