"""A compact, lossless encoding of a binary mask, and access to a mask's connected components."""

import base64
import zlib
from collections.abc import Iterator
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from mammoseg.core.array_ops import box_from_xywh, get_box_shape
from mammoseg.core.schema import Schema
from mammoseg.core.types import Box, Mask

Rectangle = tuple[int, int, int, int]
"""The stored form of a box: left, top, width and height, in source pixels."""


class EncodedMask(Schema):
    """A binary mask that is small enough to store in a record.

    Attributes:
        shape: The shape of the whole mask.
        box: The bounding box of its foreground.
        bits: The pixels inside the box, bit-packed, deflated and Base64-encoded.
    """

    shape: tuple[int, int]
    box: Rectangle
    bits: str

    @classmethod
    def from_mask(cls, mask: Mask) -> Self:
        """Encode `mask`."""
        left, top, width, height = cv2.boundingRect(np.ascontiguousarray(mask).view(np.uint8))
        box = left, top, width, height
        packed = np.packbits(mask[box_from_xywh(box)]).tobytes()
        bits = base64.b64encode(zlib.compress(packed)).decode()
        return cls(shape=(mask.shape[0], mask.shape[1]), box=box, bits=bits)

    def decode(self) -> Mask:
        """Return the whole mask."""
        mask = np.zeros(self.shape, bool)
        mask[box_from_xywh(self.box)] = self.decode_crop()
        return mask

    def decode_crop(self) -> Mask:
        """Return the part of the mask inside `box`."""
        _, _, width, height = self.box
        packed = np.frombuffer(zlib.decompress(base64.b64decode(self.bits)), np.uint8)
        return np.unpackbits(packed, count=width * height).reshape(height, width).view(bool)

    def __str__(self) -> str:
        """Return the text whose digest names mask and preview files. Its format must not change."""
        return f"shape={self.shape} box={self.box} bits={self.bits!r}"


def iter_components(mask: Mask) -> Iterator[tuple[Box, Mask, NDArray[Any]]]:
    """Yield the bounding box, cropped mask and outer contour of each 8-connected component of `mask`.

    A component inside a hole of another is treated as part of the outer one.
    """
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    for contour in contours:
        left, top, width, height = cv2.boundingRect(contour)
        box = box_from_xywh((left, top, width, height))
        filled = np.zeros((height, width), np.uint8)
        cv2.drawContours(filled, [contour], 0, (1,), cv2.FILLED, offset=(-left, -top))
        yield box, filled.view(bool) & mask[box], contour


def select_component(mask: Mask, box: Rectangle | None) -> Mask:
    """Return `mask` with only the component whose bounding box is `box`, or the whole mask if `box` is None."""
    if box is None:
        return mask
    window = box_from_xywh(box)
    selected = np.zeros(mask.shape, bool)
    for _, component, _ in iter_components(np.ascontiguousarray(mask[window])):
        if component.shape == get_box_shape(window):
            selected[window] = component
    return selected
