"""Running jobs on a Dask cluster whose workers see the same file system as this machine."""

import logging
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager

from distributed import Client, Future, KilledWorker

from mammoseg.analysis.job import Job
from mammoseg.analysis.pipeline import analyze_image
from mammoseg.core.errors import MammosegError, describe_error
from mammoseg.results.record import Record

log = logging.getLogger("mammoseg.cluster")

_MAX_JOBS_IN_FLIGHT = 4096  # enough to keep a large cluster busy, without loading the scheduler
_CONNECT_TIMEOUT_S = 30
_POLL_INTERVAL_S = 5
_WARNING_INTERVAL_S = 300


def run_on_cluster(address: str, jobs: Iterable[Job]) -> Iterator[tuple[Job, Record]]:
    """Yield each job with its record, in order. The scheduler reassigns the jobs of a lost worker.

    Args:
        address: The scheduler's address.
        jobs: Consumed lazily.
    """
    with _suppress_dask_tracebacks(), _connect(address) as client:
        submitted: deque[tuple[Job, Future]] = deque()
        for job in jobs:
            with _translate_cluster_errors(client, address):
                submitted.append((job, client.submit(analyze_image, job, pure=False)))
            # A record survives a kill only once it is in the store, so finished jobs are yielded at once.
            while len(submitted) > _MAX_JOBS_IN_FLIGHT or (submitted and submitted[0][1].done()):
                yield _wait_for_record(client, address, *submitted.popleft())
        while submitted:
            yield _wait_for_record(client, address, *submitted.popleft())


def _connect(address: str) -> Client:
    try:
        return Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise MammosegError(f"no Dask scheduler answers at {address}: {describe_error(error)}") from None


def _wait_for_record(client: Client, address: str, job: Job, future: Future) -> tuple[Job, Record]:
    """Wait without a timeout, since workers may be queued for hours, and warn periodically while there are none."""
    next_warning_time = 0.0
    with _translate_cluster_errors(client, address):
        while True:
            try:
                return job, future.result(timeout=_POLL_INTERVAL_S)
            except KilledWorker:
                return job, job.make_crash_record("every worker that tried this image crashed")
            except TimeoutError:
                if not client.nthreads() and time.monotonic() >= next_warning_time:
                    log.warning("The Dask cluster at %s has no workers; waiting for one to join.", address)
                    next_warning_time = time.monotonic() + _WARNING_INTERVAL_S


@contextmanager
def _translate_cluster_errors(client: Client, address: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Dask reports a lost scheduler with errors of many types
        if client.status != "running" or isinstance(error, CancelledError | OSError):
            message = f"the Dask scheduler at {address} was lost"
        else:
            cause = f"{type(error).__name__}: {describe_error(error)}"
            message = f"the Dask cluster at {address} failed ({cause}); do all its machines have this mammoseg?"
        raise MammosegError(f"{message}\nFinished images are kept; run the same command again to resume.") from None


@contextmanager
def _suppress_dask_tracebacks() -> Iterator[None]:
    """Drop the traceback that the client logs for each failed attempt to reach a lost scheduler."""

    def has_no_traceback(record: logging.LogRecord) -> bool:
        return not record.exc_info

    loggers = [logging.getLogger(f"distributed.{name}") for name in ("client", "batched", "utils", "core")]
    for logger in loggers:
        logger.addFilter(has_no_traceback)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(has_no_traceback)
