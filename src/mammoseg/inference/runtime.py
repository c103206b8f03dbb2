"""Creating and running ONNX Runtime sessions, on any device."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from mammoseg.core.types import FloatArray

CPU_PROVIDER = "CPUExecutionProvider"


@cache
def import_onnxruntime() -> Any:
    """Import ONNX Runtime, and register one memory arena for all sessions of this process."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    allocator_type = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory_info = onnxruntime.OrtMemoryInfo("Cpu", allocator_type, 0, onnxruntime.OrtMemType.DEFAULT)
    with suppress(Exception):  # the calling program has already registered one
        onnxruntime.create_and_register_allocator(memory_info, None)
    return onnxruntime


def create_session(path: Path, threads: int, providers: Mapping[str, Mapping[str, str]]) -> Any:
    """Return an `InferenceSession`.

    Args:
        path: The ONNX file.
        threads: The intra-op thread count. ONNX Runtime's default would count the host's cores in a container.
        providers: The execution providers in order of preference, each with its options.
    """
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.enable_mem_pattern = False  # the input shape differs for every breast
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.use_env_allocators", "1")
    session = onnxruntime.InferenceSession(path, options, providers=list(providers.items()))
    session.disable_fallback()  # it would switch to the CPU with only a line on standard output
    return session


def run_session(session: Any, pixels: FloatArray) -> list[FloatArray]:
    """Return every output of an `InferenceSession`, each with its batch axis, for the (H, W) image `pixels`."""
    batch = np.ascontiguousarray(pixels, np.float32)[None, None]
    return session.run(None, {session.get_inputs()[0].name: batch})
