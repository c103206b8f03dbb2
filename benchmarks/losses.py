"""Time the forward and backward pass of the losses beside MONAI's and kornia's, on images and on volumes.

The volumes are always random: three classes with a softmax, and a label map as the target.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from kornia.losses import ssim3d_loss, ssim_loss
from peer_library import monai
from torch import Tensor
from torch_timing import MANIFEST_HELP, load_batch, measure_median_seconds, print_header, print_row

from mammoseg.losses import DensityASPLoss, DiceLoss, FocalLoss, HybridLoss, RatioASPLoss

SSIM_WINDOW_SIZE = 11
VOLUME_BATCH_SIZE = 2
CLASS_COUNT = 3

LossFunction = Callable[[Tensor, Tensor], Tensor]


def time_losses(losses: tuple[LossFunction, LossFunction], logits: Tensor, target: Tensor, repeats: int) -> list[float]:
    """Return the median seconds of a forward and backward pass of each of `losses`, after a warm-up."""
    logits = logits.detach().requires_grad_()

    def compute_gradient(loss: LossFunction) -> None:
        torch.autograd.grad(loss(logits, target), logits)

    for loss in losses:
        compute_gradient(loss)
    return measure_median_seconds(*(partial(compute_gradient, loss) for loss in losses), repeats=repeats)


def time_images(images: Tensor, masks: Tensor, repeats: int) -> None:
    """Print D-ASP's row, with the intensities of `images` as logits. The baseline has no RMI term."""
    dice_ce = monai.losses.DiceCELoss(sigmoid=True)

    def compute_baseline(logits: Tensor, target: Tensor) -> Tensor:
        return dice_ce(logits, target) + ssim_loss(logits.sigmoid(), target, SSIM_WINDOW_SIZE)

    d_asp = partial(DensityASPLoss(), density=torch.arange(len(images)) % 4 + 1)
    seconds = time_losses((compute_baseline, d_asp), 12 * images - 8, masks, repeats)
    print_row(f"D-ASP beside Dice + CE + SSIM, {len(images)} × {images.shape[-1]}²", *seconds)


def time_volumes(side: int, repeats: int) -> None:
    """Print a row for each 3D loss, on volumes of `side` voxels a side."""
    logits = torch.randn(VOLUME_BATCH_SIZE, CLASS_COUNT, side, side, side)
    labels = torch.randint(CLASS_COUNT, (VOLUME_BATCH_SIZE, 1, side, side, side))
    dice = monai.losses.DiceLoss(softmax=True, to_onehot_y=True, include_background=False)
    dice_ce = monai.losses.DiceCELoss(softmax=True, to_onehot_y=True, include_background=False)
    focal = monai.losses.FocalLoss(use_softmax=True, to_onehot_y=True, gamma=0.5)

    def compute_dice_ce_ssim(logits: Tensor, target: Tensor) -> Tensor:
        foreground = monai.networks.one_hot(target, CLASS_COUNT)[:, 1:]
        return dice_ce(logits, target) + ssim3d_loss(logits.softmax(dim=1)[:, 1:], foreground, SSIM_WINDOW_SIZE)

    d_asp = partial(DensityASPLoss(softmax=True), density=torch.arange(VOLUME_BATCH_SIZE) + 1)
    losses_by_description = {
        "Dice": (dice, DiceLoss(softmax=True)),
        "Dice + CE": (dice_ce, HybridLoss(softmax=True)),
        "Focal": (focal, FocalLoss(softmax=True)),
        "QR-ASP beside Dice + CE": (dice_ce, RatioASPLoss(softmax=True).fit(labels)),
        "D-ASP beside Dice + CE + SSIM": (compute_dice_ce_ssim, d_asp),
    }
    for description, losses in losses_by_description.items():
        seconds = time_losses(losses, logits, labels, repeats)
        print_row(f"{description}, {VOLUME_BATCH_SIZE} × {CLASS_COUNT} classes × {side}³", *seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, nargs="?", help=MANIFEST_HELP)
    parser.add_argument("--sizes", type=int, nargs="*", default=[256, 1024], help="the sides of the images")
    parser.add_argument("--volume-sizes", type=int, nargs="*", default=[64], help="the sides of the volumes")
    parser.add_argument("--batch", type=int, default=4, help="the number of images")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()

    torch.manual_seed(0)
    print_header(options.manifest, "MONAI + kornia")
    for size in options.sizes:
        time_images(*load_batch(options.manifest, size, options.batch), options.repeats)
    for side in options.volume_sizes:
        time_volumes(side, options.repeats)


if __name__ == "__main__":
    main()
