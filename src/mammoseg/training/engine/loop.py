"""The training loop. Lightning Fabric supplies devices, mixed precision and gradient synchronisation.

The loop counts its own steps, so that a run can stop and resume exactly at any step of an epoch.
"""

import copy
import math
import time
from itertools import chain
from typing import Any

import numpy as np
import torch
from lightning.fabric import Fabric
from torch import Tensor, distributed, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from mammoseg.core.errors import MammosegError
from mammoseg.networks import Network
from mammoseg.training.data.dataset import Sample
from mammoseg.training.data.loader import BatchLoader
from mammoseg.training.engine.checkpoint import RunState
from mammoseg.training.engine.hardware import Hardware
from mammoseg.training.engine.optimization import build_optimizer, compute_learning_rate_factor
from mammoseg.training.engine.signal_handling import SignalLatch
from mammoseg.training.objectives.base import Objective

_GPU_LOSS_READ_INTERVAL = 25  # steps; reading a loss value blocks until the GPU has caught up


class TrainingModule(nn.Module):
    """Everything that has weights. The names `network`, `loss` and `average` are keys in stored checkpoints."""

    def __init__(self, network: Network, objective: Objective) -> None:
        super().__init__()
        self.objective = objective
        self.network = network.to(memory_format=torch.channels_last)
        self.loss = objective.loss
        self.average: Network | None = None
        if objective.recipe.training.averaging:
            self.average = copy.deepcopy(network).requires_grad_(False)

    @property
    def served_network(self) -> Network:
        """The network that is validated and exported."""
        return self.average or self.network

    def forward(self, batch: Sample) -> Tensor:
        return self.objective.compute_loss(self.network, batch)

    @torch.no_grad()
    def update_average(self, step: int) -> None:
        """Move the exponential moving average towards the weights after `step` steps."""
        if self.average is None:
            return
        averaged_tensors, current_tensors = [], []
        for averaged, current in zip(_list_tensors(self.average), _list_tensors(self.network), strict=True):
            if averaged.is_floating_point():
                averaged_tensors.append(averaged)
                current_tensors.append(current)
            else:
                averaged.copy_(current)
        decay = min(self.objective.recipe.training.averaging, step / (step + 9))  # lower at first
        get_ema_multi_avg_fn(decay)(averaged_tensors, current_tensors, step)


def _list_tensors(module: nn.Module) -> list[Tensor]:
    return list(chain(module.parameters(), module.buffers()))


