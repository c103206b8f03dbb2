"""Plotting a run's learning curves."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from mammoseg.outputs.plotting import open_figure


def plot_history(history: Sequence[Mapping[str, float]], metric_labels: Mapping[str, str], path: Path) -> None:
    """Plot the training loss and the validation metrics by epoch.

    Args:
        history: The rows of `history.csv`.
        metric_labels: The columns to plot, with their labels.
        path: The image file to write.
    """
    epochs = [row["epoch"] for row in history]
    with open_figure(path, columns=2) as (loss_axes, metric_axes):
        loss_axes.plot(epochs, [row["loss"] for row in history], marker=".")
        loss_axes.set(xlabel="epoch", ylabel="training loss")
        for name, label in metric_labels.items():
            metric_axes.plot(epochs, [row[name] for row in history], marker=".", label=label)
        metric_axes.set(xlabel="epoch", ylabel="validation", ylim=(0, 1))
        metric_axes.legend()
