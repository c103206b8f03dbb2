"""Alignment of a one-slice NRRD or NIfTI mask with its image's pixel grid.

3D Slicer, ITK-SNAP and SimpleITK load a projection image with its columns along +x and its rows along +y of the LPS
coordinate system. A mask that is stored with reversed or swapped axes has to be brought back to that order.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mammoseg.core.errors import MammosegError

_MIN_ALIGNED_COSINE = 0.999


@dataclass(frozen=True)
class VolumeGeometry:
    """The position of a volume in physical space.

    Attributes:
        directions: One vector for each axis of the array, in the array's axis order.
        origin: The position of the first voxel.
        lps_signs: The signs that convert x and y to LPS: (1, 1) for LPS, and (-1, -1) for RAS.
    """

    directions: NDArray[np.float64]
    origin: NDArray[np.float64]
    lps_signs: tuple[int, int]


def find_plane_axes(shape: tuple[int, ...]) -> tuple[int, int]:
    """Return the row axis and the column axis of a volume with one slice.

    Args:
        shape: The volume's shape, from the slowest axis to the fastest.

    Raises:
        MammosegError: If the volume has more than one slice.
    """
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    if len(long_axes) > 2:
        raise MammosegError("it has several slices, and a mask belongs to one image")
    if len(long_axes) == 2:
        return long_axes[0], long_axes[1]
    return len(shape) - 2, len(shape) - 1


def align_with_image(
    plane: NDArray[Any], plane_axes: tuple[int, int], geometry: VolumeGeometry | None, shape: tuple[int, ...] | None
) -> NDArray[Any]:
    """Flip and transpose a mask so that its rows and columns run as its image's do.

    Args:
        plane: The mask, (H, W), in stored order.
        plane_axes: The axes of the volume that `plane` spans.
        geometry: The volume's geometry, or None if the file has none.
        shape: The image's (rows, columns), if it is known.
    """
    if geometry is None:
        return plane
    directions = geometry.directions[list(plane_axes)]
    cosines = directions[:, :2] / np.linalg.norm(directions, axis=1, keepdims=True)
    # A mask outside the axial plane has copied the ImageOrientationPatient of its image, and so shares its grid.
    if not (np.abs(cosines).max(axis=1) > _MIN_ALIGNED_COSINE).all():
        return plane
    # Scripts write a positive diagonal at the origin where they mean no geometry, in RAS as well as in LPS.
    if cosines[0, 1] > _MIN_ALIGNED_COSINE and cosines[1, 0] > _MIN_ALIGNED_COSINE and not geometry.origin[:2].any():
        return plane

    row_direction, column_direction = np.rint(cosines * geometry.lps_signs)
    if row_direction[0]:  # The rows run along x, so the axes are swapped.
        if plane.shape == shape and plane.shape[0] != plane.shape[1]:
            return plane  # Only this order fits the image, so these directions are the image's own too.
        plane = plane.T
        row_direction, column_direction = column_direction, row_direction
    if row_direction[1] < 0:
        plane = plane[::-1]
    if column_direction[0] < 0:
        plane = plane[:, ::-1]
    return np.ascontiguousarray(plane)
