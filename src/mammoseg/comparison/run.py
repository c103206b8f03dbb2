"""One run of a comparison: training, testing, and the stored scores."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NoReturn

import numpy as np
from numpy.typing import NDArray

from mammoseg.comparison.method import Method
from mammoseg.core.filesystem import compute_digest, sanitize_filename, write_atomically, write_file
from mammoseg.core.output_directory import OutputDirectory
from mammoseg.core.parallel import map_in_threads
from mammoseg.core.resource_limits import get_cpu_count
from mammoseg.core.schema import Schema
from mammoseg.core.types import FloatArray
from mammoseg.datasets.manifest import Case
from mammoseg.evaluation.image_scores import ImageScores
from mammoseg.evaluation.scoring import make_model_predictor, score_case
from mammoseg.images.io.raster import write_png
from mammoseg.images.preprocessing import PreprocessedImage
from mammoseg.inference.model_card import CARD_FILE, ModelCard
from mammoseg.inference.sliding_window import Cascade, Predictor, predict_sliding_window
from mammoseg.metrics.curves import ProbabilityHistogram
from mammoseg.networks.speed import FrozenNetwork
from mammoseg.tasks.options import AnalysisOptions
from mammoseg.tasks.registry import get_task
from mammoseg.training.engine.hardware import choose_hardware
from mammoseg.training.fine_tuning import StartingModel
from mammoseg.training.fit import CHECKPOINT_FILE, fit_network
from mammoseg.training.objectives.predictor import make_predictor
from mammoseg.training.packaging.finalize import calibrate_model, publish_model
from mammoseg.training.packaging.model_card import make_card
from mammoseg.training.recipe import Recipe

_EXAMPLE_COUNT = 6
_SIZE_QUANTILES = {"small": 0.1, "large": 0.9}
_RESULT_FILE, _HISTOGRAM_FILE = "result.json", "histogram.npz"


class RunResult(Schema):
    """The content of `result.json`. `test_seconds` is the network's median time for one image."""

    format_version: Literal[1] = 1
    history: list[dict[str, float]]
    train_seconds: float
    test_seconds: float
    images: list[ImageScores]


