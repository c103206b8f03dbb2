"""The optimiser and its learning-rate schedule."""

import math

import torch
from torch import nn

from mammoseg.training.engine.hardware import Hardware
from mammoseg.training.recipe_sections import TrainingConfig


def build_optimizer(
    network: nn.Module, loss: nn.Module, training: TrainingConfig, hardware: Hardware
) -> torch.optim.Optimizer:
    """Build AdamW. Biases, normalisation parameters and the loss's parameters get no weight decay.

    Args:
        network: The network, on its device.
        loss: The loss, which may have parameters of its own.
        training: The learning rate, betas and weight decay.
        hardware: Decides whether the fused implementation is used.
    """
    matrices = [parameter for parameter in network.parameters() if parameter.ndim > 1]
    vectors = [parameter for parameter in network.parameters() if parameter.ndim <= 1]
    groups = [
        {"params": matrices, "weight_decay": training.weight_decay},
        {"params": [*vectors, *loss.parameters()], "weight_decay": 0.0},
    ]
    # Fabric cannot clip the gradients of a fused optimiser under fp16 gradient scaling.
    is_fused = hardware.accelerator != "mps" and hardware.precision != "fp16"
    return torch.optim.AdamW(groups, training.learning_rate, training.betas, fused=is_fused or None)


def compute_learning_rate_factor(training: TrainingConfig, step: int, steps_per_epoch: int) -> float:
    """Return the fraction of the peak learning rate at a step.

    Args:
        training: The schedule's settings.
        step: The step, from 0.
        steps_per_epoch: The number of steps in an epoch.
    """
    total_steps = training.epochs * steps_per_epoch
    constant_steps = training.decay_after * steps_per_epoch
    remaining_fraction = 1 - max(0, step - constant_steps) / max(1, total_steps - constant_steps)
    decay_by_schedule = {
        "constant": 1.0,
        "linear": remaining_fraction,
        "cosine": math.sin(math.pi / 2 * remaining_fraction) ** 2,
    }
    warmup_steps = training.warmup_steps
    if training.warmup_fraction is not None:
        warmup_steps = min(warmup_steps, int(training.warmup_fraction * total_steps))
    return decay_by_schedule[training.schedule] * min(1.0, (step + 1) / (warmup_steps + 1))
