"""The metrics that `mammoseg validate` wrote, read back so that methods.md can cite them."""

import math
from dataclasses import dataclass
from pathlib import Path

from mammoseg.core.errors import MammosegError
from mammoseg.core.filesystem import unescape_csv_text
from mammoseg.metrics.bootstrap import Estimate
from mammoseg.tables.reader import read_table
from mammoseg.tasks.registry import TASKS

_METRICS_FILE = "metrics.csv"


@dataclass(frozen=True)
class ValidationMetrics:
    """One validation of one task.

    Attributes:
        path: Its metrics.csv.
        task_name: The validated task.
        model_ids: The validated models, separated by spaces.
        reference_standard: What the reads are, in the user's words, or blank.
        estimates: The defined metrics and counts, by name.
        fractions: The numerator and denominator of each unweighted proportion, by name.
    """

    path: Path
    task_name: str
    model_ids: str
    reference_standard: str
    estimates: dict[str, Estimate]
    fractions: dict[str, tuple[int, int]]

    def get_count(self, name: str) -> int:
        """Return the value of the count row `name`, or 0 if there is none."""
        return int(self.estimates[name].value) if name in self.estimates else 0


def read_validation_metrics(directory: Path) -> ValidationMetrics:
    """Read the metrics of one validation.

    Args:
        directory: The output directory of `mammoseg validate`.
    """
    path = directory / _METRICS_FILE
    rows = [row.fields for row in read_table(path, "metric")]
    try:
        task_name = TASKS[rows[0]["task"]].name
        estimates = {
            row["metric"]: Estimate(*(float(row[name] or math.nan) for name in ("value", "low", "high")))
            for row in rows
            if row["value"]
        }
        fractions = {
            row["metric"]: (int(row["numerator"]), int(row["denominator"])) for row in rows if row["numerator"]
        }
        reference_standard = unescape_csv_text(rows[0]["reference"])
        return ValidationMetrics(path, task_name, rows[0]["models"], reference_standard, estimates, fractions)
    except (LookupError, ValueError):
        raise MammosegError(f"{path}: not as this release's `mammoseg validate` writes it; run that again") from None
