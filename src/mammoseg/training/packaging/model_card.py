"""The provenance that a new model's card records."""

from collections.abc import Sequence
from pathlib import Path

from mammoseg.datasets.manifest import Case
from mammoseg.datasets.splits import get_patient_key
from mammoseg.evaluation.leakage import compute_training_digests
from mammoseg.inference.model_card import ModelCard
from mammoseg.tasks.registry import get_task
from mammoseg.training.recipe import Recipe

# This sentence is the only record, in the cards of every release, that a model is unfinished. Do not reword it.
_UNFINISHED_LIMIT = "Training stopped at its time budget, before its last epoch."
_SIMULATION_LIMIT = "Metrics on simulated arteries are not clinical accuracy."


def is_unfinished(card: ModelCard) -> bool:
    """Return whether the model of `card` was exported before its run's last epoch."""
    return _UNFINISHED_LIMIT in card.limits


def describe_cases(cases: Sequence[Case]) -> str:
    """Return the numbers of images, patients and simulated images in `cases`, as a phrase."""
    description = f"{len(cases)} images of {len(set(map(get_patient_key, cases)))} patients"
    if simulated_count := _count_simulated(cases):
        description += f", {simulated_count} of them SIMULATED"
    return description


def make_card(
    recipe: Recipe, starting_card: ModelCard | None, cases: Sequence[Case], manifest_path: Path, *, finished: bool
) -> ModelCard:
    """Make a card without metrics, with the recipe's own operating point.

    Args:
        recipe: The run's recipe.
        starting_card: The card of the model that was fine-tuned, if any.
        cases: The run's rows, of all splits.
        manifest_path: The manifest, whose file name describes the data unless the recipe does.
        finished: Whether the run completed its last epoch.
    """
    training_cases = [case for case in cases if case.split == "train"]
    limits = list(recipe.card.limits)
    if recipe.simulation.arteries or _count_simulated([case for case in cases if case.split != "test"]):
        limits.append(_SIMULATION_LIMIT)
    if not finished:
        limits.append(_UNFINISHED_LIMIT)
    card = ModelCard(
        name=recipe.name,
        task=recipe.task,
        outputs=dict(get_task(recipe.task).outputs),
        preparation=recipe.preprocessing,
        inference=recipe.inference,
        decision=recipe.postprocessing,
        network={"name": recipe.network.name, **recipe.network.options},
        training_data=_describe_training_data(recipe, training_cases, manifest_path),
        terms=recipe.card.terms,
        caveat=recipe.card.caveat,
        limits=tuple(dict.fromkeys(limits)),
        trained_on=" ".join(sorted(compute_training_digests(case.image for case in training_cases))),
    )
    return _inherit_provenance(card, starting_card) if starting_card else card


def _describe_training_data(recipe: Recipe, cases: Sequence[Case], manifest_path: Path) -> str:
    if not recipe.card.training_data:
        ending = ", with simulated arteries." if recipe.simulation.arteries else "."
        return f"{manifest_path.name}: {describe_cases(cases)}{ending}"
    if simulated_count := _count_simulated(cases):
        return f"{recipe.card.training_data} {simulated_count} of its {len(cases)} training images are SIMULATED."
    return recipe.card.training_data


def _inherit_provenance(card: ModelCard, starting_card: ModelCard) -> ModelCard:
    """The starting model's data, terms and limits still apply after fine-tuning."""
    caveat = starting_card.caveat
    if card.caveat not in caveat:
        caveat = f"{card.caveat} Its starting model: {caveat}"
    inherited_limits = [limit for limit in starting_card.limits if limit != _UNFINISHED_LIMIT]
    update = {
        "training_data": f"{card.training_data} Fine-tuned from {starting_card.name}, which was trained on: "
        f"{starting_card.training_data}",
        "terms": f"{card.terms} The starting model's terms also apply: {starting_card.terms}",
        "caveat": caveat,
        "limits": tuple(dict.fromkeys([*card.limits, *inherited_limits])),
        "bands": starting_card.bands,
        "test_scorings": starting_card.test_scorings,
        "trained_on": " ".join(sorted({*card.trained_on.split(), *starting_card.trained_on.split()})),
    }
    return card.model_copy(update=update)


def _count_simulated(cases: Sequence[Case]) -> int:
    return sum(case.matches({"simulated": 1}) for case in cases)
