"""Atomic writing of an export's files, with counts, notes and per-image failures."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mammoseg.core.errors import MammosegError, format_error_list
from mammoseg.core.filesystem import is_temporary_file, open_csv_writer
from mammoseg.core.output_directory import OutputDirectory
from mammoseg.core.parallel import map_in_threads
from mammoseg.core.progress import track_progress
from mammoseg.core.resource_limits import get_cpu_count
from mammoseg.tasks.columns import RowFields

_MAX_THREADS = 8  # each holds a whole mammogram in memory


class ExportWriter:
    """Writes the files of one export, and collects what the command reports.

    Args:
        directory: The locked output directory.
        progress: Show a progress bar.
    """

    def __init__(self, directory: OutputDirectory, *, progress: bool) -> None:
        self.directory = directory
        self.progress = progress
        self.image_count = 0
        self.mask_source_counts: Counter[str] = Counter()
        self.failures: list[str] = []
        self.notes: list[str] = []
        self._written_names: set[str] = set()
        self._lock = threading.Lock()

    @contextmanager
    def open_file(self, name: str, *, preserve_user_edits: bool = False) -> Iterator[Path]:
        """Yield a temporary path, which replaces the file if the block succeeds.

        Args:
            name: The file's path, relative to the output directory.
            preserve_user_edits: Leave a version that the user edited in place, and write the new one beside it.
        """
        with self.directory.replace_file(name, preserve_user_edits=preserve_user_edits) as temporary_path:
            yield temporary_path
        with self._lock:
            self._written_names.add(name)

    @contextmanager
    def open_table(
        self, name: str, columns: Sequence[str], *, preserve_user_edits: bool = False
    ) -> Iterator[Callable[[RowFields], object]]:
        """Yield a function that appends a row to a CSV file.

        Args:
            name: The file's path, relative to the output directory.
            columns: The column names.
            preserve_user_edits: As for `open_file`.
        """
        with (
            self.open_file(name, preserve_user_edits=preserve_user_edits) as temporary_path,
            open_csv_writer(temporary_path, columns) as write_row,
        ):
            yield write_row

    def map_images[T, R](self, write_image: Callable[[T], R], images: Iterable[T]) -> Iterator[tuple[T, R]]:
        """Run `write_image` in threads, and yield each image with its result. A failure is recorded and skipped.

        Args:
            write_image: Writes one image's files. It raises MammosegError if it cannot.
            images: The images, in the order in which they are yielded.
        """

        def try_write_image(image: T) -> tuple[T, R] | MammosegError:
            try:
                return image, write_image(image)
            except MammosegError as error:
                return error

        outcomes = map_in_threads(try_write_image, images, min(get_cpu_count(), _MAX_THREADS))
        for outcome in track_progress(outcomes, "Images", None, show=self.progress):
            if isinstance(outcome, MammosegError):
                self.failures.append(str(outcome))
            else:
                self.image_count += 1
                yield outcome

    def require_images(self) -> None:
        """Raise if no image was written, before an empty export replaces an earlier one."""
        if self.image_count:
            return
        if self.failures:
            raise MammosegError(format_error_list("no image could be exported", self.failures))
        raise MammosegError("nothing to export: no analysed image has the requested masks")

    def iter_files(self, names: Iterable[str]) -> Iterator[str]:
        """Yield the relative path of each existing file that has one of these names or lies under one.

        Args:
            names: Files and subdirectories of the output directory.
        """
        root = self.directory.path
        for name in names:
            paths = sorted((root / name).rglob("*")) if (root / name).is_dir() else [root / name]
            yield from (path.relative_to(root).as_posix() for path in paths if path.is_file())

    def remove_temporary_files(self, names: Iterable[str]) -> None:
        """Delete the temporary files that a killed export left in subdirectories.

        Args:
            names: Files and subdirectories of the output directory.
        """
        for name in self.iter_files(names):
            if is_temporary_file(self.directory.path / name):
                (self.directory.path / name).unlink()

    def remove_stale_files(self, names: Iterable[str]) -> None:
        """Delete the unedited files of an earlier export that this one did not write.

        Args:
            names: Files and subdirectories of the output directory.
        """
        for name in self.iter_files(names):
            path = self.directory.path / name
            is_current = name in self._written_names or ".new" in path.suffixes
            if not (is_current or self.directory.is_edited(name)):
                path.unlink()