class TrainingLoop:
    """One process's part of a run. It calls the Fabric callbacks `on_step_end` and `on_train_end` with itself.

    Args:
        network: The network to train.
        objective: Its loss and validation, with the recipe and the images.
        state: The state to resume from. The loop updates it.
        hardware: The device type and precision.
    """

    fabric: Fabric
    optimizer: torch.optim.Optimizer

    def __init__(self, network: Network, objective: Objective, state: RunState, hardware: Hardware) -> None:
        self.objective, self.recipe, self.state, self.hardware = objective, objective.recipe, state, hardware
        self.module = TrainingModule(network, objective)
        if state.state_dicts:
            self.module.load_state_dict(state.state_dicts["module"])
        self.loader = BatchLoader(objective.training_images, self.recipe)
        self.steps_per_epoch = self.loader.steps_per_epoch
        self._unread_losses: list[Tensor] = []

    @property
    def is_finished(self) -> bool:
        """Whether the last epoch is complete, or early stopping has ended the run."""
        training, epoch_count = self.recipe.training, len(self.state.history)
        if training.patience and epoch_count - self.state.best_epoch >= training.patience:
            return True
        return epoch_count >= training.epochs

    @property
    def is_at_epoch_end(self) -> bool:
        """Whether the last step completed an epoch."""
        return self.state.step % self.steps_per_epoch == 0

    def run(self, fabric: Fabric, signals: SignalLatch) -> None:
        """Train until the run is finished, the time budget is spent, or any process receives a signal.

        Args:
            fabric: This process's launched Fabric.
            signals: This process's deferred signals.
        """
        self.fabric = fabric
        wrapped_module = self._set_up_module()
        max_minutes = self.recipe.training.max_minutes or math.inf
        start_time, previous_seconds = time.monotonic(), self.state.seconds
        should_stop = False
        while not should_stop:
            batches = self.loader.iter_batches(self.state.step, self.state.hard_negatives, fabric)
            for batch in batches:
                self._run_step(wrapped_module, batch)
                if self.is_at_epoch_end:
                    self._finish_epoch()
                elapsed_seconds = time.monotonic() - start_time
                self.state.seconds = previous_seconds + elapsed_seconds
                fabric.call("on_step_end", self)
                is_signalled = signals.synchronize(fabric)
                is_over_budget = fabric.broadcast(elapsed_seconds > 60 * max_minutes)
                should_stop = self.is_finished or is_over_budget or is_signalled
                if should_stop:
                    break
        fabric.call("on_train_end", self)

    def capture_state(self) -> RunState:
        """Return the state with the current weights and optimiser moments."""
        self._read_losses()
        self.state.state_dicts = {
            "module": self.module.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.fabric.strategy.precision.state_dict(),
        }
        return self.state

    def _set_up_module(self) -> nn.Module:
        wrapped_module = self.fabric.setup_module(self.module)
        optimizer = build_optimizer(self.module.network, self.module.loss, self.recipe.training, self.hardware)
        if stored := self.state.state_dicts:
            # Only the moments are restored. Options such as `fused` belong to the device that wrote the checkpoint.
            optimizer.load_state_dict(optimizer.state_dict() | {"state": stored["optimizer"]["state"]})
            if stored["scaler"]:  # only fp16 has one
                self.fabric.strategy.precision.load_state_dict(stored["scaler"])
        self.optimizer = self.fabric.setup_optimizers(optimizer)  # type: ignore[assignment]
        return wrapped_module

    def _run_step(self, wrapped_module: nn.Module, batch: Sample) -> None:
        training, state = self.recipe.training, self.state
        torch.manual_seed(hash((training.seed, state.step, self.fabric.global_rank)) % 2**63)
        factor = compute_learning_rate_factor(training, state.step, self.steps_per_epoch)
        for group in self.optimizer.param_groups:
            group["lr"] = training.learning_rate * factor

        self.optimizer.zero_grad()
        loss = wrapped_module(batch)
        self.fabric.backward(loss)
        if training.clip_gradient:
            self.fabric.clip_gradients(
                wrapped_module, self.optimizer, max_norm=training.clip_gradient, error_if_nonfinite=False
            )
        self.optimizer.step()

        state.step += 1
        self.module.update_average(state.step)
        self._unread_losses.append(torch.as_tensor(self.fabric.all_reduce(loss.detach())))
        if self.hardware.accelerator == "cpu" or len(self._unread_losses) >= _GPU_LOSS_READ_INTERVAL:
            self._read_losses()

    def _read_losses(self) -> None:
        losses = [float(loss) for loss in self._unread_losses]
        self._unread_losses.clear()
        if not all(map(math.isfinite, losses)):
            raise MammosegError(f"the loss is not finite at step {self.state.step}; lower training.learning_rate")
        self.state.epoch_losses += losses

    def _finish_epoch(self) -> None:
        """Validate, update the best weights, and mine hard negatives. Each process takes a shard of the images."""
        self._read_losses()
        state, sampling, network = self.state, self.recipe.sampling, self.module.served_network
        epoch = len(state.history) + 1
        shard = slice(self.fabric.global_rank, None, self.fabric.world_size)
        if self.fabric.world_size > 1:
            for buffer in network.buffers():
                distributed.broadcast(buffer, 0)
        network.eval()

        rows = self._gather_lists(self.objective.score_validation_images(network, self.hardware.dtype, shard))
        metrics = self.objective.summarize_scores(np.array(rows))
        mean_loss = float(np.mean(state.epoch_losses))
        state.history.append(
            {"epoch": epoch, "loss": mean_loss, **metrics, "images": len(rows), "seconds": state.seconds}
        )
        state.epoch_losses = []

        selection_metric = self.recipe.training.selection_metric
        score = epoch if selection_metric == "last" else metrics[selection_metric]
        if score > state.best_score or state.best_score <= 0:
            state.best_epoch, state.best_score = epoch, score
            state.best_weights = {key: value.cpu().clone() for key, value in network.state_dict().items()}

        if sampling.hard_negative_fraction and epoch % sampling.mine_every == 0 and not self.is_finished:
            hard_negatives = self.objective.mine_hard_negatives(network, self.hardware.dtype, shard)
            state.hard_negatives = sorted(self._gather_lists(hard_negatives))
        self.module.network.train()

    def _gather_lists(self, values: list[Any]) -> list[Any]:
        """Concatenate every process's `values`. Fabric gathers only tensors of one shape."""
        if self.fabric.world_size == 1:
            return values
        lists: list[Any] = [None] * self.fabric.world_size
        distributed.all_gather_object(lists, values)
        return list(chain.from_iterable(lists))
