"""The experimental design of a comparison: which runs it needs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mammoseg.comparison.method import Method
from mammoseg.comparison.run import Run
from mammoseg.datasets.manifest import Case
from mammoseg.training.fine_tuning import StartingModel
from mammoseg.training.recipe import Recipe


@dataclass(frozen=True)
class Design:
    """Every method runs on each fold with each seed.

    A method with a grid of options is searched in each fold, with the first seed. That fold's own validation images
    select, since the other folds' validation images include its test images. The other seeds repeat the selection.

    Attributes:
        recipe: The settings that all runs share.
        starting_model: The model that is fine-tuned, if any.
        folds: For each fold, the rows with their splits.
        seed_count: The number of seeds.
        directory: The output directory.
        exports_models: Make each run a model directory.
    """

    recipe: Recipe
    starting_model: StartingModel | None
    folds: Sequence[Sequence[Case]]
    seed_count: int
    directory: Path
    exports_models: bool
    _run_cache: dict[tuple[Method, int, int], Run] = field(default_factory=dict)
    _selection_cache: dict[tuple[Method, int], Method] = field(default_factory=dict)

    def list_pending_runs(self, methods: Sequence[Method]) -> list[Run]:
        """Return the incomplete runs of `methods`, in order. Those after an unfinished search are placeholders."""
        run_by_directory = {run.directory: run for method in methods for run in self._list_required_runs(method)}
        return [run for run in run_by_directory.values() if not run.is_complete]

    def is_tested(self, method: Method) -> bool:
        """Return whether every run of `method` has its test scores."""
        return all(run.is_tested for run in self._list_required_runs(method))

    def list_reported_runs(self, method: Method) -> list[Run]:
        """Return the runs of `method` whose test scores are reported, by seed and then by fold."""
        return [
            self._get_run(self._select_candidate(method, fold), fold, seed_index)
            for seed_index in range(self.seed_count)
            for fold in range(len(self.folds))
        ]

    def _list_required_runs(self, method: Method) -> list[Run]:
        search_runs = [run for fold in range(len(self.folds)) for run in self._list_search_runs(method, fold)]
        return [*search_runs, *self.list_reported_runs(method)]

    def _list_search_runs(self, method: Method, fold: int) -> list[Run]:
        return [self._get_run(candidate, fold, 0) for candidate in method.expand_grid()]

    def _select_candidate(self, method: Method, fold: int) -> Method:
        """The first candidate wins a tie, and is the placeholder until the search is complete."""
        if (method, fold) not in self._selection_cache:
            runs = self._list_search_runs(method, fold)
            if len(runs) == 1 or not all(run.is_tested for run in runs):
                return runs[0].method
            self._selection_cache[method, fold] = max(runs, key=Run.read_validation_score).method
        return self._selection_cache[method, fold]

    def _get_run(self, method: Method, fold: int, seed_index: int) -> Run:
        key = method, fold, seed_index
        if key not in self._run_cache:
            seed = self.recipe.training.seed + seed_index
            recipe = method.apply_to(self.recipe).override(f"training.seed={seed}")
            self._run_cache[key] = Run(
                method, fold, seed, self.folds[fold], recipe, self.starting_model, self.directory, self.exports_models
            )
        return self._run_cache[key]
