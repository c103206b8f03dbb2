"""The result of a validation, and its summary for the terminal."""

from dataclasses import dataclass

from mammoseg.metrics.bootstrap import Estimate, Metrics
from mammoseg.validation.area_agreement import AreaPair
from mammoseg.validation.read_metrics import COHORT_PREFIX, CountedEstimate
from mammoseg.validation.reads.read import Read, format_status_counts

READERS_PREFIX = "readers_"  # of a metric of inter-reader agreement
METRIC_TITLES = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "Positive predictive value",
    "npv": "Negative predictive value",
    "auc": "Area under the ROC curve",
    "kappa": "Kappa, positive or negative",
    "grade_kappa": "Quadratic weighted kappa",
    "grade_kappa_linear": "Linear weighted kappa",
    "accuracy": "Accuracy",
    "prevalence": "Prevalence, by the reads",
}
AREA_METRIC_TITLES = {
    "area_icc": "Intraclass correlation",
    "area_bias_mm2": "Bias, mm²",
    "area_lower_limit_mm2": "Lower limit, mm²",
    "area_upper_limit_mm2": "Upper limit, mm²",
}


@dataclass(frozen=True)
class Validation:
    """What `validate` returns.

    Attributes:
        task: The task's name.
        data: A description of the models and the reads.
        metrics: Each metric's value and 95% interval.
        subgroups: The same for each (column, value).
        subgroup_sizes: The number of cases in each subgroup.
        readers: The agreement of each two readers.
        reads: Every read, with its status.
        areas: The model's and the reader's area on each corrected image.
        notes: Which columns were used, and how the reads were counted.
        warnings: What may make the metrics misleading.
        model_ids: The compared models.
        caveats: The caveats on their cards.
    """

    task: str
    data: str
    metrics: Metrics
    subgroups: dict[tuple[str, str], Metrics]
    subgroup_sizes: dict[tuple[str, str], int]
    readers: dict[tuple[str, str], Metrics]
    reads: list[Read]
    areas: list[AreaPair]
    notes: list[str]
    warnings: list[str]
    model_ids: list[str]
    caveats: list[str]

    @property
    def is_weighted(self) -> bool:
        """Whether there are metrics that are weighted to the cohort."""
        return COHORT_PREFIX + "sensitivity" in self.metrics

    def summary(self) -> str:
        """Format the metrics, the counts of reads, the notes and the warnings for the terminal."""
        lines = [self.data]
        if self.is_weighted:
            lines.append(f"  {'':<29}{'These cases':<38}Weighted to the cohort")
        lines += _format_metrics(self.metrics, METRIC_TITLES)
        for column in dict.fromkeys(name for read in self.reads for name in read.details.covariates):
            lines.append(f"Sensitivity, and specificity, by predicted {column}")
            prefix = COHORT_PREFIX if self.is_weighted else ""
            for (subgroup_column, value), metrics in self.subgroups.items():
                if subgroup_column == column and prefix + "sensitivity" in metrics:
                    sensitivity, specificity = metrics[prefix + "sensitivity"], metrics[prefix + "specificity"]
                    lines.append(f"  {value:<29}{format_estimate(sensitivity, 3):<38}{format_estimate(specificity, 3)}")
        if self.readers:
            titles = {READERS_PREFIX + name: title for name, title in METRIC_TITLES.items()}
            lines += ["Between readers", *_format_metrics(self.metrics, titles)]
        if self.areas:
            lines.append(f"Area on {len(self.areas)} corrected images, model minus reader")
            lines += _format_metrics(self.metrics, AREA_METRIC_TITLES)
        lines += [*format_status_counts(self.reads), *self.notes]
        lines += [f"Warning: {warning}" for warning in self.warnings]
        return "\n".join(lines)


def format_estimate(estimate: Estimate, digits: int = 2) -> str:
    """Format `estimate` with `digits` decimals, followed by its counts if it has them."""
    text = format(estimate, f".{digits}f")
    if isinstance(estimate, CountedEstimate) and estimate.denominator:
        return f"{text}, {estimate.numerator:.10g} of {estimate.denominator:.10g}"
    return text


def _format_metrics(metrics: Metrics, titles: dict[str, str]) -> list[str]:
    lines = []
    for name, title in titles.items():
        if name in metrics:
            weighted = metrics.get(COHORT_PREFIX + name)
            weighted_text = format_estimate(weighted, 3) if weighted else ""
            lines.append(f"  {title:<29}{format_estimate(metrics[name], 3):<38}{weighted_text}".rstrip())
    return lines
