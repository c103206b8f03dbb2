"""Running `analyze` with a BAC model, and turning its results into the metrics of a model card."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from scoring.common import report_estimates

import mammoseg
from mammoseg.datasets.manifest import Case, write_manifest
from mammoseg.inference.model_card import ReportedMetric
from mammoseg.metrics.bootstrap import Estimate
from mammoseg.metrics.proportion import estimate_proportion
from mammoseg.tasks.bac.task import BacResult

POSITIVE_GRADES = ("mild", "moderate", "severe")


@dataclass(frozen=True)
class Scorer:
    """One model on one part of the data.

    Attributes:
        model_directory: The model.
        output_directory: The parent of the results directories.
        patient_group: The patients that each metric's `data` names, such as `test patients`.
        metric_suffix: The end of each metric's name, such as ` of SCU-Net`.
    """

    model_directory: Path
    output_directory: Path
    patient_group: str
    metric_suffix: str = ""

    def run_analysis(self, name: str, cases: Sequence[Case]) -> mammoseg.Results:
        """Analyse the cases with default settings, into the results directory `name`."""
        manifest = self.output_directory / f"{name}.csv"
        write_manifest(manifest, cases)
        results = mammoseg.analyze(
            manifest, self.output_directory / name, task="bac", bac_model=self.model_directory, report=False
        )
        if results.errors:
            raise SystemExit(results.errors[0].message)
        return results

    def measure_cases(self, name: str, cases: Sequence[Case]) -> dict[Case, BacResult]:
        """Return the result of each case that quality control accepted."""
        return match_results(cases, self.run_analysis(name, cases))

    def report(
        self, data: str, metric: str, estimate: Estimate | float, labels: str = "model-labelled"
    ) -> ReportedMetric:
        """Return a card entry. `data` has the form `Table: row`, and `labels` says who made the reference labels."""
        if not isinstance(estimate, Estimate):
            estimate = Estimate.from_value(float(estimate))
        (reported,) = report_estimates(
            f"{data} ({self.patient_group}, {labels})", {metric + self.metric_suffix: estimate}
        )
        return reported


def match_results(cases: Sequence[Case], results: mammoseg.Results) -> dict[Case, BacResult]:
    """Pair each case with its BAC result, leaving out those that have none."""
    return {case: record.bac for case, record in zip(cases, results, strict=True) if record.bac}


def estimate_graded_fraction(cases: Sequence[Case], results: dict[Case, BacResult]) -> Estimate:
    """Return the fraction of the cases that are graded mild or above. A case without a result is not graded."""
    is_graded = [case in results and results[case].burden.grade in POSITIVE_GRADES for case in cases]
    return estimate_proportion(is_graded, patients=[case.patient for case in cases])
