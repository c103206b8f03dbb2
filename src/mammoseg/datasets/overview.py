"""Plots of a checked manifest: its distributions, and a contact sheet."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mammoseg.core.output_directory import open_output_directory
from mammoseg.datasets.check import CheckedCase, CheckResult
from mammoseg.datasets.manifest import Case
from mammoseg.images.io.read import read_mask
from mammoseg.outputs.overlays import BLUE, draw_contours, render_breast_preview
from mammoseg.outputs.plotting import open_figure, save_contact_sheet

_FILE_NAMES = _DISTRIBUTIONS_FILE, _CONTACT_SHEET_FILE = "distributions.png", "contact_sheet.png"
_MAX_TILES = 24
_TILE_SIZE_PX = 420
_DENSITY_LABELS = {1: "A", 2: "B", 3: "C", 4: "D", None: "missing"}


def draw_overview(result: CheckResult, output_directory: Path) -> list[Path]:
    """Write the plots, and return their paths.

    Args:
        result: The checked manifest.
        output_directory: The directory to write to.
    """
    cases = [checked.case for checked in result.checked_cases]
    tile_indices = np.linspace(0, len(cases) - 1, min(_MAX_TILES, len(cases))).astype(int)
    with (
        open_output_directory(output_directory, "check", _FILE_NAMES) as directory,
        directory.stage_files(_FILE_NAMES) as staging_directory,
    ):
        _plot_distributions(staging_directory / _DISTRIBUTIONS_FILE, result.checked_cases)
        tiles = [_render_tile(cases[index], result.task) for index in tile_indices]
        title = "Images sampled evenly from the manifest"
        save_contact_sheet(staging_directory / _CONTACT_SHEET_FILE, tiles, title, columns=8)
    return [output_directory / name for name in _FILE_NAMES]


def _plot_distributions(path: Path, checked_cases: Sequence[CheckedCase]) -> None:
    splits = list(dict.fromkeys(checked.case.split for checked in checked_cases))
    all_percentages = _list_foreground_percentages(checked_cases) or [1.0]
    bin_edges = np.geomspace(0.9 * min(all_percentages), 1.1 * max(all_percentages), 25)
    density_positions = np.arange(len(_DENSITY_LABELS))
    with open_figure(path, columns=2) as (size_axes, density_axes):
        for split_index, split in enumerate(splits):
            members = [checked for checked in checked_cases if checked.case.split == split]
            size_axes.hist(_list_foreground_percentages(members), bin_edges, histtype="step", linewidth=1.5)
            density_counts = Counter(checked.case.density for checked in members)
            bar_width = 0.8 / len(splits)
            bar_positions = density_positions + bar_width * (split_index + 0.5) - 0.4
            bar_heights = [density_counts[density] for density in _DENSITY_LABELS]
            density_axes.bar(bar_positions, bar_heights, bar_width, label=split or "unsplit")
        size_axes.set(xscale="log", xlabel="mask area, % of the image", ylabel="images")
        size_axes.xaxis.set_major_formatter("{x:g}")
        size_axes.xaxis.set_minor_formatter("")
        density_axes.set_xticks(density_positions, list(_DENSITY_LABELS.values()))
        density_axes.set(xlabel="breast density", ylabel="images")
        if splits:
            density_axes.legend()


def _list_foreground_percentages(checked_cases: Sequence[CheckedCase]) -> list[float]:
    return [100 * checked.foreground_fraction for checked in checked_cases if checked.foreground_fraction]


def _render_tile(case: Case, task: str | None) -> tuple[str, NDArray[np.uint8]]:
    mammogram, breast = case.load_image()
    layers = [(read_mask(case.mask, mammogram.pixels.shape, task)[breast.box], BLUE)] if case.mask else []
    caption = f"{case.image.stem[:34]}\n{case.split or ''}"
    return caption, draw_contours(render_breast_preview(mammogram, breast, _TILE_SIZE_PX), layers)
