"""The state that a stopped run resumes from, stored as one file of tensors and numbers."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from mammoseg.core.errors import MammosegError, describe_error
from mammoseg.core.filesystem import write_atomically
from mammoseg.training.data.dataset import HardNegative

if TYPE_CHECKING:
    from mammoseg.training.engine.loop import TrainingLoop

_SAVE_INTERVAL_SECONDS = 120
_EPOCH_END_SAVE_INTERVAL_SECONDS = 10

_FIELD_BY_STORED_KEY = {
    "step": "step",
    "seconds": "seconds",
    "losses": "epoch_losses",
    "history": "history",
    "false_marks": "hard_negatives",
    "best_epoch": "best_epoch",
    "best_score": "best_score",
    "best_weights": "best_weights",
    "parts": "state_dicts",
}


@dataclass
class RunState:
    """The progress of a run.

    Attributes:
        step: Completed optimiser steps.
        seconds: Training time over all calls.
        epoch_losses: The loss of each step of the current epoch.
        history: One row of metrics for each completed epoch.
        hard_negatives: The false positives of the last mining round.
        best_epoch: The epoch that `training.keep` selects so far, from 1.
        best_score: Its validation metric.
        best_weights: Its weights.
        state_dicts: The states of `module`, `optimizer` and the fp16 gradient `scaler` at the last checkpoint.
    """

    step: int = 0
    seconds: float = 0.0
    epoch_losses: list[float] = field(default_factory=list)
    history: list[dict[str, float]] = field(default_factory=list)
    hard_negatives: list[HardNegative] = field(default_factory=list)
    best_epoch: int = 0
    best_score: float = -1.0
    best_weights: dict[str, torch.Tensor] = field(default_factory=dict)
    state_dicts: dict[str, Any] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        """Write the checkpoint at `path` atomically."""
        content = {key: getattr(self, name) for key, name in _FIELD_BY_STORED_KEY.items()}
        # With a file object, a full disk raises OSError. With a path, PyTorch raises RuntimeError.
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            torch.save(content, file)

    @classmethod
    def load(cls, path: Path) -> "RunState":
        """Read the checkpoint at `path`, without unpickling code."""
        try:
            content = torch.load(path, map_location="cpu", weights_only=True)
            return cls(**{_FIELD_BY_STORED_KEY[key]: value for key, value in content.items()})
        except Exception as error:  # a damaged archive raises many exception types
            reason = describe_error(error)[:120]
            raise MammosegError(f"{path}: cannot be read ({reason}); choose another --out") from None


class Checkpointer:
    """Fabric callback that saves the state periodically, and whenever training stops."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.last_save_time = time.monotonic()

    def on_step_end(self, loop: "TrainingLoop") -> None:
        interval = _EPOCH_END_SAVE_INTERVAL_SECONDS if loop.is_at_epoch_end else _SAVE_INTERVAL_SECONDS
        if time.monotonic() - self.last_save_time > interval:
            self._save_state(loop)

    def on_train_end(self, loop: "TrainingLoop") -> None:
        self._save_state(loop)

    def _save_state(self, loop: "TrainingLoop") -> None:
        loop.capture_state().save(self.path)
        self.last_save_time = time.monotonic()
