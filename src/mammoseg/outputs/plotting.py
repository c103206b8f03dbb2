"""Matplotlib figures in one style, written atomically and without a display."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mammoseg.core.filesystem import write_atomically

if TYPE_CHECKING:
    from mammoseg.metrics.bootstrap import Estimate

PLOT_COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#555555", "#C8B900", "#7B5EA7")


@contextmanager
def open_figure(
    path: Path,
    *,
    columns: int = 1,
    rows: int = 1,
    size: tuple[float, float] = (4.4, 3.6),
    title: str = "",
    for_print: bool = False,
) -> Iterator[list[Any]]:
    """Yield the axes of a new figure in row-major order, then save it.

    Args:
        path: The image file to write.
        columns: The number of panel columns.
        rows: The number of panel rows.
        size: The width and height of one panel, in inches.
        title: The figure's title.
        for_print: Save at 300 dpi, and also as an SVG file with the same stem.
    """
    import matplotlib
    from cycler import cycler
    from matplotlib.figure import Figure

    style: Any = {
        "axes.prop_cycle": cycler(color=PLOT_COLORS),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlesize": 10,
        "legend.frameon": False,
        "svg.fonttype": "none",  # text stays editable
        "svg.hashsalt": "mammoseg",  # the default is random, which would make an SVG file irreproducible
        "text.parse_math": False,  # a $ in a file name is text
    }
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
        figure.suptitle(title, fontsize=10, wrap=True)
        yield list(figure.subplots(rows, columns, squeeze=False).ravel())
        with write_atomically(path) as temporary_path:
            figure.savefig(temporary_path, dpi=300 if for_print else 110)
        if for_print:
            with write_atomically(path.with_suffix(".svg")) as temporary_path:
                figure.savefig(temporary_path, metadata={"Date": None})


def plot_intervals(axes: Any, estimates: Mapping[str, "Estimate"]) -> None:
    """Draw a forest plot on `axes`: a labelled row for each of `estimates`, with its confidence interval."""
    rows = range(len(estimates))
    lower_bounds = [estimate.low for estimate in estimates.values()]
    upper_bounds = [estimate.high for estimate in estimates.values()]
    axes.hlines(rows, lower_bounds, upper_bounds)
    axes.plot([estimate.value for estimate in estimates.values()], rows, "o")
    axes.set_yticks(rows, [label[:60] for label in estimates])
    axes.set_ylim(len(estimates) - 0.5, -0.5)
    axes.grid(axis="x", color="0.9")


def save_contact_sheet(
    path: Path,
    tiles: Sequence[tuple[str, Any]],
    title: str,
    *,
    columns: int = 6,
    size: tuple[float, float] = (2.2, 3.4),
) -> None:
    """Save a grid of captioned images.

    Args:
        path: The image file to write.
        tiles: The caption and the pixels of each image.
        title: The figure's title.
        columns: The maximum number of images in a row.
        size: The width and height of one panel, in inches.
    """
    columns = max(1, min(columns, len(tiles)))
    rows = max(1, math.ceil(len(tiles) / columns))
    with open_figure(path, columns=columns, rows=rows, size=size, title=title) as panels:
        for axes, (caption, pixels) in zip(panels, tiles, strict=False):
            axes.imshow(pixels, cmap="magma")
            axes.set_title(caption, fontsize=7)
        for axes in panels:
            axes.set_axis_off()
