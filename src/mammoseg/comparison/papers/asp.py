"""The experiments of Aliniya et al. on the adaptive sample-level prioritizing (ASP) losses."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from mammoseg.comparison.method import Method
from mammoseg.comparison.method_scores import MethodScores
from mammoseg.comparison.papers.base import Protocol, Section, format_percentage
from mammoseg.datasets.manifest import read_manifest
from mammoseg.evaluation.scoring import OVERLAY_LEGEND
from mammoseg.outputs.plotting import open_figure, save_contact_sheet
from mammoseg.training.recipe import Recipe

_BASELINE, _ARF_NET, _THREE_CLUSTERS = "Hybrid (baseline)", "ARF-style network", "CR-ASP, 3 clusters"
_LOSS_BY_LABEL = {
    _BASELINE: "hybrid",
    "QR-ASP": "qr-asp",
    "LR-ASP": "lr-asp",
    "CR-ASP": "cr-asp",
    "D-ASP": "d-asp",
    "VR-ASP": "vr-asp",
    "Focal": "focal",
    "SR-ASP": "sr-asp",
    "SD-ASP": "sd-asp",
    _THREE_CLUSTERS: "cr-asp:clusters=3",
}
_HEADING_BY_METRIC = {"dice": "DSC", "area_difference": "ΔA", "sensitivity": "Sensitivity", "accuracy": "Accuracy"}

# The paper's Tables 1 to 5, in percent, in the order of `_HEADING_BY_METRIC`.
_PUBLISHED = {
    "INbreast": {
        _BASELINE: (65.32, 23.68, 57.95, 98.46),
        _ARF_NET: (70.05, 30.37, 59.59, 98.71),
        "QR-ASP": (68.03, 25.04, 63.12, 98.54),
        "LR-ASP": (71.92, 22.31, 64.56, 98.71),
        "CR-ASP": (74.18, 19.28, 67.21, 98.78),
        "D-ASP": (74.59, 10.91, 78.16, 98.65),
        "VR-ASP": (66.94, 20.81, 64.77, 98.43),
        "Focal": (54.67, 46.80, 42.49, 98.19),
        "SR-ASP": (68.83, 26.63, 62.90, 98.55),
        "SD-ASP": (66.79, 16.41, 62.68, 98.47),
    },
    "CBIS-DDSM": {
        _BASELINE: (49.05, 9.94, 51.49, 99.38),
        _ARF_NET: (48.82, 11.47, 47.27, 99.43),
        "QR-ASP": (51.48, 2.05, 52.00, 99.43),
        "LR-ASP": (51.33, 23.17, 45.38, 99.50),
        "CR-ASP": (51.04, 4.47, 49.90, 99.45),
        "D-ASP": (50.64, 5.96, 52.15, 99.41),
    },
}
_RATIO_LABELS = (_ARF_NET, _BASELINE, "QR-ASP", "LR-ASP", "CR-ASP")
_MAIN_LABELS = (*_RATIO_LABELS, "D-ASP")
_LABELS_BY_TABLE = {
    "INbreast": {
        "Table 1: ablation": ("Focal", "SR-ASP", "SD-ASP", _BASELINE, "VR-ASP"),
        "Table 2: R-ASP": _RATIO_LABELS,
        "Table 4: D-ASP": _MAIN_LABELS,
        "Figure 4, as a table: number of clusters": ("CR-ASP", _THREE_CLUSTERS),
    },
    "CBIS-DDSM": {"Table 3: R-ASP": _RATIO_LABELS, "Table 5: D-ASP": _MAIN_LABELS},
}
_TABLE_NOTE = "Percent, pooled over pixels unless stated. The published values of the ARF-style network are ARF-Net's."


def select_protocol(manifest: Path) -> Protocol:
    """Return the CBIS-DDSM protocol if `manifest` has test rows, and otherwise INbreast's five folds by patient."""
    has_test_split = any(case.split == "test" for case in read_manifest(manifest))
    data_set, recipe, fold_count = (
        ("CBIS-DDSM", "asp-cbis", None) if has_test_split else ("INbreast", "asp-inbreast", 5)
    )
    return Protocol(data_set, recipe, fold_count, partial(_label_methods, data_set), partial(_build_sections, data_set))


