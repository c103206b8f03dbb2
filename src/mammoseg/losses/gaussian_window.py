"""SSIM's Gaussian window, applied wherever it fits entirely."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional as F

WINDOW_SIZE = 11
OVERHANG = WINDOW_SIZE - 1
"""By how many pixels the result is smaller on each axis."""

_SIGMA = 1.5
_BLOCK_SIZE = 16

_GAUSSIAN = [math.exp(-0.5 * ((index - OVERHANG / 2) / _SIGMA) ** 2) for index in range(WINDOW_SIZE)]
_KERNEL = [value / sum(_GAUSSIAN) for value in _GAUSSIAN]


def apply_window(maps: Tensor, padding: int = 0) -> Tensor:
    """Return the Gaussian-weighted local means of images or volumes.

    Args:
        maps: ``(N, 1, H, W)`` or ``(N, 1, D, H, W)``.
        padding: Zeros to add on each side first. The window is symmetric, so ``OVERHANG`` gives the transpose of 0.
    """
    if not _can_use_matrix_products(maps):
        return _convolve_by_shifts(F.pad(maps, (padding,) * 2 * (maps.ndim - 2)), range(2, maps.ndim))
    blurred = _convolve_by_blocks(maps.reshape(-1, *maps.shape[-2:]), padding)
    if maps.ndim == 4:
        return blurred[:, None]
    depth, (height, width) = maps.shape[2], blurred.shape[1:]
    band = _make_band_matrix(maps, depth + 2 * padding - OVERHANG)[:, padding : padding + depth]
    return (band @ blurred.reshape(len(maps), depth, -1)).view(len(maps), 1, -1, height, width)


def _can_use_matrix_products(maps: Tensor) -> bool:
    """Local variances do not survive the reduced-precision matrix products that PyTorch can be set to use."""
    if maps.device.type != "cpu" or torch.compiler.is_compiling():
        return False
    return torch.backends.mkldnn.matmul.fp32_precision in ("none", "ieee")  # type: ignore[attr-defined]


def _convolve_by_shifts(maps: Tensor, axes: Iterable[int]) -> Tensor:
    """Sum shifted copies: exact on any device, and a compiler fuses them."""
    for axis in axes:
        length = maps.shape[axis] - OVERHANG
        total = maps.narrow(axis, 0, length) * _KERNEL[0]
        for shift in range(1, WINDOW_SIZE):
            total = total.add(maps.narrow(axis, shift, length), alpha=_KERNEL[shift])
        maps = total
    return maps


def _make_band_matrix(like: Tensor, output_length: int) -> Tensor:
    """The matrix (output_length, output_length + OVERHANG) that applies the kernel."""
    padded_kernel = F.pad(like.new_tensor(_KERNEL), (output_length - 1, output_length - 1))
    return padded_kernel.unfold(0, output_length + OVERHANG, 1).flip(0)


def _convolve_by_blocks(images: Tensor, padding: int) -> Tensor:
    """Multiply 16-pixel blocks of (N, H, W) by a band matrix: on a CPU, many times faster than a convolution."""
    count, rows, columns = images.shape
    height, width = rows + 2 * padding, columns + 2 * padding
    # The images are stacked vertically in one matrix, far enough apart that no window reads two of them.
    pitch = ((height + _BLOCK_SIZE - 1) // _BLOCK_SIZE + 1) * _BLOCK_SIZE
    stacked = images.new_zeros(count * pitch + 2 * _BLOCK_SIZE, width)
    frames = stacked[: count * pitch].view(count, pitch, width)
    frames[:, padding : padding + rows, padding : padding + columns] = images
    band = _make_band_matrix(images, _BLOCK_SIZE)
    stripes = stacked.unfold(0, _BLOCK_SIZE + OVERHANG, _BLOCK_SIZE).mT
    vertical = torch.bmm(band.expand(len(stripes), -1, -1), stripes).view(-1, _BLOCK_SIZE)
    # Horizontally, the matrix is read as one long row. Windows that wrap around are cropped below.
    blurred = (vertical[:-1] @ band.T[:_BLOCK_SIZE]).addmm_(vertical[1:, :OVERHANG], band.T[_BLOCK_SIZE:])
    return blurred.view(-1)[: frames.numel()].view_as(frames)[:, : height - OVERHANG, : width - OVERHANG]
