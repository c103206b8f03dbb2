"""Thread pools for per-file work. Image decoders and OpenCV release the GIL, so processes are not needed."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from mammoseg.core.errors import MammosegError, format_error_list
from mammoseg.core.progress import track_progress
from mammoseg.core.resource_limits import get_cpu_count

_MAX_THREADS = 16
_QUEUED_ITEMS_PER_THREAD = 4


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Yield each item's result in order, with a bounded number of results in memory.

    Args:
        function: Called with each item. Its first exception is raised, and cancels the queued items.
        items: Consumed lazily, in the calling thread.
        threads: The number of threads.
    """
    pool = ThreadPoolExecutor(threads)
    futures: deque[Future[R]] = deque()
    try:
        for item in items:
            futures.append(pool.submit(function, item))
            if len(futures) > _QUEUED_ITEMS_PER_THREAD * threads:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_capturing_errors[T, R](
    function: Callable[[T], R], items: Sequence[T], label: str, *, progress: bool
) -> Iterator[R | MammosegError]:
    """Yield each item's result, or the `MammosegError` that it raised, in order.

    Args:
        function: Called with each item, in a thread pool.
        items: The inputs.
        label: The text of the progress bar.
        progress: Show the progress bar.
    """

    def call_capturing_error(item: T) -> R | MammosegError:
        try:
            return function(item)
        except MammosegError as error:
            return type(error)(str(error))  # without the traceback, whose frames reference the pixels

    results = map_in_threads(call_capturing_error, items, min(get_cpu_count(), _MAX_THREADS))
    return track_progress(results, label, len(items), show=progress)


def map_or_raise[T, R](function: Callable[[T], R], items: Sequence[T], label: str, *, progress: bool) -> list[R]:
    """Return every item's result, or raise one `MammosegError` that lists all the failures.

    Args:
        function: Called with each item, in a thread pool.
        items: The inputs.
        label: The text of the progress bar.
        progress: Show the progress bar.
    """
    results: list[R] = []
    error_messages = []
    for result in map_capturing_errors(function, items, label, progress=progress):
        if isinstance(result, MammosegError):
            error_messages.append(str(result))
        else:
            results.append(result)
    if error_messages:
        heading = f"{len(error_messages)} of {len(items)} images cannot be used"
        raise MammosegError(format_error_list(heading, error_messages))
    return results
