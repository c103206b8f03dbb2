"""Estimating a comparison's training time from a trial step of each network."""

import time
from collections.abc import Sequence

import torch

from mammoseg.comparison.run import Run
from mammoseg.training.builders import build_recipe_network
from mammoseg.training.engine.hardware import choose_hardware
from mammoseg.training.recipe import Recipe

_VALIDATION_COST = 1 / 3  # of a training sample, since there is no backward pass


def estimate_training_seconds(runs: Sequence[Run]) -> float:
    """Estimate the time to train `runs` on this machine. Raises `MammosegError` for an unknown network."""
    recipe_by_network = {run.method.network: run.recipe for run in runs}
    seconds_by_network = {name: _measure_seconds_per_sample(recipe) for name, recipe in recipe_by_network.items()}
    total_seconds = 0.0
    for run in runs:
        training_count = sum(case.split == "train" for case in run.cases) * run.recipe.sampling.per_image
        validation_count = sum(case.split == "val" for case in run.cases)
        sample_count = run.recipe.training.epochs * (training_count + _VALIDATION_COST * validation_count)
        total_seconds += seconds_by_network[run.method.network] * sample_count
    return total_seconds


def format_duration(seconds: float) -> str:
    """Format `seconds` in minutes, hours or days."""
    minutes = seconds / 60
    if minutes < 120:
        return f"{minutes:.0f} minutes"
    if minutes < 48 * 60:
        return f"{minutes / 60:.0f} hours"
    return f"{minutes / (24 * 60):.0f} days"


def _measure_seconds_per_sample(recipe: Recipe) -> float:
    hardware = choose_hardware(recipe.training)
    device, dtype = hardware.accelerator, hardware.dtype
    network = build_recipe_network(recipe, resuming=True)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    shape = (recipe.sampling.patch,) * 2 if recipe.sampling.patch else recipe.preprocessing.shape or ()
    batch = torch.rand(recipe.training.batch_size, 1, *shape, device=device)
    for _ in range(2):  # the first is a warm-up
        start_time = time.perf_counter()
        with torch.autocast(device, dtype, enabled=dtype != torch.float32):
            mean_logit = network(batch).float().mean()
        mean_logit.backward()
        mean_logit.item()  # waits for the device
    return (time.perf_counter() - start_time) / len(batch)
