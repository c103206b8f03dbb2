"""Plausibility checks of a ground-truth mask."""

import cv2
import numpy as np

from mammoseg.core.types import Mask
from mammoseg.datasets.manifest import Case
from mammoseg.images.breast_mask import BreastRegion
from mammoseg.images.preprocessing import SpatialTransform
from mammoseg.tasks.registry import TASKS

_MAX_BORDER_FRACTION = 0.75


def is_inverted(mask: Mask) -> bool:
    """Test whether `mask` selects the background. A mass may fill most of a crop, but not most of its border too."""
    border = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]])
    return bool(border.mean() > _MAX_BORDER_FRACTION and mask.mean() > 0.5)


def compute_fraction_in_breast(mask: Mask, breast: BreastRegion) -> float:
    """Compute the fraction of a mask's foreground that lies inside the breast.

    Args:
        mask: A mask on the image's grid, which must not be empty.
        breast: The image's breast.
    """
    inside = mask[breast.box] & breast.get_silhouette_mask(breast.box_shape)
    return np.count_nonzero(inside) / np.count_nonzero(mask)


def find_label_contradiction(case: Case, has_foreground: bool, task: str | None) -> str | None:
    """Describe how a mask contradicts its row's label, or return None if it does not.

    Args:
        case: The manifest's row.
        has_foreground: Whether the mask has any foreground pixel.
        task: The task that the mask belongs to. Without one, the mask may belong to any that the row has a label for.
    """
    negative_labels = {name: each.negative_label for name, each in TASKS.items() if each.has_mask}
    if task is None:
        (column, value), *other_labels = negative_labels.values()
        may_be_other_task = any(case.get_value(other) not in ("", negative) for other, negative in other_labels)
        if has_foreground and case.matches({column: value}) and not may_be_other_task:
            return f"the mask is not empty, but its row has {column} = {value}; if it is another task's, give --recipe"
    elif task in negative_labels:
        column, value = negative_labels[task]
        if has_foreground and case.matches({column: value}):
            return f"the mask is not empty, but its row has {column} = {value}"
        if not has_foreground and case.matches({column: 1}) and not case.ignore_mask:
            return f"the mask is empty, but its row has {column} = 1"
    return None


def count_lost_lesions(mask: Mask, transform: SpatialTransform) -> tuple[int, int]:
    """Count the connected components that have no pixel on the network's grid, and all the components.

    Args:
        mask: A mask on the image's grid.
        transform: The transform from that grid to the network's.
    """
    label_count, labels = cv2.connectedComponents(mask.view(np.uint8))
    lesion_count = label_count - 1
    target = (transform.apply(mask) >= 0.5).astype(np.float32)
    retained_labels = np.unique(labels[mask & (transform.restore(target) > 0)])
    return lesion_count - len(retained_labels), lesion_count
