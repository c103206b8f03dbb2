"""Reading a mask from an NRRD file, as 3D Slicer and ITK-SNAP write it."""

import bz2
import gzip
import io
import math
import re
from pathlib import Path
from typing import Any, BinaryIO

import nrrd
import numpy as np
from numpy.typing import NDArray

from mammoseg.core.errors import MammosegError
from mammoseg.core.warning_filter import suppress_library_warnings
from mammoseg.images.io.segments import Segment, select_segments
from mammoseg.images.io.source import open_input
from mammoseg.images.io.volume_geometry import VolumeGeometry, align_with_image, find_plane_axes
from mammoseg.images.mammogram import MAX_PIXELS

_MAX_HEADER_BYTES = 2**20
_MAX_VALUE_BYTES = 8
_DECOMPRESSORS: dict[str, Any] = {"gzip": gzip.open, "gz": gzip.open, "bzip2": bz2.open, "bz2": bz2.open}

_NrrdHeader = dict[str, Any]


def read_nrrd_mask(path: Path, shape: tuple[int, ...] | None, task: str | None) -> NDArray[Any]:
    """Read a mask's values, (H, W), from an NRRD file with one slice.

    Args:
        path: A file or zip member.
        shape: The (rows, columns) of the mask's image, if it is known.
        task: The task whose segments are selected from a 3D Slicer segmentation.
    """
    with open_input(path) as file, suppress_library_warnings():
        try:
            header, volume = _read_volume(file)
        except MammosegError:
            raise
        except Exception:  # pynrrd's errors quote the header, which may contain a name.
            raise MammosegError("cannot be read: a damaged or truncated NRRD file") from None
    # 3D Slicer stores overlapping segments in layers, along the fastest axis.
    has_layers = header.get("kinds", [""])[0] == "list"
    layers = volume if has_layers else volume[..., None]
    row_axis, column_axis = plane_axes = find_plane_axes(layers.shape[:-1])
    geometry = _read_geometry(header, layers.ndim - 1)
    layers = layers.reshape(layers.shape[row_axis], layers.shape[column_axis], layers.shape[-1])
    plane = _pad_to_image(_merge_segments(layers, header, task), header, shape)
    return align_with_image(plane, plane_axes, geometry, shape)


def _read_volume(file: BinaryIO) -> tuple[_NrrdHeader, NDArray[Any]]:
    """Return the header, and the values in C order, in which the first NRRD axis is the last."""
    prefix = io.BytesIO(file.read(_MAX_HEADER_BYTES))
    header = nrrd.read_header(prefix)
    if "data file" in header or "datafile" in header:
        raise MammosegError("its values are in another file; save it as one .nrrd file")
    value_count = math.prod(int(size) for size in header["sizes"])
    if not 0 < value_count <= MAX_PIXELS:
        raise MammosegError(f"it has {value_count:,} values, and the limit is {MAX_PIXELS:,}")
    file.seek(prefix.tell())
    # pynrrd would decompress all the data before comparing their length with the header's.
    open_compressed = _DECOMPRESSORS.get(header["encoding"])
    if open_compressed:
        file = open_compressed(file)
        header["encoding"] = "raw"
    content = file.read(value_count * _MAX_VALUE_BYTES + 1)
    volume = nrrd.read_data(header, io.BytesIO(content), index_order="C")
    if open_compressed and len(content) != volume.nbytes:
        raise MammosegError("damaged: it contains more values than its header declares")
    return header, volume


def _read_geometry(header: _NrrdHeader, spatial_axis_count: int) -> VolumeGeometry | None:
    """Return the geometry, or None if a spatial axis has no direction. A layer axis precedes the spatial axes."""
    directions = list(header.get("space directions", []))[-spatial_axis_count:]
    if len(directions) < spatial_axis_count or any(direction is None for direction in directions):
        return None
    space = header.get("space", "").lower()
    x_sign = -1 if space.startswith(("right", "ras")) else 1
    y_sign = -1 if "anterior" in space or space.startswith(("ras", "las")) else 1
    origin = np.asarray(header.get("space origin", [0, 0]), np.float64)
    return VolumeGeometry(np.array(directions[::-1], np.float64), origin, (x_sign, y_sign))


def _merge_segments(layers: NDArray[Any], header: _NrrdHeader, task: str | None) -> NDArray[Any]:
    """Return the union of the task's segments if the header describes segments, and otherwise the stored values."""
    prefixes = [key.removesuffix("_Name") for key in header if re.fullmatch(r"Segment\d+_Name", key)]
    if not prefixes:
        return layers.max(axis=2)
    # The tags contain a terminology entry, in which each code is written as scheme^value^meaning.
    segments = [
        Segment(label=header[f"{prefix}_Name"], codes=tuple(header.get(f"{prefix}_Tags", "").split("^")))
        for prefix in prefixes
    ]
    mask = np.zeros(layers.shape[:2], bool)
    for index in select_segments(segments, task):
        # Before 3D Slicer 4.11, each segment has its own layer, and the header has neither of these fields.
        default_layer = index if layers.shape[2] > 1 else 0
        layer = int(header.get(f"{prefixes[index]}_Layer", default_layer))
        label_value = int(header.get(f"{prefixes[index]}_LabelValue", 1))
        mask |= layers[..., layer] == label_value
    return mask.view(np.uint8)


def _pad_to_image(plane: NDArray[Any], header: _NrrdHeader, shape: tuple[int, ...] | None) -> NDArray[Any]:
    """Restore the full size of a segmentation that 3D Slicer has cropped to its extent."""
    left, top = map(int, header.get("Segmentation_ReferenceImageExtentOffset", "0 0").split()[:2])
    if shape is None or (left, top) == (0, 0):
        return plane
    padding = (top, shape[0] - top - plane.shape[0]), (left, shape[1] - left - plane.shape[1])
    if np.min(padding) < 0:
        raise MammosegError("the cropped segmentation extends outside its image")
    return np.pad(plane, padding)
