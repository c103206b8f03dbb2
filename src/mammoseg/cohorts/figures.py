"""The participant flow diagram and the prevalence plot, each as a PNG and an SVG file."""

import textwrap
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mammoseg.cohorts.participant_flow import ANALYSED, INCLUDED
from mammoseg.cohorts.prevalence import PrevalenceTable, Stratum
from mammoseg.cohorts.summary import CohortSummary, TaskSummary
from mammoseg.outputs.plotting import open_figure

FLOW_FIGURE = "flow.png"
PREVALENCE_FIGURE = "prevalence.png"
FIGURE_FILES = (FLOW_FIGURE, "flow.svg", PREVALENCE_FIGURE, "prevalence.svg")

_FONT_POINTS = 9
_LINE_INCHES = 0.17
_FLOW_WIDTH_INCHES = 7.5
_MAX_LINE_CHARACTERS = 52
_MAIN_X, _SIDE_X = 0.22, 0.5  # the center of the main boxes and the left edge of the others, as fractions of the width
_FLOW_MARGIN_INCHES = 0.35
_FOREST_WIDTH_INCHES = 5.4
_FOREST_ROW_INCHES = 0.21
_FOREST_MARGIN_INCHES = 0.6
_FOREST_LABEL_FRACTION = 0.45
_MAX_LEVEL_CHARACTERS = 18
_MAX_PLOTTED_LEVELS = 15  # the largest of each factor; prevalence.csv has them all


@dataclass(frozen=True)
class _FlowStage:
    """A box of the diagram, and the box of exclusions that branches off the arrow below it."""

    lines: list[str]
    exclusion_lines: list[str]


def write_figures(directory: Path, summary: CohortSummary) -> None:
    """Write the flow diagram, and the prevalence plot if any finding was measured.

    Both use fixed margins, since automatic layout of so many labels takes longer than a small cohort does.

    Args:
        directory: The directory to write into.
        summary: The cohort's aggregates.
    """
    title = "Includes simulated images: not a real cohort" if summary.flow.simulated_file_count else ""
    _write_flow_diagram(directory / FLOW_FIGURE, _build_flow_stages(summary), title)
    if summary.measured_findings:
        _write_prevalence_plot(directory / PREVALENCE_FIGURE, summary.measured_findings, title)


def _write_flow_diagram(path: Path, stages: list[_FlowStage], title: str) -> None:
    """The vertical unit is one line of text."""
    gaps = [len(stage.exclusion_lines) + 3 for stage in stages[:-1]] + [0]
    total_lines = sum(len(stage.lines) + 1 for stage in stages) + sum(gaps)
    box_style = {"boxstyle": "square,pad=0.5", "facecolor": "white", "edgecolor": "black", "linewidth": 0.8}
    arrow_style = {"arrowstyle": "-|>", "color": "black", "linewidth": 0.8, "shrinkA": 0, "shrinkB": 0}
    text_style = {"va": "center", "fontsize": _FONT_POINTS, "bbox": box_style, "linespacing": 1.36}
    height = _LINE_INCHES * total_lines + 2 * _FLOW_MARGIN_INCHES
    with open_figure(path, size=(_FLOW_WIDTH_INCHES, height), title=title, for_print=True) as (axes,):
        axes.figure.set_layout_engine(None)
        axes.set_position((0, _FLOW_MARGIN_INCHES / height, 1, _LINE_INCHES * total_lines / height))
        axes.set(xlim=(0, 1), ylim=(total_lines, 0))
        axes.set_axis_off()
        top = 0
        for stage, gap in zip(stages, gaps, strict=True):
            bottom = top + len(stage.lines) + 1
            axes.text(_MAIN_X, (top + bottom) / 2, "\n".join(stage.lines), ha="center", **text_style)
            if gap:
                axes.annotate("", (_MAIN_X, bottom + gap), (_MAIN_X, bottom - 1), arrowprops=arrow_style, zorder=0)
            if stage.exclusion_lines:
                branch_y = bottom + gap / 2
                axes.annotate("", (_SIDE_X - 0.01, branch_y), (_MAIN_X, branch_y), arrowprops=arrow_style)
                axes.text(_SIDE_X, branch_y, "\n".join(stage.exclusion_lines), ha="left", **text_style)
            top = bottom + gap


