"""The result of an evaluation, and the accumulator that collects it."""

import math
from dataclasses import dataclass, field

from mammoseg.core.errors import MammosegError
from mammoseg.datasets.manifest import Case
from mammoseg.evaluation.image_scores import ImageScores
from mammoseg.evaluation.scoring import ScoredCase
from mammoseg.metrics.bootstrap import Metrics
from mammoseg.metrics.curves import ProbabilityHistogram

EXAMPLE_COUNT = 6  # of the best cases, and of the worst


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` returns. With two models, it is the first one's.

    Attributes:
        data: A description of the predictions and the images.
        metrics: Each metric's value and 95% interval.
        subgroups: The same for each (column, value).
        images: Each image's scores.
        errors: The message of each image that failed.
        second: The second model's evaluation.
        differences: The second model's metrics minus the first's.
    """

    data: str
    metrics: Metrics
    subgroups: dict[tuple[str, str], Metrics]
    images: list[ImageScores]
    errors: list[str]
    second: "Evaluation | None" = None
    differences: Metrics = field(default_factory=dict)

    def summary(self) -> str:
        """Format the metrics for the terminal."""
        sections = [_format_metrics(self.data, self.metrics)]
        if self.second:
            sections.append(self.second.summary())
            sections.append(_format_metrics("Paired difference: the second model minus the first", self.differences))
        return "\n".join(sections)


def _format_metrics(heading: str, metrics: Metrics) -> str:
    return "\n".join([heading, *(f"  {name:<27}{estimate:.3f}" for name, estimate in metrics.items())])


@dataclass
class ScoreAccumulator:
    """Retains every image's scores, and the overlays of only the best and the worst.

    Attributes:
        histogram: The sum of the pixel histograms, or None once an image has had none.
        examples: The cases with the highest and the lowest Dice, in descending order.
    """

    cases: list[Case] = field(default_factory=list)
    images: list[ImageScores] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    histogram: ProbabilityHistogram | None = field(default_factory=ProbabilityHistogram)
    examples: list[ScoredCase] = field(default_factory=list)

    def add(self, case: Case, outcome: ScoredCase | MammosegError) -> None:
        """Add the scores, or the error, that is the `outcome` of `case`."""
        if isinstance(outcome, MammosegError):
            self.errors.append(str(outcome))
            return
        self.cases.append(case)
        self.images.append(outcome.scores)
        self.histogram = self.histogram + outcome.histogram if self.histogram and outcome.histogram else None
        if not math.isnan(outcome.scores.dice):
            self.examples = sorted([*self.examples, outcome], key=lambda example: -example.scores.dice)
            del self.examples[EXAMPLE_COUNT:-EXAMPLE_COUNT]
