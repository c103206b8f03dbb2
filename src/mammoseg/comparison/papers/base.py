"""What the papers' reproductions have in common."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mammoseg.comparison.method import Method
from mammoseg.comparison.method_scores import MethodScores
from mammoseg.comparison.table_formats import TextTable
from mammoseg.training.recipe import Recipe


@dataclass(frozen=True)
class Section:
    """One of a paper's tables or figures.

    Attributes:
        title: Its number in the paper, and its subject.
        table: Its rows, if it is a table.
        image: Its file name, if it is a figure.
        note: A sentence on how to read it.
    """

    title: str
    table: TextTable = ()
    image: str = ""
    note: str = ""


@dataclass(frozen=True)
class Protocol:
    """A paper's experiment on one data set.

    Attributes:
        data_set: The data set on which the published values were measured.
        recipe: The packaged recipe with the paper's constants.
        fold_count: The number of cross-validation folds, or None to use the manifest's split.
        label_methods: Given the loaded recipe, returns the methods by their label. The first is the baseline.
        build_sections: Given the scores by label and a directory for figures, returns the tables and figures.
    """

    data_set: str
    recipe: str
    fold_count: int | None
    label_methods: Callable[[Recipe], dict[str, Method]]
    build_sections: Callable[[Mapping[str, MethodScores], Path], Sequence[Section]]


def format_percentage(scores: MethodScores, metric: str) -> str:
    """Format one of the metrics of `scores` in percent, with its interval."""
    return f"{scores.metrics[metric]:.2%}".replace("%", "")
