"""Each term against independent references."""

import pytest
import torch
from skimage.metrics import structural_similarity
from torch.nn import functional as F
from torch.testing import assert_close

from mammoseg.losses import FocalLoss, SSIMLoss, build_loss


def make_soft_batch(height=24, width=31, seed=0):
    generator = torch.Generator().manual_seed(seed)
    noise = torch.randn(2, 3, 1, height, width, dtype=torch.float64, generator=generator)
    return 3 * noise[0], noise[1].clamp(0, 1)


def compute_losses(name, logits, target, **options):
    return build_loss(name, reduction="none", **options)(logits, target)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("term", ["bce", "dice", "focal 0.5", "focal 0.25", "ssim", "rmi"])
def test_reference_values(discs, reference, term, dtype):
    logits, target = discs
    assert target.sum((1, 2, 3)).tolist() == [49, 1009, 0]
    name, _, gamma = term.partition(" ")
    values = compute_losses(name, logits.to(dtype), target, **({"gamma": float(gamma)} if gamma else {}))
    assert_close(values, reference[term].to(dtype), atol=1e-5, rtol=0)


def test_overlap_and_focal_equal_monai():
    from references import monai

    logits, target = make_soft_batch()
    hard = target.round()
    assert_close(compute_losses("dice", logits, target).mean(), monai.losses.DiceLoss(sigmoid=True)(logits, target))
    tversky = monai.losses.TverskyLoss(sigmoid=True, alpha=0.2, beta=0.9)
    assert_close(compute_losses("tversky", logits, target, alpha=0.2, beta=0.9).mean(), tversky(logits, target))
    focal = monai.losses.FocalLoss(gamma=2)(logits, hard)
    assert_close(compute_losses("focal", logits, hard, gamma=2).mean(), focal, check_dtype=False)


def test_weighted_bce_and_mse_equal_their_equations():
    logits, y = make_soft_batch()
    p = logits.sigmoid()
    assert_close(
        compute_losses("weighted-bce", logits, y), -(9 * y * p.log() + (1 - y) * (1 - p).log()).mean((1, 2, 3))
    )
    assert_close(compute_losses("mse", logits, y).mean(), F.mse_loss(p, y))


def test_focal_without_focus_is_bce_on_soft_targets():
    logits, target = make_soft_batch()
    assert_close(FocalLoss(gamma=0)(logits, target), F.binary_cross_entropy_with_logits(logits, target))


@pytest.mark.parametrize("size", [(11, 11), (11, 40), (16, 26), (27, 12), (32, 32), (43, 97)])
def test_ssim_equals_scikit_image_at_any_size(size):
    logits, target = make_soft_batch(*size)
    options = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False, "data_range": 1}
    expected = [
        1 - structural_similarity(p[0].numpy(), y[0].numpy(), **options)
        for p, y in zip(logits.sigmoid(), target, strict=True)
    ]
    assert compute_losses("ssim", logits, target).tolist() == pytest.approx(expected, abs=1e-10)


def test_ssim_is_unchanged_by_a_low_matmul_precision(discs):
    def compute_value_and_gradient():
        logits = discs[0].float().requires_grad_()
        value = SSIMLoss()(logits, discs[1])
        return value, *torch.autograd.grad(value, logits)

    expected = compute_value_and_gradient()
    torch.set_float32_matmul_precision("medium")
    try:
        assert_close(compute_value_and_gradient(), expected, atol=1e-5, rtol=1e-3)
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("name", ["ssim", "rmi", "focal", "dice"])
def test_gradients_equal_finite_differences(name):
    logits, target = make_soft_batch(21, 18)
    assert torch.autograd.gradcheck(lambda x: compute_losses(name, x, target), logits.requires_grad_(), fast_mode=True)


@pytest.mark.parametrize("name", ["ssim", "rmi"])
def test_nan_affects_only_its_own_sample(name):
    logits, target = make_soft_batch(32, 12)
    logits[1] = torch.nan
    assert compute_losses(name, logits, target).isnan().tolist() == [False, True, False]


@pytest.mark.parametrize(("name", "min_side"), [("ssim", 11), ("rmi", 8)])
def test_region_terms_refuse_tiny_images(name, min_side):
    assert compute_losses(name, *make_soft_batch(min_side, min_side)).isfinite().all()
    with pytest.raises(ValueError, match=f"at least {min_side} pixels"):
        compute_losses(name, *make_soft_batch(min_side - 1, 30))


def test_pooled_hybrid_equals_monai_batch_dice_and_penalises_false_positives(discs):
    from references import monai

    logits, target = discs
    pooled = build_loss("pooled-hybrid", dice_weight=0, bce_weight=0)
    assert_close(
        pooled(logits, target),
        monai.losses.DiceLoss(sigmoid=True, batch=True, smooth_nr=1, smooth_dr=1)(logits, target),
    )
    sample_dice = compute_losses("pooled-hybrid", logits, target, pooled_weight=0, dice_weight=1, bce_weight=0)
    assert sample_dice.tolist() == pytest.approx([0.51310851, 0.15722592, 0], abs=1e-6)

    with_false_positive = logits.clone()
    with_false_positive[2] = logits[1]  # the third target is empty
    assert pooled(with_false_positive, target) > pooled(logits, target) + 0.2
    assert_close(build_loss("dice")(with_false_positive, target), build_loss("dice")(logits, target), atol=1e-5, rtol=0)
