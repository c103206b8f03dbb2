"""Starting worker processes. This module imports no third-party library, so that it can run before any has loaded.

Imports take a worker longer than an image does. On Linux, one fresh, single-threaded process therefore does them once
and forks every worker. Elsewhere each worker is a new interpreter, since Windows cannot fork and macOS's system
libraries are not safe after it. Python's own `forkserver` and `spawn` methods both import the user's script again,
which would then need an `if __name__ == "__main__"` guard.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from typing import IO, Protocol, Self, cast

from mammoseg.analysis.executors.channel import Channel

_CAN_FORK = sys.platform == "linux"
_WORKER_COMMAND = (sys.executable, "-P", "-m", "mammoseg.analysis.executors.worker")
_MAX_REPLY_BYTES = 16
_WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Reuse the memory of image-sized arrays, instead of faulting in new pages for each.
    "MALLOC_MMAP_THRESHOLD_": str(2**27),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    "NUMPY_MADVISE_HUGEPAGE": "0",  # most of a mask's pages are never written
}


class WorkerProcess(Protocol):
    """A running worker."""

    pid: int
    channel: Channel

    def is_alive(self) -> bool:
        """Return whether the worker, which must be idle, can take a job."""

    def kill(self) -> None:
        """Kill the worker. Any thread may call this."""

    def close(self) -> None:
        """Kill the worker and release its resources."""


class WorkerLauncher:
    """Starts workers. It is thread-safe, and is a context manager that stops the fork server at the end."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._fork_server: _ForkServer | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._fork_server:
            self._fork_server.close()

    def preload(self) -> None:
        """Start the fork server now, if the platform has one, so that its imports overlap with the caller's."""
        if _CAN_FORK and self._fork_server is None:
            self._fork_server = _ForkServer()

    def launch_worker(self, thread_count: int) -> WorkerProcess:
        """Return a new worker that uses `thread_count` threads."""
        with self._lock:
            self.preload()
            if self._fork_server:
                with suppress(ConnectionError):  # the server was killed, so a worker is spawned instead
                    return self._fork_server.fork_worker(thread_count)
        return _SpawnedWorker(thread_count)


class _SpawnedWorker:
    def __init__(self, thread_count: int) -> None:
        self._process = subprocess.Popen(
            [*_WORKER_COMMAND, "spawn", str(thread_count)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=_build_environment(),
        )
        self.pid = self._process.pid
        self.channel = Channel(cast(IO[bytes], self._process.stdout), cast(IO[bytes], self._process.stdin))

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.wait()
        self.channel.close()


class _ForkedWorker:
    def __init__(self, pid: int, connection: socket.socket) -> None:
        self.pid = pid
        self.channel = Channel(connection.makefile("rb"), connection.makefile("wb"))
        self._connection = connection

    def is_alive(self) -> bool:
        try:
            self._connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except BlockingIOError:
            return True  # an idle worker sends nothing, so anything readable is the end of the stream
        except OSError:
            pass
        return False

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self.channel.close()
        self._connection.close()


class _ForkServer:
    def __init__(self) -> None:
        self._has_workers = False
        self._control_socket, server_socket = socket.socketpair()
        with server_socket:
            self._process = subprocess.Popen(
                [*_WORKER_COMMAND, "fork-server", str(server_socket.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[server_socket.fileno()],
                env=_build_environment(),
            )

    def fork_worker(self, thread_count: int) -> _ForkedWorker:
        parent_socket, worker_socket = socket.socketpair()
        try:
            with worker_socket:
                socket.send_fds(self._control_socket, [str(thread_count).encode()], [worker_socket.fileno()])
            reply = self._control_socket.recv(_MAX_REPLY_BYTES)
            if not reply:
                raise ConnectionResetError("the fork server has exited")
        except BaseException:
            parent_socket.close()
            raise
        self._has_workers = True
        return _ForkedWorker(int(reply), parent_socket)

    def close(self) -> None:
        """Stop the server, which kills and reaps its workers."""
        self._control_socket.close()
        if not self._has_workers:
            self._process.kill()  # it may still be importing
        self._process.wait()


def _build_environment() -> dict[str, str]:
    return os.environ | _WORKER_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
