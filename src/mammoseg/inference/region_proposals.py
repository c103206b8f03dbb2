"""The windows on which a cascade's segmentation network runs, around the pixels that its proposal network flags."""

import cv2
import numpy as np
from numpy.typing import NDArray

from mammoseg.core.array_ops import box_from_xywh, expand_box
from mammoseg.core.types import Box, Mask

_CELL_SIZE = 16  # windows start on a grid of this size, which aligns them with the networks' coarse feature maps
_CONTEXT_PX = 32  # the margin around a window that the network sees, and whose output is discarded


def find_proposal_windows(proposals: Mask) -> list[tuple[Box, Box]]:
    """Return boxes that contain every pixel of `proposals` with a margin of at least one cell.

    Returns:
        For each window, its input box (with context) and its output box. Output boxes do not overlap, so a noisy
        proposal network cannot make the segmentation network process a pixel many times.
    """
    rows, columns = np.divmod(np.flatnonzero(proposals), proposals.shape[1])
    grid_shape = np.ceil(np.divide(proposals.shape, _CELL_SIZE)).astype(int)
    cells = np.zeros(grid_shape, np.uint8)
    cells[rows // _CELL_SIZE, columns // _CELL_SIZE] = 1
    dilated = cv2.dilate(cells, np.ones((3, 3), np.uint8)).astype(np.uint8)
    windows = []
    for cell_rectangle in _find_disjoint_rectangles(dilated):
        box = box_from_xywh((cell_rectangle * _CELL_SIZE).tolist())
        windows.append((expand_box(box, _CONTEXT_PX, proposals.shape), expand_box(box, 0, proposals.shape)))
    return windows


def _find_disjoint_rectangles(cells: NDArray[np.uint8]) -> NDArray[np.int32]:
    """Return the bounding rectangles of the components of `cells`, merged until none touch. Modifies `cells`."""
    while True:
        _, _, statistics, _ = cv2.connectedComponentsWithStats(cells)
        rectangles = statistics[1:, :4].astype(np.int32)
        boxes = [box_from_xywh(rectangle) for rectangle in rectangles.tolist()]
        if all(cells[box].all() for box in boxes):
            return rectangles
        for box in boxes:
            cells[box] = 1
