"""Running networks on an NVIDIA GPU. One process owns the GPU, and runs one network at a time.

A CUDA context takes hundreds of megabytes in each process, so worker processes send their inputs to their parent.
"""

import logging
import os
import threading
from collections.abc import Sequence
from functools import lru_cache
from importlib import metadata
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from mammoseg.core.errors import MammosegError, describe_error
from mammoseg.core.types import FloatArray
from mammoseg.inference.runtime import CPU_PROVIDER, create_session, import_onnxruntime, run_session

log = logging.getLogger("mammoseg.device")

DEVICE_VARIABLE = "MAMMOSEG_DEVICE"
CUDA_PROVIDER = "CUDAExecutionProvider"
CUDA_OPTIONS = {
    "cudnn_conv_algo_search": "HEURISTIC",  # the default search is slow, and is repeated for every new shape
    "use_tf32": "0",  # its 10-bit mantissa would make masks differ from those of the CPU
    "arena_extend_strategy": "kSameAsRequested",  # the default doubles the reserved memory
}
_GPU_PACKAGE = "onnxruntime-gpu"
_WARMUP_SIDE = 256


class GpuAccess(Protocol):
    """Access to the GPU, either direct or through the parent process."""

    def can_run(self, path: Path, available_providers: Sequence[str]) -> bool:
        """Return whether the ONNX file `path` will run on the GPU, given ONNX Runtime's `available_providers`."""

    def run(self, path: Path, pixels: FloatArray) -> list[FloatArray] | None:
        """Return the outputs of `path` for `pixels`, or None if the run failed and the CPU must repeat it."""


class LocalGpu:
    """Direct, thread-safe access to the GPU. It logs which device is in use."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._logged_keys: set[str] = set()
        self._get_cached_session = lru_cache(maxsize=8)(self._create_session)

    def can_run(self, path: Path, available_providers: Sequence[str]) -> bool:
        with self._lock:
            if _get_requested_device() != "cpu" and self._try_start(path, available_providers):
                self._log_once(logging.INFO, "ONNX Runtime runs the networks on the GPU, with CUDA.")
                return True
            self._log_once(logging.INFO, "ONNX Runtime runs the networks on the CPU.")
            return False

    def run(self, path: Path, pixels: FloatArray) -> list[FloatArray] | None:
        with self._lock:
            try:
                return run_session(self._get_session(path), pixels)
            except Exception as error:  # ONNX Runtime's exceptions have no narrower common base class
                self._report_failure(f"a network failed on it: {describe_error(error)}", log_key="run failure")
                return None

    def _try_start(self, path: Path, available_providers: Sequence[str]) -> bool:
        if CUDA_PROVIDER not in available_providers:
            if reason := _explain_missing_provider():
                self._report_failure(reason)
            return False
        try:
            self._get_session(path)
        except Exception as error:
            self._report_failure(describe_error(error))
            return False
        return True

    def _get_session(self, path: Path) -> Any:
        status = path.stat()
        return self._get_cached_session(path, (status.st_size, status.st_mtime_ns))

    def _create_session(self, path: Path, stat_signature: object) -> Any:
        """`stat_signature` is only part of the cache key, so that a changed file is loaded again."""
        import_onnxruntime().preload_dlls()  # finds the CUDA and cuDNN libraries that pip installed
        session = create_session(path, 1, {CUDA_PROVIDER: CUDA_OPTIONS, CPU_PROVIDER: {}})
        if CUDA_PROVIDER not in session.get_providers():
            raise MammosegError("CUDA did not start; its driver, its libraries or the GPU is missing")
        # A missing or mismatched cuDNN may fail only when a convolution runs.
        shape = [side if isinstance(side, int) else _WARMUP_SIDE for side in session.get_inputs()[0].shape[2:]]
        run_session(session, np.zeros(shape, np.float32))
        return session

    def _report_failure(self, reason: str, log_key: str = "") -> None:
        if _get_requested_device() == "gpu":
            raise MammosegError(f"{DEVICE_VARIABLE} is gpu, but the GPU cannot be used: {reason}")
        self._log_once(logging.WARNING, f"The GPU cannot be used, so the CPU takes over: {reason}.", log_key)

    def _log_once(self, level: int, message: str, key: str = "") -> None:
        key = key or message
        if key not in self._logged_keys:
            self._logged_keys.add(key)
            log.log(level, "%s", message)


def _get_requested_device() -> str:
    device = os.environ.get(DEVICE_VARIABLE, "").lower() or "auto"
    if device not in ("auto", "cpu", "gpu"):
        raise MammosegError(f"{DEVICE_VARIABLE} must be auto, cpu or gpu, got {device!r}")
    return device


def _explain_missing_provider() -> str:
    """Return why ONNX Runtime has no CUDA provider, or a blank if the user does not expect one."""
    if any(metadata.distributions(name=_GPU_PACKAGE)):
        return f"onnxruntime has overwritten {_GPU_PACKAGE}; uninstall both, then install only {_GPU_PACKAGE}"
    if _get_requested_device() == "gpu":
        return "this build of ONNX Runtime has no CUDA support"
    return ""


access: GpuAccess = LocalGpu()
"""A worker process replaces this with a proxy for its parent's."""
