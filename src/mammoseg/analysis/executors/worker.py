"""The entry point of a worker process, or of the fork server that creates workers.

    python -m mammoseg.analysis.executors.worker spawn THREAD_COUNT     # jobs on stdin, records on stdout
    python -m mammoseg.analysis.executors.worker fork-server SOCKET_FD

A worker receives a job as JSON. It then sends any number of GPU requests, each of which gets a reply, and one record.
"""

import gc
import json
import os
import signal
import socket
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from mammoseg.analysis.executors.channel import Channel

# Imported once by the fork server. The pipeline itself imports the last three on first use.
_PRELOADED_MODULES = (
    "mammoseg.analysis.pipeline",
    "onnxruntime",
    "mammoseg.images.io.dicom.reader",
    "mammoseg.outputs.dicom.image_results",
)
_GC_THRESHOLD = 50_000  # at the default, garbage collection takes a tenth of the import time
_MAX_REQUEST_BYTES = 16


class _RemoteGpu:
    """Implements `GpuAccess` by asking the parent, which is the only process that uses the GPU."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def can_run(self, path: Path, available: Sequence[str]) -> Any:
        self._channel.send(("can_run", path, available))
        return self._channel.receive()

    def run(self, path: Path, pixels: object) -> Any:
        self._channel.send(("run", path, pixels))
        return self._channel.receive()


def _serve_jobs(channel: Channel, thread_count: int) -> NoReturn:
    import cv2

    from mammoseg.analysis.job import Job
    from mammoseg.analysis.pipeline import analyze_image
    from mammoseg.inference import gpu

    cv2.setNumThreads(thread_count)
    gpu.access = _RemoteGpu(channel)
    with suppress(EOFError):
        while True:
            job = Job.model_validate(json.loads(channel.receive()))
            channel.send(("record", analyze_image(job, thread_count).model_dump_json()))
            gc.collect(0)  # reference cycles may hold the image's pixels
    os._exit(0)  # every file is closed, and interpreter shutdown is slow


def _serve_forks(control_socket: socket.socket) -> NoReturn:
    """Fork a worker for each request, which holds a thread count and the worker's socket. Reply with its pid."""
    for module_name in _PRELOADED_MODULES:
        import_module(module_name)
    import_module("mammoseg.analysis.job").Job.model_rebuild()  # schemas are otherwise built on first use
    import_module("mammoseg.results.record").Record.model_rebuild()
    gc.freeze()  # a collection in a worker would otherwise copy every shared page
    worker_pids = []
    with suppress(ConnectionError):
        while True:
            request, descriptors, _, _ = socket.recv_fds(control_socket, _MAX_REQUEST_BYTES, 1)
            if not request:
                break
            with socket.socket(fileno=descriptors[0]) as worker_socket:
                pid = os.fork()
                if pid == 0:
                    control_socket.close()
                    _run_forked_worker(worker_socket, int(request))
            worker_pids.append(pid)
            control_socket.sendall(str(pid).encode())
    # Workers are reaped only now, so that the parent cannot signal a pid that has been reused.
    for pid in worker_pids:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    os._exit(0)


def _run_forked_worker(worker_socket: socket.socket, thread_count: int) -> NoReturn:
    try:
        _serve_jobs(Channel(worker_socket.makefile("rb"), worker_socket.makefile("wb")), thread_count)
    except BaseException:  # it must not return into the fork server's loop
        traceback.print_exc()
        os._exit(1)


def main() -> None:
    """Run as a worker or as the fork server, until the parent closes the connection."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl+C
    gc.set_threshold(_GC_THRESHOLD)
    mode, argument = sys.argv[1], int(sys.argv[2])
    reply_stream = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that a library that prints cannot corrupt a message
    if mode == "fork-server":
        _serve_forks(socket.socket(fileno=argument))
    else:
        _serve_jobs(Channel(sys.stdin.buffer, reply_stream), argument)


if __name__ == "__main__":
    main()