@dataclass(frozen=True)
class Run:
    """One method on one fold with one seed.

    Attributes:
        method: The network and the loss, without a grid.
        fold: The fold's index.
        seed: The training seed.
        cases: The rows, with this fold's splits.
        recipe: The recipe, with the method and the seed applied.
        starting_model: The model that is fine-tuned, if any.
        comparison_directory: The output directory of the comparison.
        exports_model: Also make the run's directory a model directory.
    """

    method: Method
    fold: int
    seed: int
    cases: Sequence[Case]
    recipe: Recipe
    starting_model: StartingModel | None
    comparison_directory: Path
    exports_model: bool

    @property
    def directory(self) -> Path:
        """The run directory."""
        method_directory = f"{sanitize_filename(self.method.name)}-{compute_digest(self.method.name)[:6]}"
        return self.comparison_directory / "runs" / method_directory / f"fold-{self.fold}-seed-{self.seed}"

    @property
    def test_cases(self) -> list[Case]:
        """The fold's test rows."""
        return [case for case in self.cases if case.split == "test"]

    @property
    def is_tested(self) -> bool:
        """Whether the test scores are stored."""
        return (self.directory / _RESULT_FILE).exists()

    @property
    def is_complete(self) -> bool:
        """Whether the scores and, if it is requested, the model are stored."""
        return self.is_tested and (not self.exports_model or (self.directory / CARD_FILE).exists())

    def read_result(self) -> RunResult:
        """Read the stored history and test scores."""
        return RunResult.model_validate_json((self.directory / _RESULT_FILE).read_bytes())

    def read_validation_score(self) -> float:
        """Read the validation metric of the selected epoch."""
        history, metric = self.read_result().history, self.recipe.training.selection_metric
        return history[-1]["dice_pooled"] if metric == "last" else max(epoch[metric] for epoch in history)

    def read_histogram(self) -> ProbabilityHistogram:
        """Read the test images' histogram of pixel probabilities."""
        with np.load(self.directory / _HISTOGRAM_FILE) as stored:
            return ProbabilityHistogram(stored["counts"])

    def get_overlay_path(self, name: str) -> Path:
        """Return the path of the test overlay `name`: `small`, `large`, or `density-1` to `density-4`."""
        return self.directory / f"overlay-{name}.png"

    def execute(self, manifest: Path, cache_directory: Path, max_minutes: float | None, *, progress: bool) -> None:
        """Train, and test if the training finishes.

        Args:
            manifest: The manifest's path, for the model card.
            cache_directory: The cache of preprocessed images, which all runs share.
            max_minutes: The time budget for training, or None.
            progress: Print progress to standard error.
        """
        recipe = self.recipe.override(f"training.max_minutes={max_minutes or 'unset'}")
        output_directory = OutputDirectory(self.directory, "compare")  # the comparison's lock covers it
        fit = fit_network(self.cases, recipe, self.starting_model, output_directory, cache_directory, progress=progress)
        if not fit.finished:
            return
        hardware = choose_hardware(recipe.training)
        network = FrozenNetwork(fit.network, bf16=hardware.precision == "bf16")
        starting_card = self.starting_model.card if self.starting_model else None
        card = make_card(recipe, starting_card, self.cases, manifest, finished=True)
        if self.exports_model:
            card, _ = publish_model(fit, card, self.starting_model, self.cases, output_directory, progress=progress)
        else:
            card = card.model_copy(update=calibrate_model(fit, self.starting_model, self.cases))

        model = _TimedModel(card, make_predictor(network))
        # With a GPU, reading and scoring the images takes far longer than the network, and the cores are idle.
        images = self._score_test_cases(model, thread_count=1 if hardware.accelerator == "cpu" else get_cpu_count())
        result = RunResult(
            history=fit.state.history,
            train_seconds=fit.state.seconds,
            test_seconds=float(np.median(model.seconds)),
            images=images,
        )
        write_file(self.directory / _RESULT_FILE, result.model_dump_json())
        (self.directory / CHECKPOINT_FILE).unlink()  # a gigabyte for each run at full width

    def _score_test_cases(self, model: "_TimedModel", thread_count: int) -> list[ImageScores]:
        task, options = get_task(self.recipe.task), AnalysisOptions()
        predictor = make_model_predictor(model, options)
        images, thumbnails, histogram = [], [], ProbabilityHistogram()
        for scored in map_in_threads(
            lambda case: score_case(case, predictor, task, options), self.test_cases, thread_count
        ):
            images.append(scored.scores)
            thumbnails.append(scored.thumbnail)
            histogram += scored.histogram or ProbabilityHistogram()
        self._write_overlays(images, thumbnails)
        with write_atomically(self.directory / _HISTOGRAM_FILE) as temporary_path:
            np.savez_compressed(temporary_path, counts=histogram.counts)
        return images

    def _write_overlays(self, images: Sequence[ImageScores], thumbnails: Sequence[NDArray[np.uint8] | None]) -> None:
        """The selection depends on the ground truth only, so every method shows the same images."""
        evenly_spaced = np.linspace(0, len(images) - 1, min(_EXAMPLE_COUNT, len(images))).astype(int).tolist()
        index_by_path = {self.directory / f"example-{number}.png": index for number, index in enumerate(evenly_spaced)}
        counts = np.array([image.counts for image in images])
        true_fractions = (counts[:, 0] + counts[:, 2]) / counts.sum(axis=1)
        if by_size := [index for index in np.argsort(true_fractions, kind="stable").tolist() if true_fractions[index]]:
            for name, quantile in _SIZE_QUANTILES.items():
                index_by_path[self.get_overlay_path(name)] = by_size[int(quantile * len(by_size))]
        for index, case in enumerate(self.test_cases):
            if case.density:
                index_by_path.setdefault(self.get_overlay_path(f"density-{case.density}"), index)
        for path, index in index_by_path.items():
            if (thumbnail := thumbnails[index]) is not None:
                write_png(path, thumbnail[..., ::-1])


@dataclass
class _TimedModel:
    """A PyTorch network in the role of a served model. `seconds` records the time for each image."""

    card: ModelCard
    predictor: Predictor | Cascade
    seconds: list[float] = field(default_factory=list)

    def predict_probability_map(self, preprocessed: PreprocessedImage) -> FloatArray:
        start_time = time.perf_counter()
        pixels = self.card.preparation.standardize(preprocessed.pixels)
        probability = predict_sliding_window(self.predictor, pixels, preprocessed.region, self.card.inference)
        self.seconds.append(time.perf_counter() - start_time)
        return probability

    def predict_class_probabilities(self, preprocessed: PreprocessedImage) -> NoReturn:
        raise TypeError(f"the model {self.card.name} has no class output")
