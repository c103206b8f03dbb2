"""BacSeg: two flat directories of PNG files with the same names. It has no patient ids and no pixel spacing."""

from pathlib import Path

from mammoseg.core.errors import MammosegError
from mammoseg.core.filesystem import make_absolute
from mammoseg.datasets.importers.base import ImportPlan
from mammoseg.datasets.importers.directories import pair_images_with_masks
from mammoseg.datasets.mask_matching import list_image_files

_IMAGE_DIRECTORY, _MASK_DIRECTORY = "BAC-Dataset-Data", "BAC-Dataset-GT"


def plan_import(source: Path) -> ImportPlan:
    """List the cases of the BacSeg download in the directory `source`."""
    source = make_absolute(source)
    paths = list_image_files(source)
    images = [path for path in paths if path.parent.name.lower() == _IMAGE_DIRECTORY.lower()]
    masks = [path for path in paths if path.parent.name.lower() == _MASK_DIRECTORY.lower()]
    if not images or not masks:
        raise MammosegError(
            f"{source}: expected the directories {_IMAGE_DIRECTORY} and {_MASK_DIRECTORY}; "
            "for another layout, use `import folders`"
        )
    return pair_images_with_masks(source, images, masks)
