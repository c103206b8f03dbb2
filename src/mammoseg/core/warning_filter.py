"""Thread-local suppression of the file readers' warnings and log records, which can quote a patient's name.

`warnings.catch_warnings` is not thread-safe: it swaps the filter list of the whole process, so two overlapping
threads can leave every warning suppressed permanently.
"""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

_SUPPRESSED_LIBRARIES = ("pydicom", "highdicom", "PIL", "nibabel")
# These loggers may be created inside the context, by a lazy import.
_LAZY_LOGGER_NAMES = ("pydicom", "PIL.PngImagePlugin", "PIL.TiffImagePlugin", "nibabel.global")

_is_suppressing = ContextVar("is_suppressing", default=False)
_lock = threading.Lock()
_active_context_count = 0


class _SuppressedWarningMeta(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _is_suppressing.get()


class _SuppressedWarning(Warning, metaclass=_SuppressedWarningMeta):
    """A filter category that matches every warning of a thread inside `suppress_library_warnings`, and no other."""


_WARNING_FILTER = ("ignore", None, _SuppressedWarning, None, 0)


def _should_log(record: logging.LogRecord) -> bool:
    return not _is_suppressing.get()


@contextmanager
def suppress_library_warnings() -> Iterator[None]:
    """Discard the current thread's warnings, and its log records from pydicom, highdicom, Pillow and NiBabel."""
    global _active_context_count
    with _lock:
        _active_context_count += 1
        if not warnings.filters or warnings.filters[0] != _WARNING_FILTER:
            warnings.simplefilter("ignore", _SuppressedWarning)
        # A logger's filter does not apply to its children, so each logger needs the filter.
        for logger_name in (*_LAZY_LOGGER_NAMES, *logging.root.manager.loggerDict):
            if logger_name.partition(".")[0] in _SUPPRESSED_LIBRARIES:
                logging.getLogger(logger_name).addFilter(_should_log)
    token = _is_suppressing.set(True)
    try:
        yield
    finally:
        _is_suppressing.reset(token)
        with _lock, suppress(ValueError):  # The filter is absent if the caller has reset the filter list.
            _active_context_count -= 1
            if _active_context_count == 0:
                warnings.filters.remove(_WARNING_FILTER)  # type: ignore[attr-defined]
