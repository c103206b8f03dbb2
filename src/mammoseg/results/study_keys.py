"""History of study keys, so that links and samples still find a study after its key has changed.

A key is a digest of a study's ids. It changes when a patient id is corrected, or when a later file splits one patient
id or study id into several. The images stay the same, so their hashes identify the study.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from mammoseg.core.filesystem import write_atomically
from mammoseg.results.store import RECORDS_DIRECTORY

_CURRENT_FILE_NAME = "study-keys.txt"
_FORMER_FILE_NAME = "former-study-keys.txt"

KeyedImages = tuple[str, Collection[str]]
"""A study key and the hashes of that study's images."""


class StudyKeyHistory:
    """The keys of the last published studies and all former keys, each stored as a line with its image hashes.

    Args:
        results_directory: The results directory, in whose `records/` the two files are stored.
    """

    def __init__(self, results_directory: Path) -> None:
        self._current_path = results_directory / RECORDS_DIRECTORY / _CURRENT_FILE_NAME
        self._former_path = results_directory / RECORDS_DIRECTORY / _FORMER_FILE_NAME

    def exists(self) -> bool:
        return self._current_path.exists()

    def update(self, studies: Iterable[KeyedImages]) -> None:
        """Replace the current keys. Keys that no study has any longer become former keys.

        Args:
            studies: Every study of the results directory.
        """
        keys = set()
        with write_atomically(self._current_path) as path:
            with path.open("w", encoding="ascii") as file:
                for key, hashes in studies:
                    keys.add(key)
                    file.write(_format_line(key, hashes))
            former = {
                key: hashes
                for source in (self._former_path, self._current_path)
                for key, hashes in _read_lines(source)
                if key not in keys
            }
            with write_atomically(self._former_path) as former_path:
                former_path.write_text("".join(_format_line(*item) for item in former.items()), encoding="ascii")

    def resolve_former_keys(self) -> dict[str, str]:
        """Return the current key for each former key whose images are still in a study."""
        return self.find_current_keys(dict(_read_lines(self._former_path)))

    def find_current_keys(self, images_by_key: Mapping[str, Collection[str]]) -> dict[str, str]:
        """Return, for each key, the key of the current study that has the most of its images.

        Args:
            images_by_key: Image hashes by key. A key whose images are in no study is left out of the result.
        """
        keys_by_image = defaultdict(list)
        for key, hashes in images_by_key.items():
            for image_hash in hashes:
                keys_by_image[image_hash].append(key)
        if not keys_by_image:
            return {}
        shared_counts: dict[str, Counter[str]] = defaultdict(Counter)
        for current_key, hashes in _read_lines(self._current_path):
            for image_hash in hashes:
                for key in keys_by_image.get(image_hash, ()):
                    shared_counts[key][current_key] += 1
        # On a tie, a key that still exists stays.
        return {
            key: max(counts, key=lambda candidate: (counts[candidate], candidate == key))
            for key, counts in shared_counts.items()
        }


def _format_line(key: str, hashes: Collection[str]) -> str:
    return " ".join([key, *hashes]) + "\n"


def _read_lines(path: Path) -> Iterator[KeyedImages]:
    if not path.exists():
        return
    with path.open(encoding="ascii", errors="ignore") as file:
        for line in file:
            key, _, hashes = line.strip().partition(" ")
            yield key, hashes.split()
