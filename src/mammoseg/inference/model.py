"""A model directory served by ONNX Runtime, and the process's cache of loaded models."""

from functools import cached_property, lru_cache, partial
from pathlib import Path

import numpy as np

from mammoseg.core.errors import MammosegError
from mammoseg.core.filesystem import compute_digest, compute_file_digest
from mammoseg.core.resource_limits import get_cpu_count
from mammoseg.core.schema import Schema
from mammoseg.core.types import FloatArray, PathLike
from mammoseg.images.preprocessing import PreprocessedImage
from mammoseg.inference.model_card import (
    CARD_FILE,
    ONNX_FILE,
    PROPOSAL_ONNX_FILE,
    OutputKind,
    get_bundled_model_directory,
    read_card,
    resolve_model_directory,
)
from mammoseg.inference.session import Session
from mammoseg.inference.sliding_window import Cascade, Predictor, predict_sliding_window

# The keys of card.json that are hashed into the model id.
_ID_KEYS = {"preparation", "inference", "outputs", "output", "decision"}
_MAX_SINGLE_THREAD_PIXELS = 256 * 256


class Model:
    """A model directory. The card is read at once, and a network on first use. It is thread-safe.

    Args:
        directory: The model directory.
        threads: The number of threads for one image. 0 means every available core.
    """

    def __init__(self, directory: Path, threads: int = 0) -> None:
        self.directory = directory
        self.threads = threads
        self.card = read_card(directory)
        for name in self.card.onnx_files:
            if not (directory / name).is_file():
                raise MammosegError(f"{directory}: the model directory has no {name}")

    @cached_property
    def id(self) -> str:
        """The card's name, and a digest of the weights and of the settings that determine the model's output."""
        settings = self.card.model_dump_json(include=_ID_KEYS)
        return f"{self.card.name}@{compute_digest(self._weights_digest, settings)[:10]}"

    @cached_property
    def network_id(self) -> str:
        """A digest of what determines the probability map of a preprocessed image. It excludes post-processing."""
        preprocessing = self.card.preparation
        inference = self.card.inference.model_dump_json(exclude_defaults=True)
        return compute_digest(self._weights_digest, preprocessing.mean, preprocessing.std, inference, self.card.output)

    @cached_property
    def _weights_digest(self) -> str:
        return " ".join(compute_file_digest(self.directory / name) for name in self.card.onnx_files)

    @cached_property
    def session(self) -> Session:
        """The session of the main network."""
        return Session(self.directory / ONNX_FILE, self.threads)

    def stamp_result[R: Schema](self, result: R) -> R:
        """Return a task's `result` with this model's id, caveat and minimal detectable change."""
        provenance = {"model": self.id, "caveat": self.card.caveat, "least_change": self.card.least_change}
        return result.model_copy(update=provenance)

    def predict_probability_map(self, preprocessed: PreprocessedImage) -> FloatArray:
        """Return the probability of each pixel of `preprocessed`."""
        pixels = self.card.preparation.standardize(preprocessed.pixels)
        return predict_sliding_window(self._map_predictor, pixels, preprocessed.region, self.card.inference)

    def predict_class_probabilities(self, preprocessed: PreprocessedImage) -> dict[str, FloatArray]:
        """Return the class probabilities of the whole of `preprocessed`, by output name."""
        outputs = self.session.run_all(self.card.preparation.standardize(preprocessed.pixels))
        probabilities: dict[str, FloatArray] = {}
        for index, (name, kind) in enumerate(self.card.outputs.items()):
            if kind == OutputKind.CLASS_PROBABILITIES:
                logits = _select_output(self.session, outputs, index, kind)[0].astype(np.float64)
                if not np.isfinite(logits).all():
                    raise MammosegError(f"{self.session.path}: the output {name!r} is not finite, got {logits}")
                exponentials = np.exp(logits - logits.max())
                probabilities[name] = exponentials / exponentials.sum()
        return probabilities

    @cached_property
    def _map_predictor(self) -> Predictor | Cascade:
        index = list(self.card.outputs.values()).index(OutputKind.PROBABILITY_MAP)
        predict_tile = partial(self._predict_tile, self.session, index)
        if PROPOSAL_ONNX_FILE not in self.card.onnx_files:
            return predict_tile
        predict_proposals = partial(self._predict_tile, Session(self.directory / PROPOSAL_ONNX_FILE, self.threads), 0)
        threads = self.threads or get_cpu_count()
        if threads == 1 or self.session.is_on_gpu:
            return Cascade(predict_tile, predict_proposals)

        # Most windows are too small to divide among threads, so several run at a time, each on one thread.
        predict_small_tile = partial(self._predict_tile, Session(self.directory / ONNX_FILE, threads=1), index)

        def predict_window(pixels: FloatArray) -> FloatArray:
            return predict_small_tile(pixels) if pixels.size <= _MAX_SINGLE_THREAD_PIXELS else predict_tile(pixels)

        return Cascade(predict_window, predict_proposals, threads)

    def _predict_tile(self, session: Session, output_index: int, pixels: FloatArray) -> FloatArray:
        output = _select_output(session, session.run_all(pixels), output_index, OutputKind.PROBABILITY_MAP)[0, 0]
        if self.card.output == "score":
            return np.clip(output, 0, 1)
        return 0.5 + 0.5 * np.tanh(0.5 * output)  # the sigmoid, in a form that cannot overflow


def _select_output(session: Session, outputs: list[FloatArray], index: int, kind: OutputKind) -> FloatArray:
    """Return `outputs[index]`, or raise MammosegError if it does not have the rank of its declared `kind`."""
    expected_rank = 4 if kind == OutputKind.PROBABILITY_MAP else 2
    if index >= len(outputs) or outputs[index].ndim != expected_rank:
        shapes = ", ".join(str(output.shape) for output in outputs)
        raise MammosegError(
            f"{session.path}: the card declares output {index} as {kind}, which has {expected_rank} dimensions, "
            f"but the network's outputs have the shapes {shapes}"
        )
    return outputs[index]


def load_model(name: PathLike | None = None, *, task: str | None = None, threads: int = 0) -> Model:
    """Return a model from the process's cache. It is loaded again if its files have changed.

    Args:
        name: A model directory, or the name of a bundled model. By default, the bundled model of `task`.
        task: The task that the model must serve.
        threads: The number of threads for one image. 0 means every available core.
    """
    if name is not None:
        directory = resolve_model_directory(name).absolute()
    elif task is not None:
        directory = get_bundled_model_directory(task)
    else:
        raise ValueError("load_model needs a name or a task")
    model = _load_cached_model(directory, threads, _get_stat_signature(directory))
    if task is not None and model.card.task != task:
        raise MammosegError(f"{directory}: this is a {model.card.task} model, not a {task} model")
    return model


@lru_cache(maxsize=8)
def _load_cached_model(directory: Path, threads: int, stat_signature: object) -> Model:
    """`stat_signature` is only part of the cache key."""
    return Model(directory, threads)


def _get_stat_signature(directory: Path) -> tuple[tuple[int, int, int], ...]:
    paths = (directory / name for name in (CARD_FILE, ONNX_FILE, PROPOSAL_ONNX_FILE))
    statuses = (path.stat() for path in paths if path.is_file())
    return tuple((status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in statuses)
