"""Volumes, several classes, softmax, label maps and ignored pixels."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from references import monai
from skimage.metrics import structural_similarity
from torch.nn import functional as F
from torch.testing import assert_close

from mammoseg.losses import LOSS_NAMES, AdaptiveLoss, Batch, DiceLoss, RatioASPLoss, build_loss

IMAGE, VOLUME = (14, 19), (12, 13, 15)
DENSITY = [1, 4]
for_every_loss = pytest.mark.parametrize("name", LOSS_NAMES)
for_images_and_volumes = pytest.mark.parametrize("shape", [IMAGE, VOLUME], ids=["2d", "3d"])


def make_batch(shape, channel_count=3, seed=0):
    """Random logits, and a label map without a channel axis."""
    generator = torch.Generator().manual_seed(seed)
    logits = 3 * torch.randn(2, channel_count, *shape, generator=generator, dtype=torch.float64)
    return logits, torch.randint(channel_count, (2, *shape), generator=generator)


def to_one_hot(labels, channel_count=3):
    return F.one_hot(labels, channel_count).movedim(-1, 1)


def compute_losses(name, logits, target, **options):
    loss = build_loss(name, reduction="none", **options).fit_ratios([0.2, 0.33, 0.6])
    return loss(logits, target, density=DENSITY)


@for_every_loss
@for_images_and_volumes
def test_two_class_softmax_equals_sigmoid(name, shape):
    logits, labels = make_batch(shape, 2)
    expected = compute_losses(name, logits[:, 1:] - logits[:, :1], labels[:, None])
    assert_close(compute_losses(name, logits, labels, softmax=True), expected)


@for_every_loss
@for_images_and_volumes
def test_sigmoid_channels_are_independent_binary_problems(name, shape):
    logits, labels = make_batch(shape)
    target = to_one_hot(labels)
    by_channel = [compute_losses(name, logits[:, [channel]], target[:, [channel]]) for channel in range(3)]
    assert_close(compute_losses(name, logits, target), torch.stack(by_channel).mean(dim=0))


@for_every_loss
@pytest.mark.parametrize("softmax", [False, True])
def test_label_maps_equal_one_hot_targets(name, softmax):
    logits, labels = make_batch(IMAGE)
    expected = compute_losses(name, logits, to_one_hot(labels), softmax=softmax)
    for target in (labels, labels[:, None].float(), labels.to(torch.uint8)):
        assert_close(compute_losses(name, logits, target, softmax=softmax), expected)


@for_every_loss
@for_images_and_volumes
@pytest.mark.parametrize("softmax", [False, True])
def test_ignored_pixels_have_no_effect_and_no_gradient(name, shape, softmax):
    logits, labels = make_batch(shape)
    is_ignored = make_batch(shape, seed=1)[1] == 0
    is_ignored[1] = True  # a sample that is ignored entirely
    target, options = labels.masked_fill(is_ignored, 255), {"softmax": softmax, "ignore_index": 255}
    values = compute_losses(name, logits.requires_grad_(), target, **options)
    (gradient,) = torch.autograd.grad(values.sum(), logits)
    assert gradient.isfinite().all() and not gradient.movedim(1, -1)[is_ignored].any()
    other_logits = torch.where(is_ignored[:, None], -logits, logits)
    assert_close(compute_losses(name, other_logits, target, **options), values)
    one_hot = to_one_hot(labels).masked_fill(is_ignored[:, None], 255)
    assert_close(compute_losses(name, logits, one_hot, **options), values)


@for_every_loss
def test_extreme_softmax_logits_stay_finite(name):
    _, labels = make_batch(IMAGE)
    for scale in (200.0, -200.0):
        logits = (scale * to_one_hot(labels)).requires_grad_()
        values = compute_losses(name, logits, labels, softmax=True)
        assert values.isfinite().all() and torch.autograd.grad(values.sum(), logits)[0].isfinite().all()


@for_images_and_volumes
@settings(max_examples=5)
@given(seed=st.integers(0, 2**32 - 1), channel_count=st.integers(2, 5))
def test_softmax_terms_equal_monai_and_pytorch(shape, seed, channel_count):
    logits, labels = make_batch(shape, channel_count, seed)
    options = {"softmax": True, "to_onehot_y": True, "include_background": False}
    expected_dice = monai.losses.DiceLoss(**options)(logits, labels[:, None])
    assert_close(compute_losses("dice", logits, labels, softmax=True).mean(), expected_dice, check_dtype=False)

    pixel_losses = F.cross_entropy(logits, labels, reduction="none")
    expected_focal = ((1 - torch.exp(-pixel_losses)) ** 2 * pixel_losses).flatten(1).mean(dim=1)
    assert_close(compute_losses("focal", logits, labels, softmax=True, gamma=2), expected_focal)

    labels[..., :5] = 255
    expected = [F.cross_entropy(logits[[index]], labels[[index]], ignore_index=255) for index in range(2)]
    assert_close(compute_losses("bce", logits, labels, softmax=True, ignore_index=255), torch.stack(expected))


def test_volume_ssim_equals_scikit_image_and_has_the_right_gradient():
    logits, labels = make_batch(VOLUME, 2)
    logits, target = logits[:, :1], labels[:, None].double()
    options = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False, "data_range": 1}
    expected = [
        1 - structural_similarity(probability[0].numpy(), mask[0].numpy(), **options)
        for probability, mask in zip(logits.sigmoid(), target, strict=True)
    ]
    assert compute_losses("ssim", logits, target).tolist() == pytest.approx(expected, abs=1e-10)
    assert torch.autograd.gradcheck(
        lambda x: compute_losses("ssim", x, target), logits.requires_grad_(), fast_mode=True
    )


def test_volume_rmi_equals_its_definition():
    logits, labels = make_batch((18, 22, 26), 2)

    def extract_vectors(volume):
        padded = np.pad(volume.numpy(), 2)[:20, :24, :28]
        pooled = padded.reshape(5, 4, 6, 4, 7, 4).mean(axis=(1, 3, 5))
        vectors = np.lib.stride_tricks.sliding_window_view(pooled, (3, 3, 3)).reshape(-1, 27).T
        return vectors - vectors.mean(axis=1, keepdims=True)

    p, y, ridge = extract_vectors(logits[0, 0].sigmoid() + 1e-6), extract_vectors(labels[0].double()), 5e-4 * np.eye(27)
    conditional = y @ y.T - y @ p.T @ np.linalg.inv(p @ p.T + ridge) @ p @ y.T
    expected = np.linalg.slogdet(conditional + ridge)[1] / 2 / 27
    assert compute_losses("rmi", logits[:, :1], labels)[0].item() == pytest.approx(expected)


@for_images_and_volumes
def test_size_thresholds_are_fitted_for_each_class_from_any_layout(shape):
    pixel_count = int(np.prod(shape))
    labels = torch.zeros(4, pixel_count, dtype=torch.long)
    for sample, (first, second) in enumerate([(2, 0), (4, 30), (9, 50), (0, 70)]):
        labels[sample, :first], labels[sample, 100 : 100 + second] = 1, 2
    labels = labels.reshape(4, *shape)
    expected = torch.tensor([4, 50]) / pixel_count
    for masks in (labels, labels[:, None], to_one_hot(labels), [labels[:, None]], [to_one_hot(labels)], labels.numpy()):
        loss = RatioASPLoss(softmax=True).fit(masks)
        assert_close(loss.signal.cut, expected)
    assert_close(RatioASPLoss().fit(to_one_hot(labels)[:, 1:]).signal.cut, expected)

    restored = RatioASPLoss(softmax=True)
    restored.load_state_dict(loss.state_dict())
    dice_weights = restored.weights(Batch(torch.zeros(4, 3, *shape), labels, softmax=True))[:, 0]
    is_small = (dice_weights > 0.2).reshape(4, 2)
    assert is_small.tolist() == [[True, True], [True, True], [False, True], [True, False]]


def test_fit_excludes_ignored_pixels_from_the_ratio():
    mask = torch.tensor([[1, 0, 0, 0], [255, 255, 255, 255]])
    assert RatioASPLoss(ignore_index=255).fit([mask]).signal.cut == 0.25


def test_wrong_class_count_and_misplaced_options_are_refused():
    logits, labels = make_batch(IMAGE)
    with pytest.raises(ValueError, match="fitted to 3 classes, but the logits have 2"):
        RatioASPLoss(softmax=True).fit_ratios([[0.1, 0.2, 0.3]])(logits, labels)
    with pytest.raises(ValueError, match="at least 2 channels"):
        DiceLoss(softmax=True)(logits[:, :1], labels)
    with pytest.raises(ValueError, match="must be passed to AdaptiveLoss"):
        AdaptiveLoss([DiceLoss(softmax=True)], lambda batch: torch.ones(len(batch)))