def _build_flow_stages(summary: CohortSummary) -> list[_FlowStage]:
    flow = summary.flow
    patient_lines = [
        f"Files analysed (n = {flow.files[ANALYSED]:,})",
        f"Examinations (n = {flow.studies.total():,})",
        f"Patients (n = {flow.patients.total():,})",
    ]
    known_lines = []
    unknown_lines = []
    for task_summary in summary.measured_findings:
        label = task_summary.task.label
        overall = task_summary.prevalence.overall
        known_lines.append(f"{label}: present in {overall.present_count:,} of {overall.known_count:,}")
        unknown_counts = Counter({str(status): n for status, n in overall.status_counts.items() if not status.is_known})
        unknown_lines += _format_exclusions(f"{label} unknown", unknown_counts)
    stages = [
        _FlowStage([f"Files (n = {flow.files.total():,})"], _format_exclusions("Files excluded", flow.files, ANALYSED)),
        _FlowStage(patient_lines, _format_exclusions("Patients excluded", flow.patients, INCLUDED)),
        _FlowStage([f"Patients included (n = {flow.patients[INCLUDED]:,})", "with one index exam each"], unknown_lines),
    ]
    return [*stages, _FlowStage(known_lines, [])] if known_lines else stages


def _format_exclusions(title: str, counts: Counter[str], retained_heading: str = "") -> list[str]:
    exclusions = [(reason, count) for reason, count in counts.most_common() if reason != retained_heading]
    if not exclusions:
        return []
    lines = [f"{title} (n = {sum(count for _, count in exclusions):,})"]
    for reason, count in exclusions:
        reason_lines = textwrap.wrap(reason, _MAX_LINE_CHARACTERS - 12, initial_indent="• ", subsequent_indent="   ")
        lines += [*reason_lines[:-1], f"{reason_lines[-1]} (n = {count:,})"]
    return lines


def _write_prevalence_plot(path: Path, findings: list[TaskSummary], title: str) -> None:
    """Draw a forest plot for each finding. All have the same strata, so their rows are aligned."""
    rows_by_finding = [_list_forest_rows(finding.prevalence) for finding in findings]
    plot_height = _FOREST_ROW_INCHES * len(rows_by_finding[0])
    height = plot_height + 2 * _FOREST_MARGIN_INCHES
    panel_width = 1 / len(findings)
    size = (_FOREST_WIDTH_INCHES, height)
    with open_figure(path, columns=len(findings), size=size, title=title, for_print=True) as panels:
        panels[0].figure.set_layout_engine(None)
        for index, (axes, finding, rows) in enumerate(zip(panels, findings, rows_by_finding, strict=True)):
            left = (index + _FOREST_LABEL_FRACTION) * panel_width
            width = (0.96 - _FOREST_LABEL_FRACTION) * panel_width
            axes.set_position((left, _FOREST_MARGIN_INCHES / height, width, plot_height / height))
            axes.set_title(finding.task.title, y=1.0)
            _draw_forest_plot(axes, rows)


def _list_forest_rows(table: PrevalenceTable) -> list[tuple[str, Stratum | None]]:
    """Return the label and the stratum of each row. A factor's heading has no stratum."""
    rows: list[tuple[str, Stratum | None]] = [("All", table.overall)]
    for factor, strata in table.get_strata().items():
        rows.append((factor, None))
        largest_levels = sorted(strata, key=lambda level: strata[level].known_count)[-_MAX_PLOTTED_LEVELS:]
        for level, stratum in strata.items():
            if level in largest_levels:
                rows.append((level[:_MAX_LEVEL_CHARACTERS], stratum))
    return rows


def _draw_forest_plot(axes: Any, rows: list[tuple[str, Stratum | None]]) -> None:
    label_style = {"transform": axes.get_yaxis_transform(), "ha": "right", "va": "center", "fontsize": _FONT_POINTS}
    estimates = {}
    for position, (label, stratum) in enumerate(rows):
        if stratum is None:
            axes.text(-0.03, position, label, fontweight="bold", **label_style)
            continue
        axes.text(-0.03, position, f"{label} ({stratum.present_count:,}/{stratum.known_count:,})", **label_style)
        if stratum.known_count:
            estimates[position] = stratum.estimate_prevalence()
    positions = list(estimates)
    lower_bounds = [100 * estimate.low for estimate in estimates.values()]
    upper_bounds = [100 * estimate.high for estimate in estimates.values()]
    axes.hlines(positions, lower_bounds, upper_bounds)
    axes.plot([100 * estimate.value for estimate in estimates.values()], positions, "o", markersize=4, clip_on=False)
    x_limit = min(100, 1.05 * max(upper_bounds, default=100))
    axes.set(xlim=(0, x_limit), ylim=(len(rows) - 0.5, -0.5), yticks=[], xlabel="Prevalence, % (95% CI)")
    axes.grid(axis="x", color="0.9")
    axes.set_axisbelow(True)
