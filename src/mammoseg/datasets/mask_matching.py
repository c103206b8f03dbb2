"""Matching images to masks by file name."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from mammoseg.core.errors import MammosegError
from mammoseg.core.output_directory import walk_input_files
from mammoseg.images.io.source import DICOM_SUFFIXES, RASTER_SUFFIXES, VOLUME_MASK_SUFFIXES

_MASK_AFFIX = re.compile(r"^(mask|gt|seg|label|pred)[-_. ]|[-_. ](mask|gt|seg|segmentation|label|pred|prediction)$")
_CHANNEL_SUFFIX = "_0000"  # nnU-Net's images have it, and its masks do not


def list_image_files(directory: Path) -> list[Path]:
    """List the files under `directory` whose suffix is that of an image or a mask."""
    if not directory.is_dir():
        raise MammosegError(f"{directory}: no such directory")
    suffixes = (*RASTER_SUFFIXES, *DICOM_SUFFIXES, *VOLUME_MASK_SUFFIXES)
    paths = walk_input_files(directory)
    return [path for path in paths if path.name.lower().endswith(suffixes) and not path.name.startswith(".")]


def has_mask_format(path: Path) -> bool:
    """Test whether `path` has a format that is read only as a mask: NRRD or NIfTI."""
    return path.name.lower().endswith(VOLUME_MASK_SUFFIXES)


def has_mask_affix(path: Path) -> bool:
    """Test whether the name of `path` has a prefix or suffix such as `_mask`."""
    return bool(_MASK_AFFIX.search(_get_lowercase_stem(path)))


def _get_lowercase_stem(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).stem


class FileNameIndex:
    """Looks up files by name, ignoring their format, their letter case and an affix such as `_mask`.

    Args:
        paths: The files to index.
    """

    def __init__(self, paths: Iterable[Path]) -> None:
        self._paths_by_name: dict[str, list[Path]] = defaultdict(list)
        for path in paths:
            stem = _get_lowercase_stem(path)
            for name in {stem, _MASK_AFFIX.sub("", stem)}:
                self._paths_by_name[name].append(path)

    def find_match(self, image: Path) -> Path | None:
        """Find the file that is named after `image`. Of several, it shares the most directory names with `image`."""
        stem = _get_lowercase_stem(image)
        for name in (stem, image.name.lower(), stem.removesuffix(_CHANNEL_SUFFIX)):
            if candidates := self._paths_by_name.get(name):
                similarity = {path: len(set(path.parent.parts) & set(image.parent.parts)) for path in candidates}
                max_similarity = max(similarity.values())
                matches = [path for path in candidates if similarity[path] == max_similarity]
                if len(matches) > 1:
                    raise MammosegError(f"{image}: both {matches[0]} and {matches[1]} could be its mask")
                return matches[0]
        return None
