"""Restoring the process-wide settings that training and export change."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

_VERBOSE_LOGGERS = ("lightning.pytorch", "lightning.fabric", "torch.onnx")


@contextmanager
def preserve_global_state() -> Iterator[None]:
    """Silence the libraries, and afterwards restore their log levels, PyTorch's random state and its thread count."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    devices = range(torch.accelerator.device_count() if accelerator else 0)
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices, device_type=accelerator.type if accelerator else "cuda"))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="lightning")
        for logger in map(logging.getLogger, _VERBOSE_LOGGERS):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        # With several devices, Fabric divides the threads among the processes in both of these ways.
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        if "OMP_NUM_THREADS" not in os.environ:
            stack.callback(os.environ.pop, "OMP_NUM_THREADS", None)
        yield
