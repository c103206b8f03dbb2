"""Set operations on sparse masks. They work on bounding boxes, since a full-size mask has 10 million pixels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from mammoseg.core.types import Mask
from mammoseg.tasks.encoded_mask import EncodedMask, Rectangle, iter_components


@dataclass(frozen=True, eq=False)
class MaskRegion:
    """The foreground of a mask, cropped to its bounding box. It is false if it has no pixel."""

    left: int
    top: int
    pixels: Mask

    @classmethod
    def from_mask(cls, mask: Mask, left: int = 0, top: int = 0) -> Self:
        """Crop a mask to its foreground.

        Args:
            mask: The mask, or a crop of it.
            left: Column of the first pixel of `mask` in the source image.
            top: Row of that pixel.
        """
        if not mask.any():
            return cls(0, 0, np.zeros((0, 0), bool))
        x, y, width, height = cv2.boundingRect(np.ascontiguousarray(mask).view(np.uint8))
        return cls(left + x, top + y, np.ascontiguousarray(mask[y : y + height, x : x + width]))

    @classmethod
    def from_encoded(cls, encoded: EncodedMask) -> Self:
        """Decode `encoded` without allocating the full-size mask."""
        left, top, _, _ = encoded.box
        return cls(left, top, encoded.decode_crop())

    @classmethod
    def from_union(cls, regions: Iterable["MaskRegion"]) -> Self:
        """Return the union of `regions`, which may be none."""
        regions = [region for region in regions if region]
        if not regions:
            return cls.from_mask(np.zeros((0, 0), bool))
        if len(regions) == 1:
            return cls(regions[0].left, regions[0].top, regions[0].pixels)
        left, top, width, height = merge_boxes([region.box for region in regions])
        pixels = np.zeros((height, width), bool)
        for region in regions:
            row, column = region.top - top, region.left - left
            pixels[row : row + region.box[3], column : column + region.box[2]] |= region.pixels
        return cls(left, top, pixels)

    def __bool__(self) -> bool:
        return self.pixels.size > 0

    def __and__(self, other: "MaskRegion") -> "MaskRegion":
        return MaskRegion.from_mask(self.pixels & other.crop(self.box), self.left, self.top)

    def __or__(self, other: "MaskRegion") -> "MaskRegion":
        return MaskRegion.from_union([self, other])

    def __sub__(self, other: "MaskRegion") -> "MaskRegion":
        return MaskRegion.from_mask(self.pixels & ~other.crop(self.box), self.left, self.top)

    @property
    def box(self) -> Rectangle:
        return self.left, self.top, self.pixels.shape[1], self.pixels.shape[0]

    @property
    def pixel_count(self) -> int:
        return int(np.count_nonzero(self.pixels))

    def crop(self, box: Rectangle) -> Mask:
        """Return the mask inside `box`, which is in source pixels."""
        left, top, width, height = box
        cropped = np.zeros((height, width), bool)
        x0, x1 = max(left, self.left), min(left + width, self.left + self.box[2])
        y0, y1 = max(top, self.top), min(top + height, self.top + self.box[3])
        if x0 < x1 and y0 < y1:
            overlap = self.pixels[y0 - self.top : y1 - self.top, x0 - self.left : x1 - self.left]
            cropped[y0 - top : y1 - top, x0 - left : x1 - left] = overlap
        return cropped

    def encode(self, shape: tuple[int, int]) -> EncodedMask:
        """Return the region as a mask of an image of size `shape`."""
        pixels = self.pixels if self else np.zeros((1, 1), bool)
        return EncodedMask(shape=shape, box=self.box, bits=EncodedMask.from_mask(pixels).bits)

    def split_components(self) -> list["MaskRegion"]:
        """Return the 8-connected components. An island belongs to the component that encloses it."""
        if not self:
            return []
        return [
            MaskRegion(self.left + columns.start, self.top + rows.start, pixels)
            for (rows, columns), pixels, _ in iter_components(self.pixels)
        ]


def merge_boxes(boxes: Sequence[Rectangle]) -> Rectangle:
    """Return the bounding box of `boxes`, of which there is at least one."""
    left, top = min(box[0] for box in boxes), min(box[1] for box in boxes)
    right, bottom = max(box[0] + box[2] for box in boxes), max(box[1] + box[3] for box in boxes)
    return left, top, right - left, bottom - top
