"""One ONNX network, run on the GPU if there is one and otherwise on the CPU."""

import threading
from pathlib import Path
from typing import Any

from mammoseg.core.errors import MammosegError, describe_error
from mammoseg.core.resource_limits import get_cpu_count
from mammoseg.core.types import FloatArray
from mammoseg.inference import gpu
from mammoseg.inference.runtime import CPU_PROVIDER, create_session, import_onnxruntime, run_session


class Session:
    """A thread-safe session of one ONNX file.

    Args:
        path: The ONNX file.
        threads: The number of CPU threads for one run. 0 means every available core.
    """

    def __init__(self, path: Path, threads: int = 0) -> None:
        self.path = path
        self.threads = threads
        self._cpu_session: Any = None
        self._load_lock = threading.Lock()
        self.is_on_gpu = gpu.access.can_run(path, import_onnxruntime().get_available_providers())

    def run_all(self, pixels: FloatArray) -> list[FloatArray]:
        """Return every output of the network, each with its batch axis, for the (H, W) image `pixels`."""
        outputs = gpu.access.run(self.path, pixels) if self.is_on_gpu else None
        return run_session(self._get_cpu_session(), pixels) if outputs is None else outputs

    def run(self, pixels: FloatArray) -> FloatArray:
        """Return the first output for the (H, W) image `pixels`: (H, W) for a map, and (classes,) for classes."""
        output = self.run_all(pixels)[0][0]
        return output[0] if output.ndim == 3 else output

    def _get_cpu_session(self) -> Any:
        with self._load_lock:
            if self._cpu_session is None:
                try:
                    self._cpu_session = create_session(self.path, self.threads or get_cpu_count(), {CPU_PROVIDER: {}})
                except Exception as error:  # ONNX Runtime's exceptions have no narrower common base class
                    raise MammosegError(f"{self.path}: cannot be loaded: {describe_error(error)}") from None
            return self._cpu_session
