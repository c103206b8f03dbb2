"""Choosing the training devices and the floating-point precision."""

from dataclasses import dataclass

import torch

from mammoseg.core.errors import MammosegError
from mammoseg.networks.speed import prefers_bf16
from mammoseg.training.recipe_sections import TrainingConfig

_DTYPE_BY_PRECISION = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Hardware:
    """The values of `training.accelerator`, `devices` and `precision`, with `auto` resolved."""

    accelerator: str
    devices: int
    precision: str

    @property
    def dtype(self) -> torch.dtype:
        """The data type of autocast operations."""
        return _DTYPE_BY_PRECISION[self.precision]

    def __str__(self) -> str:
        if self.accelerator == "cpu":
            devices = "the CPU" if self.devices == 1 else f"the CPU in {self.devices} processes"
        elif self.accelerator == "mps":
            devices = "Apple's GPU"
        else:
            devices = ", ".join(f"cuda:{index} ({torch.cuda.get_device_name(index)})" for index in range(self.devices))
        return f"{devices}, in {self.precision}"


def choose_hardware(training: TrainingConfig) -> Hardware:
    """Resolve the hardware settings of `training`. Raises `MammosegError` if this machine lacks the devices."""
    accelerator: str = training.accelerator
    if accelerator == "auto":
        accelerator = "cuda" if torch.cuda.is_available() else "cpu"
    if accelerator != "cpu":
        device_count = torch.cuda.device_count() if accelerator == "cuda" else torch.mps.device_count()
        if device_count < training.devices:
            raise MammosegError(
                f"training.devices is {training.devices}, but PyTorch finds {device_count} {accelerator} devices"
            )
    precision: str = training.precision
    if precision == "auto":
        fallback = "fp16" if accelerator == "cuda" else "fp32"
        precision = "bf16" if prefers_bf16(accelerator) else fallback
    return Hardware(accelerator, training.devices, precision)
