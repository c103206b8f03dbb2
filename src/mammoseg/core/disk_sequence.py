"""A read-only sequence that is backed by a temporary file when it is too long for memory."""

import pickle
import tempfile
import threading
import weakref
from array import array
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Any

_MAX_ITEMS_IN_MEMORY = 2000  # a record takes about 15 kB


def spill_to_disk[T](items: Iterable[T]) -> Sequence[T]:
    """Return the items as a tuple or, past `_MAX_ITEMS_IN_MEMORY`, as a sequence that reads them from disk.

    Args:
        items: Picklable objects.
    """
    iterator = iter(items)
    first_items = tuple(islice(iterator, _MAX_ITEMS_IN_MEMORY + 1))
    if len(first_items) <= _MAX_ITEMS_IN_MEMORY:
        return first_items
    return _DiskBackedSequence(chain(first_items, iterator))


class _DiskBackedSequence[T](Sequence[T]):
    def __init__(self, items: Iterable[T]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._offsets = array("Q")
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)
        for item in items:
            self._offsets.append(self._file.tell())
            pickle.dump(item, self._file)

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return tuple(self[item_index] for item_index in range(len(self))[index])
        with self._lock:
            self._file.seek(self._offsets[index])
            return pickle.load(self._file)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle and copy as a tuple."""
        return tuple, (list(self),)
