"""A pool of worker processes on this machine, in which a crash or a timeout fails only the current image.

Library pools do not guarantee that. When a loky worker dies, every pending job fails, and loky has no timeout for a
job. Pebble has both, but it either forks the caller, which is unsafe with threads, or imports the user's script again.
"""

import json
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from queue import SimpleQueue
from typing import Self

from mammoseg.analysis.executors.launcher import WorkerLauncher
from mammoseg.analysis.job import Job
from mammoseg.core.parallel import map_in_threads
from mammoseg.core.resource_limits import get_cpu_count, get_memory_limit_bytes
from mammoseg.inference import gpu
from mammoseg.results.record import Record

_JOB_TIMEOUT_S = 900  # a full-width network from the papers needs under a minute per image
_BYTES_PER_PROCESS = 2**30


def get_default_worker_count() -> int:
    """Return one worker per CPU, as far as the memory allows, of which the main process needs a part too."""
    return max(1, min(get_cpu_count(), get_memory_limit_bytes() // _BYTES_PER_PROCESS - 1))


class WorkerPool:
    """Workers that divide the CPUs among them. They start at once, and stop when the `with` block ends.

    Calling the pool with jobs yields each job with its record, in order.

    Args:
        worker_count: The number of processes.
        launcher: A launcher that outlives the pool. By default, the pool has its own.
    """

    def __init__(self, worker_count: int, launcher: WorkerLauncher | None = None) -> None:
        self._worker_count = worker_count
        self._idle_workers: SimpleQueue[_RestartingWorker] = SimpleQueue()
        thread_count = max(1, get_cpu_count() // worker_count)
        with ExitStack() as stack:
            launcher = launcher or stack.enter_context(WorkerLauncher())
            for _ in range(worker_count):
                worker = _RestartingWorker(launcher, thread_count)
                stack.callback(worker.close)
                self._idle_workers.put(worker)
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def __call__(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, Record]]:
        return map_in_threads(self._run_job, jobs, self._worker_count)

    def _run_job(self, job: Job) -> tuple[Job, Record]:
        worker = self._idle_workers.get()
        try:
            return job, worker.run_job(job)
        finally:
            self._idle_workers.put(worker)


class _RestartingWorker:
    """A worker process that is replaced before the next job if it has died."""

    def __init__(self, launcher: WorkerLauncher, thread_count: int) -> None:
        self._launcher = launcher
        self._thread_count = thread_count
        self._is_closed = False
        self.process = launcher.launch_worker(thread_count)

    def run_job(self, job: Job) -> Record:
        if self._is_closed:
            return job.make_crash_record("the run was stopped")
        if not self.process.is_alive():
            self.process.close()
            self.process = self._launcher.launch_worker(self._thread_count)
        timer = threading.Timer(_JOB_TIMEOUT_S, self.process.kill)
        timer.start()
        try:
            return self._exchange_messages(job)
        except EOFError:
            self.process.close()
            return job.make_crash_record("the worker stopped: a decoder crashed or hung, or memory ran out")
        except BaseException:
            self.process.close()  # it is waiting for a reply that will not be sent
            raise
        finally:
            timer.cancel()

    def close(self) -> None:
        self._is_closed = True
        self.process.close()

    def _exchange_messages(self, job: Job) -> Record:
        """Send the job, and serve the worker's GPU requests until it returns the record."""
        gpu_methods: dict[str, Callable[..., object]] = {"can_run": gpu.access.can_run, "run": gpu.access.run}
        channel = self.process.channel
        channel.send(json.dumps(job.model_dump(), default=str))
        while True:
            message_type, *arguments = channel.receive()
            if message_type == "record":
                return Record.model_validate_json(arguments[0])
            channel.send(gpu_methods[message_type](*arguments))
