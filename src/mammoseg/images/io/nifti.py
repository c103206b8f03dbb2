"""Reading a mask from a NIfTI file, as 3D Slicer, ITK-SNAP, MONAI and nnU-Net write it."""

import gzip
import math
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.typing import NDArray

from mammoseg.core.errors import MammosegError
from mammoseg.core.warning_filter import suppress_library_warnings
from mammoseg.images.io.source import GZIP_SIGNATURE, open_input
from mammoseg.images.io.volume_geometry import VolumeGeometry, align_with_image, find_plane_axes
from mammoseg.images.mammogram import MAX_PIXELS

_MAX_HEADER_BYTES = 2**20  # The header with its extensions.


def read_nifti_mask(path: Path, shape: tuple[int, ...] | None) -> NDArray[Any]:
    """Read a mask's values, (H, W), from a NIfTI-1 or NIfTI-2 file with one slice.

    Args:
        path: A .nii or .nii.gz file, or such a zip member.
        shape: The (rows, columns) of the mask's image, if it is known.
    """
    with open_input(path) as file, suppress_library_warnings():
        is_compressed = file.read(2) == GZIP_SIGNATURE
        file.seek(0)
        try:
            header, volume = _read_volume(gzip.GzipFile(fileobj=file) if is_compressed else file)
            geometry = _read_geometry(header, volume.ndim)
        except MammosegError:
            raise
        except Exception:  # NiBabel's errors quote the header, which may contain a name.
            raise MammosegError("cannot be read: a damaged or truncated NIfTI file") from None
    row_axis, column_axis = plane_axes = find_plane_axes(volume.shape)
    plane = volume.reshape(volume.shape[row_axis], volume.shape[column_axis])
    if plane.dtype.kind == "f" and np.array_equal(plane, np.rint(plane)):
        plane = plane.astype(np.int32)  # NiBabel scripts often save labels as floats, which would read as soft edges.
    return align_with_image(plane, plane_axes, geometry, shape)


def _read_volume(stream: Any) -> tuple[Any, NDArray[Any]]:
    """Return the header, and the voxels in C order, in which the first NIfTI axis is the last."""
    header_class = nibabel.Nifti2Header if stream.read(8)[4:] == b"n+2\0" else nibabel.Nifti1Header
    stream.seek(0)
    header = header_class(stream.read(header_class.sizeof_hdr))  # The extensions are not needed, and not parsed.
    voxel_count = math.prod(header.get_data_shape())
    if not 0 < voxel_count <= MAX_PIXELS:
        raise MammosegError(f"it has {voxel_count:,} values, and the limit is {MAX_PIXELS:,}")
    if header.get_data_offset() > _MAX_HEADER_BYTES or header.get_data_dtype().kind not in "uif":
        raise MammosegError("its header is over the limit of 1 MB, or its voxels are not real numbers")
    volume = np.array(header.data_from_fileobj(stream))
    stream.read(1)  # gzip verifies the CRC when the end is read.
    return header, np.atleast_2d(volume.T)


def _read_geometry(header: Any, axis_count: int) -> VolumeGeometry | None:
    if not header["sform_code"] and not header["qform_code"]:
        return None
    affine = header.get_best_affine()
    directions = np.full((max(axis_count, 3), 3), np.nan)
    directions[:3] = affine[:3, :3].T
    return VolumeGeometry(directions[:axis_count][::-1], origin=affine[:3, 3], lps_signs=(-1, -1))
