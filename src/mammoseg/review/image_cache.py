"""The pixels that the review page shows: 16 bits deep, from the source file, and black outside the breast."""

import math
import threading
from collections import OrderedDict
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mammoseg.core.array_ops import resize_image, scale_shape
from mammoseg.images.loading import LoadedImage
from mammoseg.outputs.overlays import compute_tone_curve, get_preview_geometry, mask_outside_breast
from mammoseg.results.record import Record
from mammoseg.results.source_images import reload_source_image

_MAX_CACHED_IMAGES = 12  # the views of this study, another visit and the next study; each takes about 30 MB
_THREAD_COUNT = 4
_MAX_OVERVIEW_SIDE = 1400


@dataclass(frozen=True)
class DecodedImage:
    source: LoadedImage
    overview: NDArray[np.uint16]
    tone_curve: tuple[list[float], list[float]]

    def get_pixels(self, *, full_resolution: bool) -> tuple[NDArray[np.uint16], dict[str, Any]]:
        """Return the pixels of the breast's bounding box, and the metadata to position and window them.

        Args:
            full_resolution: Return the source resolution instead of the downsampled overview.
        """
        mammogram, breast = self.source
        pixels = mask_outside_breast(mammogram.pixels[breast.box], breast) if full_resolution else self.overview
        return pixels, {"box": get_preview_geometry(breast)["box"], "shape": pixels.shape, "tone": self.tone_curve}


class ImageCache:
    """A least-recently-used cache that decodes each image once, however many requests wait for it."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(_THREAD_COUNT)
        self._lock = threading.Lock()
        self._futures: OrderedDict[tuple[object, ...], Future[DecodedImage]] = OrderedDict()

    def prefetch(self, record: Record) -> Future[DecodedImage]:
        """Start decoding the image of `record`, unless it is cached."""
        key = record.image, record.source.content_hash, record.user_overrides.model_dump_json()
        with self._lock:
            future = self._futures.get(key)
            # A failed read is retried, since the file's drive may be available again.
            if future is None or (future.done() and future.exception()):
                future = self._futures[key] = self._executor.submit(_decode_image, record)
            self._futures.move_to_end(key)
            if len(self._futures) > _MAX_CACHED_IMAGES:
                self._futures.popitem(last=False)
            return future

    def load(self, record: Record) -> DecodedImage:
        """Return the decoded image of `record`."""
        return self.prefetch(record).result()

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)


def _decode_image(record: Record) -> DecodedImage:
    source = reload_source_image(record)
    mammogram, breast = source
    crop = mask_outside_breast(mammogram.pixels[breast.box], breast)
    step = math.ceil(max(crop.shape) / _MAX_OVERVIEW_SIDE)
    overview = resize_image(crop, scale_shape(crop.shape, 1 / step))
    return DecodedImage(source, overview, compute_tone_curve(overview, breast, int(crop.max())))
