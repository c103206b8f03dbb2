"""Conversion of an array or a pydicom data set to a `Mammogram`, with the same result as reading its file."""

import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset, uid

from mammoseg.core.errors import MammosegError
from mammoseg.images.io.dicom.elements import get_image_shape
from mammoseg.images.io.dicom.filter import check_is_2d_mammogram
from mammoseg.images.io.dicom.parser import sanitize_pydicom_errors
from mammoseg.images.io.dicom.reader import convert_dataset_to_mammogram
from mammoseg.images.io.raster import convert_array_to_mammogram
from mammoseg.images.io.read import check_minimum_size
from mammoseg.images.mammogram import Mammogram, check_pixel_count


def convert_to_mammogram(image: Any) -> Mammogram:
    """Convert an in-memory image to a `Mammogram`. The argument is not modified.

    Args:
        image: A pydicom data set, or anything that NumPy converts to an array of shape (H, W), (H, W, 3) or (3, H, W).
    """
    if isinstance(image, Dataset):
        return _convert_dataset(image)
    return convert_array_to_mammogram(_normalize_array_layout(np.asarray(image)))


def _convert_dataset(original: Dataset) -> Mammogram:
    dataset = copy.copy(original)
    # A data set that was built in code or received over the network may have no file meta information.
    if not getattr(dataset, "file_meta", {}).get("TransferSyntaxUID"):
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    with sanitize_pydicom_errors("the header is"):
        check_is_2d_mammogram(dataset)
        check_pixel_count(*get_image_shape(dataset))
    mammogram = convert_dataset_to_mammogram(dataset)
    check_minimum_size(mammogram.pixels.shape)
    return mammogram


def _normalize_array_layout(array: NDArray[Any]) -> NDArray[Any]:
    """Return the array with shape (H, W) or (H, W, 3), and a dtype that OpenCV accepts."""
    if array.dtype.kind not in "uif":
        raise MammosegError(f"an image must be an array of numbers, not of {array.dtype}")
    values = array if array.ndim == 2 else array.squeeze()
    if values.ndim == 3 and values.shape[0] == 3:  # Channels first, as in PyTorch.
        values = np.moveaxis(values, 0, -1)
    is_color = values.ndim == 3 and values.shape[2] in (3, 4)
    if values.ndim != 2 and not is_color:
        raise MammosegError(f"an image must have the shape (H, W) or (H, W, 3), not {array.shape}")
    check_pixel_count(*values.shape[:2])
    check_minimum_size(values.shape)
    if is_color:
        values = values[..., :3]
    return np.ascontiguousarray(values, np.uint8 if values.dtype == np.uint8 else np.float32)
