"""The user's options for post-processing and grading. Changing one needs no new network run."""

from collections.abc import Iterable, Sequence
from typing import Self

from mammoseg.core.errors import MammosegError
from mammoseg.core.schema import Schema
from mammoseg.inference.model_card import ModelCard
from mammoseg.tasks.bac.grades import BAC_SCALE


class AnalysisOptions(Schema):
    """Overrides by task name. A task without an entry uses its model's value, or else its own default.

    Attributes:
        grade_thresholds: The thresholds of the task's grade scale.
        min_confidence: The confidence threshold of a detection.
    """

    grade_thresholds: dict[str, tuple[float, ...]] = {}
    min_confidence: dict[str, float] = {}

    @classmethod
    def from_arguments(cls, bac_bands: Sequence[float] | None = None, mass_confidence: float | None = None) -> Self:
        """Validate the keyword arguments of the command line and the Python API.

        Args:
            bac_bands: The largest mild and moderate BAC areas, in mm².
            mass_confidence: The confidence threshold of a mass detection.
        """
        grade_thresholds, min_confidence = {}, {}
        if bac_bands is not None:
            grade_thresholds["bac"] = BAC_SCALE.validate_thresholds(bac_bands)
        if mass_confidence is not None:
            if not 0 <= mass_confidence <= 1:
                raise MammosegError(f"mass_confidence must be in [0, 1], got {mass_confidence}")
            min_confidence["mass"] = mass_confidence
        return cls(grade_thresholds=grade_thresholds, min_confidence=min_confidence)


def apply_model_thresholds(options: AnalysisOptions, cards: Iterable[ModelCard]) -> AnalysisOptions:
    """Return `options` with each model's grade thresholds, for the tasks for which the user has specified none.

    Args:
        options: The user's options.
        cards: The cards of the models that will run.
    """
    model_thresholds = {card.task: card.bands for card in cards if card.bands}
    return options.model_copy(update={"grade_thresholds": model_thresholds | options.grade_thresholds})
