"""Rewrite the tables of docs/TASK-model.md from the bundled model's card.

    python scripts/card_tables.py mass|bac|density

A metric's `data` reads `Table: row (source)`, and its name may end in `of MODEL`. In the page, a table follows the line
`<!-- card: Table -->`, with one row for each metric, or `<!-- card: Table, wide -->`, with one column for each.
"""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

from mammoseg.inference.model_card import ReportedMetric, get_bundled_model_directory, read_card

_DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
_TABLE_PATTERN = re.compile(r"(?P<marker><!-- card: (?P<name>.*?)(?P<wide>, wide)? -->\n)(\|.*\n)*")

_HEADINGS = {
    "lesions_found": "Lesion sensitivity",
    "dice_mean": "Dice per image",
    "dice_pooled": "Pooled Dice",
    "false_marks_per_image": "False positives per image",
    "marks_per_mass_free_image": "False positives per mass-free image",
    "mass_free_women_marked": "Patient-level false-positive rate",
    "froc_mean_sensitivity": "Mean over 0.05 to 0.5",
    "grade_kappa": "Quadratic weighted kappa",
    "grade_kappa_linear": "Linear weighted kappa",
    "grade_accuracy": "Accuracy",
    "auc": "AUC",
}
# The first pattern that a metric's name matches gives its format. Other metrics are percentages.
_FORMATS = {
    r"^count": ".0f",
    r"_mm2$": ".1f",
    r"^(auc|dice_pooled)$": ".3f",
    r"dice|kappa|spearman|calibration_error|score_change|marks_per": ".2f",
}


def format_value(metric: ReportedMetric, name: str) -> str:
    """Format a metric and its interval. `name` is the metric's name without the model."""
    percentage_format = ".0%" if metric.interval else ".1%"
    spec = next((spec for pattern, spec in _FORMATS.items() if re.search(pattern, name)), percentage_format)
    if metric.interval is None:
        return f"{metric.value:z{spec}}"
    low, high = metric.interval
    return f"{metric.value:z{spec}} ({low:z{spec}} to {high:z{spec}})"


def format_table(table_name: str, metrics: Sequence[ReportedMetric], *, is_wide: bool) -> str:
    """Return the Markdown table of the metrics whose `data` starts with `table_name`."""
    rows: dict[tuple[str, ...], dict[str, str]] = {}
    for metric in metrics:
        match = re.fullmatch(rf"{re.escape(table_name)}: (.*) \([^()]*\)", metric.data)
        if not match:
            continue
        name, _, model = metric.metric.partition(" of ")
        heading = _HEADINGS.get(name, name.replace("_", " ").capitalize())
        key, column = ((match[1],), heading) if is_wide else ((match[1], heading), model or "mammoseg")
        rows.setdefault(key, {})[column] = format_value(metric, name)

    columns = list(dict.fromkeys(column for fields in rows.values() for column in fields))
    header = ["Data", *columns] if is_wide else ["Data", "Metric", *columns]
    lines = [header, ["---"] * len(header)]
    lines += [[*key, *(fields.get(column, "") for column in columns)] for key, fields in rows.items()]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def render_page(task: str) -> tuple[Path, str]:
    """Return the path of a task's model page, and its text with current tables."""
    path = _DOCS_DIRECTORY / f"{task}-model.md"
    metrics = read_card(get_bundled_model_directory(task)).results

    def replace_table(match: re.Match[str]) -> str:
        return match["marker"] + format_table(match["name"], metrics, is_wide=bool(match["wide"]))

    return path, _TABLE_PATTERN.sub(replace_table, path.read_text(encoding="utf-8"))


def update_manual(task: str) -> None:
    """Rewrite the tables in the model page of `task`."""
    path, text = render_page(task)
    path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    update_manual(sys.argv[1])
