"""Removal of film labels, paddle edges, devices and burned-in annotations from an upright, positive image."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mammoseg.core.array_ops import dilate_mask, resize_image
from mammoseg.core.types import Box, FloatArray, Mask
from mammoseg.images.artifacts.burned_in_text import find_annotations
from mammoseg.images.artifacts.film_labels import find_film_labels
from mammoseg.images.artifacts.implants import find_devices, find_paddle_edges
from mammoseg.images.artifacts.inpainting import fill_holes, inpaint_boxes, paste_thumbnail_region
from mammoseg.images.breast_mask import (
    BreastRegion,
    Foreground,
    build_breast_region,
    segment_foreground,
)
from mammoseg.images.mammogram import Spacing
from mammoseg.images.tissue_levels import compute_tissue_levels


class ArtifactRemover:
    """Inpaints the artifacts of one image, in both the image and its thumbnail.

    Args:
        pixels: The full-resolution image. It is copied before the first modification.
        thumbnail: Its thumbnail.
        tissue_mask: The breast on the thumbnail, for an image in which thresholding cannot find it.

    Attributes:
        pixels: The image with the artifacts removed so far.
        warnings: A message for each kind of artifact that was removed.
    """

    def __init__(
        self, pixels: NDArray[np.uint16], thumbnail: FloatArray, tissue_mask: NDArray[np.uint8] | None = None
    ) -> None:
        self.pixels = pixels
        self.warnings: list[str] = []
        self._thumbnail = thumbnail
        self._tissue_mask = tissue_mask
        self._is_copy = False
        self._foreground = segment_foreground(thumbnail) if tissue_mask is None else Foreground.from_mask(tissue_mask)

    def remove_artifacts(self, spacing: Spacing | None) -> BreastRegion:
        """Remove all artifacts, and return the breast region of the result.

        Args:
            spacing: The pixel spacing, which is used to recognise a pacemaker by its size.
        """
        if self._tissue_mask is None:
            self._remove_film_labels()
        paddle_edges = self._remove_paddle_edges()
        devices, saturated = self._remove_devices(spacing)

        breast = build_breast_region(self._foreground, self.pixels.shape)
        breast = replace(
            breast,
            device_map=self._crop_to_breast(paddle_edges | devices, breast),
            saturation_map=self._crop_to_breast(saturated, breast),
        )
        return replace(breast, annotation_boxes=self._remove_annotations(breast))

    def _remove_film_labels(self) -> None:
        foreground = self._foreground
        labels = find_film_labels(self._thumbnail, foreground.mask)
        background = foreground.inside_borders & (foreground.mask == 0)
        if (labels & (foreground.main_component > 0)).any() and background.any():
            background_level = np.median(self._thumbnail[background])
            self._replace_region(labels, np.where(labels, background_level, self._thumbnail), add_noise=False)
            self.warnings.append("a label that touches the breast was excluded")

    def _remove_paddle_edges(self) -> Mask:
        """Return the removed edges on the thumbnail."""
        body = self._get_body()
        edges = find_paddle_edges(self._thumbnail, body)
        if not (edges & (body > 0)).any():
            return np.zeros_like(edges)
        self._replace_region(edges, fill_holes(self._thumbnail, edges), add_noise=True)
        self.warnings.append("a paddle's edge crosses the breast, and was excluded")
        return edges

    def _remove_devices(self, spacing: Spacing | None) -> tuple[Mask, Mask]:
        """Return the removed devices, and the saturated patches, which are retained, on the thumbnail."""
        body = self._get_body()
        pixel_area_mm2 = spacing.mm**2 * self.pixels.size / self._thumbnail.size if spacing else None
        devices, saturated = find_devices(self._thumbnail, body, pixel_area_mm2)
        if devices.any():
            # The tissue and the background are filled separately, so that neither bleeds across the skin line.
            filled_tissue = fill_holes(self._thumbnail, devices | (body == 0))
            filled_background = fill_holes(self._thumbnail, devices | (dilate_mask(body, 1) > 0))
            self._replace_region(devices, np.where(body, filled_tissue, filled_background), add_noise=True)
            self.warnings.append("an implant or a device such as a pacemaker was excluded; it may hide findings")
        return devices, saturated

    def _remove_annotations(self, breast: BreastRegion) -> tuple[Box, ...]:
        """Return the removed annotations' boxes, relative to `breast.box`."""
        map_shape = breast.silhouette_map.shape
        thumbnail_crop = resize_image(self._thumbnail[self._get_thumbnail_box(breast)], map_shape)
        _, _, bright_level = compute_tissue_levels(thumbnail_crop, breast.get_normalization_mask(map_shape))
        boxes = find_annotations(self.pixels[breast.box], breast.get_silhouette_mask(map_shape), bright_level)
        if boxes:
            inpaint_boxes(self._get_writable_pixels()[breast.box], boxes)
        return tuple(boxes)

    def _get_body(self) -> NDArray[np.uint8]:
        return self._foreground.main_component if self._tissue_mask is None else self._tissue_mask

    def _get_thumbnail_box(self, breast: BreastRegion) -> Box:
        rows, columns = (
            slice(round(span.start * thumbnail_side / image_side), round(span.stop * thumbnail_side / image_side))
            for span, thumbnail_side, image_side in zip(
                breast.box, self._thumbnail.shape, self.pixels.shape, strict=True
            )
        )
        return rows, columns

    def _crop_to_breast(self, thumbnail_mask: Mask, breast: BreastRegion) -> FloatArray | None:
        """Convert a mask on the thumbnail to a map of `breast`, or to None if it is empty there."""
        cropped = thumbnail_mask[self._get_thumbnail_box(breast)]
        return resize_image(cropped.astype(np.float32), breast.silhouette_map.shape) if cropped.any() else None

    def _replace_region(self, region: Mask, replacement: FloatArray, *, add_noise: bool) -> None:
        """Copy a region of the thumbnail `replacement` into the image and its thumbnail."""
        paste_thumbnail_region(self._get_writable_pixels(), region, replacement, add_noise=add_noise)
        self._thumbnail = np.where(region, replacement, self._thumbnail).astype(np.float32)
        if self._tissue_mask is None:
            self._foreground = segment_foreground(self._thumbnail)

    def _get_writable_pixels(self) -> NDArray[np.uint16]:
        if not self._is_copy:
            self.pixels = self.pixels.copy()
            self._is_copy = True
        return self.pixels
