"""`compare`: planning a comparison of networks and losses, and executing its pending runs."""

import json
import math
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from mammoseg.comparison.design import Design
from mammoseg.comparison.method import Method
from mammoseg.comparison.run import Run
from mammoseg.comparison.summary import SUMMARY_FILES, write_summary
from mammoseg.comparison.time_estimate import estimate_training_seconds, format_duration
from mammoseg.core.errors import MammosegError
from mammoseg.core.filesystem import compute_digest, write_file
from mammoseg.core.output_directory import open_output_directory
from mammoseg.core.progress import print_message
from mammoseg.core.types import PathLike
from mammoseg.datasets.manifest import Case
from mammoseg.datasets.splits import get_patient_key, make_folds
from mammoseg.images.io.source import compute_content_digest
from mammoseg.training.builders import build_recipe_loss
from mammoseg.training.data.selection import select_cases, split_cases
from mammoseg.training.engine.global_state import preserve_global_state
from mammoseg.training.recipe import Recipe
from mammoseg.training.resume import plan_run, record_run_config

_CONFIG_FILE, _METHODS_FILE, _CACHE_DIRECTORY = "study.json", "methods.json", "cache"
_OWNED_NAMES = (_CONFIG_FILE, _METHODS_FILE, _CACHE_DIRECTORY, "runs", *SUMMARY_FILES)
_DEFAULT_FOLD_COUNT = 10  # without a test split or `folds`, one of these folds is the test set


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`.

    Attributes:
        rows: The rows of summary.csv: one for each method whose runs have all finished.
        markdown: The conclusion and the main table.
        finished: False if the time budget ran out. The same call then resumes.
        runs: By method name, the runs behind each row.
    """

    rows: list[dict[str, object]]
    markdown: str
    finished: bool
    runs: dict[str, list[Run]] = field(default_factory=dict)


@dataclass(frozen=True)
class ComparisonPlan:
    """A checked comparison, of which nothing has been written yet.

    Attributes:
        manifest: The manifest's path.
        design: The runs.
        methods: The requested methods. The first is the baseline.
        invariants: What must not change between calls, beside the recipe.
        estimated_seconds: The training time of the pending runs.
    """

    manifest: Path
    design: Design
    methods: Sequence[Method]
    invariants: dict[str, object]
    estimated_seconds: float


def compare(
    manifest: PathLike,
    *,
    recipe: str | Path,
    out: PathLike,
    losses: Sequence[str] = (),
    networks: Sequence[str] = (),
    folds: int | None = None,
    seeds: int = 1,
    settings: Iterable[str] = (),
    keep_models: bool = False,
    progress: bool = True,
) -> Comparison:
    """Train and test every network with every loss, as `mammoseg compare` does. The same call resumes.

    Args:
        manifest: The table of images and masks.
        recipe: A packaged recipe's name, or a TOML file.
        out: The output directory.
        losses: Names or import paths, optionally with options. The default is the recipe's. The first is the baseline.
        networks: The same for networks.
        folds: Cross-validate by patient, ignoring the manifest's split.
        seeds: The number of repeats of every run.
        settings: Changes to the recipe. `training.max_minutes` limits this call, not each run.
        keep_models: Make each run a model directory.
        progress: Print progress to standard error.
    """
    start_time = time.monotonic()

    def list_methods(base: Recipe) -> list[Method]:
        pairs = product(networks or [base.network.name], losses or [base.loss.name])
        return [Method(network=network, loss=loss) for network, loss in pairs]

    with preserve_global_state():
        plan = plan_comparison(
            Path(manifest),
            recipe,
            settings,
            Path(out),
            list_methods,
            fold_count=folds,
            seed_count=seeds,
            export_models=keep_models,
            progress=progress,
        )
        print_time_estimate([plan], progress=progress)
        return execute_comparison(plan, start_time, progress=progress)


def plan_comparison(
    manifest: Path,
    recipe_source: str | Path,
    settings: Iterable[str],
    directory: Path,
    list_methods: Callable[[Recipe], Sequence[Method]],
    *,
    fold_count: int | None,
    seed_count: int,
    export_models: bool = False,
    progress: bool,
) -> ComparisonPlan:
    """Check the settings and the data, and time a trial step.

    The arguments are those of `compare`. `list_methods` returns the methods, given the loaded recipe.
    """
    recipe, starting_model = plan_run(recipe_source, settings, directory / _CONFIG_FILE)
    methods = list_methods(recipe)
    if not recipe.is_segmentation:
        raise MammosegError(f"compare needs a segmentation task, got {recipe.task}")
    if recipe.training.devices > 1:
        raise MammosegError(f"compare needs training.devices=1, got {recipe.training.devices}")
    if seed_count < 1:
        raise MammosegError(f"seeds must be at least 1, got {seed_count}")
    if starting_model and any(method.network != recipe.network.name for method in methods):
        raise MammosegError("networks cannot be compared with training.start_from, whose weights fix the network")
    for method in methods:
        for candidate in method.expand_grid():
            build_recipe_loss(candidate.apply_to(recipe))  # raises on an unknown loss or option

    cases = select_cases(manifest, recipe, progress=progress)
    folds = [split_cases(fold, recipe) for fold in _make_test_folds(cases, recipe, fold_count, progress)]
    design = Design(recipe, starting_model, folds, seed_count, directory, export_models)
    invariants: dict[str, object] = {"folds": fold_count, "images": _compute_data_digest(cases)}
    estimated_seconds = estimate_training_seconds(design.list_pending_runs(methods))
    return ComparisonPlan(manifest, design, methods, invariants, estimated_seconds)


def print_time_estimate(plans: Sequence[ComparisonPlan], *, progress: bool) -> None:
    """Print the number of pending runs in `plans` and their duration, if `progress` is set."""
    run_count = sum(len(plan.design.list_pending_runs(plan.methods)) for plan in plans)
    duration = format_duration(sum(plan.estimated_seconds for plan in plans))
    print_message(f"{run_count} runs are pending: about {duration} on this machine, by a trial step.", show=progress)


def execute_comparison(plan: ComparisonPlan, start_time: float, *, progress: bool) -> Comparison:
    """Execute the pending runs, and write the summary of the methods that are complete.

    Args:
        plan: The comparison.
        start_time: The `time.monotonic()` from which `training.max_minutes` counts.
        progress: Print progress to standard error.
    """
    design, directory = plan.design, plan.design.directory
    with open_output_directory(directory, "compare", _OWNED_NAMES) as output_directory:
        record_run_config(
            directory / _CONFIG_FILE, design.recipe, design.starting_model, plan.invariants, allow_any_method=True
        )
        methods = _update_method_list(directory / _METHODS_FILE, plan.methods)
        deadline = start_time + 60 * (design.recipe.training.max_minutes or math.inf)
        is_finished = _execute_pending_runs(plan, deadline, progress=progress)
        if is_finished:
            shutil.rmtree(directory / _CACHE_DIRECTORY, ignore_errors=True)
        runs_by_method = {method: design.list_reported_runs(method) for method in methods if design.is_tested(method)}
        if not runs_by_method:
            return Comparison([], "", is_finished)
        with output_directory.stage_files(SUMMARY_FILES) as staging_directory:
            rows, markdown = write_summary(staging_directory, runs_by_method, plan.manifest)
    return Comparison(rows, markdown, is_finished, {method.name: runs for method, runs in runs_by_method.items()})


def _execute_pending_runs(plan: ComparisonPlan, deadline: float, *, progress: bool) -> bool:
    """Returns whether none remains. Every call advances by at least one training step."""
    design = plan.design
    # The list is computed again after each run, since a search decides which runs follow it.
    while pending_runs := design.list_pending_runs(plan.methods):
        run, remaining_seconds = pending_runs[0], max(deadline - time.monotonic(), 1e-6)
        print_message(f"{len(pending_runs)} runs left: {run.method}, fold {run.fold}, seed {run.seed}", show=progress)
        max_minutes = remaining_seconds / 60 if math.isfinite(remaining_seconds) else None
        run.execute(plan.manifest, design.directory / _CACHE_DIRECTORY, max_minutes, progress=progress)
        if not run.is_complete or time.monotonic() > deadline:
            break
    return not design.list_pending_runs(plan.methods)


def _make_test_folds(cases: list[Case], recipe: Recipe, fold_count: int | None, progress: bool) -> list[list[Case]]:
    seed, by_image = recipe.data.split_seed, recipe.data.split_by == "image"
    if fold_count:
        return make_folds(cases, fold_count, seed, by_image=by_image)
    if any(case.split == "test" for case in cases):
        return [cases]
    message = "The manifest has no test split, so about a tenth of it is held out. --folds tests on all of it."
    print_message(message, show=progress)
    patient_count = len(set(map(get_patient_key, cases)))
    return make_folds(cases, min(_DEFAULT_FOLD_COUNT, patient_count), seed, by_image=by_image)[:1]


def _compute_data_digest(cases: Sequence[Case]) -> str:
    """It depends on the files' content and not on their paths. Stored comparisons hold it."""
    rows = []
    for case in cases:
        file_digests = [compute_content_digest(path) for path in (case.image, case.mask) if path]
        rows.append((case.patient, case.split, case.density, case.pixel_spacing_mm, *file_digests))
    return compute_digest(*rows)


def _update_method_list(path: Path, requested: Sequence[Method]) -> list[Method]:
    """Merge the requested methods with the stored ones. The baseline stays first, unless this call reorders it."""
    stored = [Method(**fields) for fields in json.loads(path.read_bytes())] if path.exists() else []
    ordered = [*stored, *requested] if stored and stored[0] not in requested else [*requested, *stored]
    methods = list(dict.fromkeys(ordered))
    write_file(path, json.dumps([method.model_dump() for method in methods]))
    return methods
