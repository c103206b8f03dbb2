"""Helpers for the PyTorch benchmarks: input batches, interleaved timing and Markdown tables."""

import csv
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

MANIFEST_HELP = "a CSV table whose image and mask columns name PNG or JPEG files"


def load_batch(manifest: Path | None, size: int, count: int | None = None) -> tuple[Tensor, Tensor]:
    """Return images and masks, ``(count, 1, size, size)`` from 0 to 1.

    Args:
        manifest: The table whose first rows with a mask are read. Without one, the images are noise.
        size: The side to which images are resized.
        count: The number of images. The default is all of the manifest's.
    """
    if manifest is None:
        images = torch.rand(count or 1, 1, size, size, generator=torch.Generator().manual_seed(0))
        return images, (images > 0.98).float()
    with manifest.open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row.get("mask")]
    if not rows:
        raise SystemExit(f"{manifest} has no row with a mask")
    rows = list(islice(cycle(rows), count or len(rows)))
    images, masks = (
        torch.stack([_read_resized(manifest.parent / row[column], size) for row in rows])
        for column in ("image", "mask")
    )
    return images, masks.round()


def _read_resized(path: Path, size: int) -> Tensor:
    pixels = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    if pixels is None:
        raise SystemExit(f"{path} cannot be read as an image")
    scaled = pixels.astype(np.float32) / max(1, pixels.max())
    return torch.from_numpy(cv2.resize(scaled, (size, size), interpolation=cv2.INTER_AREA))[None]


def measure_median_seconds(*functions: Callable[[], object], repeats: int) -> list[float]:
    """Time `functions` alternately, `repeats` times, so that a change in system load affects all of them."""
    times = np.empty((repeats, len(functions)))
    for repeat, index in np.ndindex(times.shape):
        start = time.perf_counter()
        functions[index]()
        times[repeat, index] = time.perf_counter() - start
    return np.median(times, 0).tolist()


def print_header(manifest: Path | None, baseline: str) -> None:
    """Print the hardware, the data in `manifest`, and a table header with the name of the `baseline`."""
    cpu = torch.cpu.get_capabilities().get("cpu_name", "CPU")
    print(f"{cpu}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}; on {manifest or 'noise'}\n")
    print(f"| Work | {baseline} | mammoseg | Ratio |\n|---|---|---|---|")


def print_row(description: str, baseline_seconds: float, mammoseg_seconds: float) -> None:
    """Print one row of the table."""
    times = f"{baseline_seconds * 1e3:,.1f} ms | {mammoseg_seconds * 1e3:,.1f} ms"
    print(f"| {description} | {times} | {baseline_seconds / mammoseg_seconds:.1f}x |", flush=True)