def _label_methods(data_set: str, recipe: Recipe) -> dict[str, Method]:
    required_labels = {label for labels in _LABELS_BY_TABLE[data_set].values() for label in labels}
    methods = {
        label: Method(network=recipe.network.name, loss=loss)
        for label, loss in _LOSS_BY_LABEL.items()
        if label in required_labels
    }
    return methods | {_ARF_NET: Method(network="arf-net", loss="hybrid")}


def _build_sections(data_set: str, scores_by_label: Mapping[str, MethodScores], directory: Path) -> list[Section]:
    sections = [
        Section(title, _build_table(data_set, labels, scores_by_label), note=_TABLE_NOTE)
        for title, labels in _LABELS_BY_TABLE[data_set].items()
    ]
    baseline = scores_by_label[_BASELINE]
    sections += [_plot_mass_ratios(baseline, directory), _plot_densities(baseline, directory)]
    overlay_figures = {
        5: ("small and large masses", ["small", "large"]),
        6: ("one image of each density", [f"density-{density}" for density in range(1, 5)]),
    }
    for number, (subject, names) in overlay_figures.items():
        if tiles := _collect_overlays(names, scores_by_label):
            filename = f"figure-{number}.png"
            save_contact_sheet(directory / filename, tiles, OVERLAY_LEGEND, columns=len(_MAIN_LABELS))
            sections.append(Section(f"Figure {number}: {subject}", image=filename))
    return sections


def _build_table(data_set: str, labels: Sequence[str], scores_by_label: Mapping[str, MethodScores]) -> list[list[str]]:
    header = ["Method"]
    for heading in _HEADING_BY_METRIC.values():
        header += [heading, f"{heading}, published"]
    table = [[*header, "DSC per image"]]
    for label in labels:
        scores, published, row = scores_by_label[label], _PUBLISHED[data_set].get(label), [label]
        for index, metric in enumerate(_HEADING_BY_METRIC):
            row += [format_percentage(scores, f"{metric}_pooled"), f"{published[index]:.2f}" if published else ""]
        table.append([*row, format_percentage(scores, "dice_mean")])
    return table


def _plot_mass_ratios(scores: MethodScores, directory: Path) -> Section:
    filename = "figure-2.png"
    counts = scores.counts[scores.seeds == scores.seeds[0]]
    percentages = 100 * (counts[:, 0] + counts[:, 2]) / counts.sum(axis=1)
    with open_figure(directory / filename, size=(5, 2.4)) as (axes,):
        axes.boxplot(percentages, orientation="horizontal", showmeans=True, tick_labels=[""])
        axes.set(xlabel="mass ratio, % of the image")
    median, mean = np.median(percentages), percentages.mean()
    note = f"{len(percentages)} test images: median {median:.2f}%, mean {mean:.2f}% (triangle)."
    return Section("Figure 2: distribution of mass ratios", image=filename, note=note)


def _plot_densities(scores: MethodScores, directory: Path) -> Section:
    filename = "figure-3.png"
    counts = Counter(case.density for case in scores.runs[0].cases)
    with open_figure(directory / filename) as (axes,):
        axes.bar(["1", "2", "3", "4", "unlabelled"], [counts[density] for density in (1, 2, 3, 4, None)])
        axes.set(xlabel="ACR density", ylabel="images")
    return Section("Figure 3: distribution of densities", image=filename, note="Images of all splits.")


def _collect_overlays(
    names: Sequence[str], scores_by_label: Mapping[str, MethodScores]
) -> list[tuple[str, np.ndarray]]:
    """One row of tiles for each overlay that exists, from the first fold that has it."""
    tiles = []
    for name in names:
        for label in _MAIN_LABELS:
            paths = (run.get_overlay_path(name) for run in scores_by_label[label].runs)
            if path := next(filter(Path.exists, paths), None):
                with Image.open(path) as image:
                    tiles.append((f"{label}\n{name.replace('-', ' ')}", np.asarray(image)))
    return tiles
