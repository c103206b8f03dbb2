"""Each adaptive loss against its equation, on a small mass, a large mass and an empty mask."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from mammoseg.losses import (
    AdaptiveFocalLoss,
    AdaptiveLoss,
    BCELoss,
    DensityASPLoss,
    DiceLoss,
    RatioASPLoss,
    SizeSignal,
    build_loss,
)
from mammoseg.losses.clusters import find_lowest_cluster_boundary

# Median 0.004, mean 0.0744; two clusters separate at 0.2118, three at 0.0465. The discs cover 0.012, 0.246 and 0.
RATIOS = [0.001, 0.002, 0.003, 0.004, 0.02, 0.087, 0.404]


def assert_values(values, expected):
    assert_close(values, torch.stack(list(expected)), atol=1e-5, rtol=0)


def test_hybrid(discs, reference):
    dice, bce = reference["dice"], reference["bce"]
    assert_values(build_loss("hybrid", reduction="none")(*discs), dice + bce)
    assert_values(build_loss("hybrid", dice_weight=2, bce_weight=0.5, reduction="none")(*discs), 2 * dice + bce / 2)


@pytest.mark.parametrize(
    ("name", "dice_weights", "bce_weights"),
    [
        ("qr-asp", [0.125, 0.125, 0.475], [0.375, 0.375, 0.125]),
        ("vr-asp", [1.25, 1, 1.25], [1, 1.25, 1]),
        ("cr-asp", [0.475, 0.125, 0.475], [0.125, 0.375, 0.125]),
    ],
)
def test_ratio_losses(discs, reference, name, dice_weights, bce_weights):
    loss = build_loss(name, reduction="none").fit_ratios(RATIOS)
    expected = torch.tensor(dice_weights) * reference["dice"] + torch.tensor(bce_weights) * reference["bce"]
    assert_values(loss(*discs), expected)


@pytest.mark.parametrize(
    ("name", "options", "threshold"),
    [
        ("qr-asp", {}, 0.004),
        ("sr-asp", {}, 0.004),
        ("vr-asp", {}, 0.521 / 7),
        ("cr-asp", {}, (0.117 / 6 + 0.404) / 2),
        ("cr-asp", {"clusters": 3}, (0.006 + 0.087) / 2),
    ],
)
def test_fitted_thresholds(name, options, threshold):
    assert build_loss(name, **options).fit_ratios(RATIOS).state_dict()["signal.cut"] == pytest.approx(threshold)


@pytest.mark.parametrize("density", [[1, 3, 4], ["A", "c", "4"], torch.tensor([1.0, 3, 4]), np.array([1, 3, 4])])
def test_density_loss(discs, reference, density):
    region, pixel = reference["rmi"] + reference["ssim"], 2 * reference["dice"] + reference["bce"]
    expected = torch.tensor([0.5, 0.85, 0.95]) * region + pixel
    assert_values(DensityASPLoss(reduction="none")(*discs, density=density), expected)


def test_density_loss_options(discs, reference):
    options = {
        "theta": [0, 0.25, 0, 0],
        "dice_weight": 2.5,
        "bce_weight": 3,
        "rmi_weight": 2,
        "ssim_weight": 4,
    }
    expected = reference["rmi"] / 2 + reference["ssim"] + 2.5 * reference["dice"] + 3 * reference["bce"]
    assert_values(build_loss("d-asp", reduction="none", **options)(*discs, density=["B"] * 3), expected)


def test_ratio_focal_loss(discs, reference):
    small, large = reference["focal 0.25"], reference["focal 0.5"]
    assert_values(build_loss("sr-asp", reduction="none").fit(discs[1])(*discs), [small[0], large[1], small[2]])


def test_density_focal_loss(discs):
    logits, target = discs
    true_class = torch.where(target == 1, logits.sigmoid(), 1 - logits.sigmoid())
    pairs = zip(true_class, [0.35, 0.2, 0.3], strict=True)
    expected = [(-((1 - p) ** gamma) * p.log()).mean() for p, gamma in pairs]
    assert_values(build_loss("sd-asp", reduction="none")(*discs, density=["D", "A", "C"]), expected)


def test_patch_uses_the_ratio_of_its_whole_image(discs, reference):
    small, large = reference["focal 0.25"], reference["focal 0.5"]
    loss = build_loss("sr-asp", reduction="none").fit_ratios(RATIOS)
    assert_values(loss(*discs, ratio=[0.001, 0.004, 0.3]), [small[0], small[1], large[2]])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_ratio_equal_to_the_threshold_is_small(dtype):
    for pixels in range(1, 60):
        masks = (torch.arange(37 * 29) < torch.tensor([[pixels], [pixels + 1]])).reshape(2, 1, 37, 29)
        group = AdaptiveLoss([DiceLoss()], SizeSignal([0], [1]), reduction="none").fit(masks[:1])
        assert (group(torch.zeros(masks.shape, dtype=dtype), masks) > 0).tolist() == [False, True]


def test_fit_takes_masks_of_mixed_sizes_and_types():
    masks = [
        np.eye(4, dtype=bool)[::-1],
        torch.ones(1, 3, 5),
        torch.zeros(2, 1, 6, 6),
        np.eye(2, dtype=np.uint8),
    ]
    assert RatioASPLoss("mean").fit(iter(masks)).signal.cut == pytest.approx((0.25 + 1 + 0.5) / 3)


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ([], "no masks"),
        ([np.eye(4) * 255], "255"),
        ([np.ones((2, 1, 1, 3, 4, 4))], "each mask"),
        (np.eye(4), "each mask"),
    ],
)
def test_fit_refuses_bad_masks(masks, message):
    with pytest.raises(ValueError, match=message):
        RatioASPLoss().fit(masks)


@pytest.mark.parametrize("name", ["qr-asp", "vr-asp", "cr-asp", "sr-asp"])
def test_state_dict_restores_the_threshold(discs, name):
    fitted, unfitted = build_loss(name).fit_ratios(RATIOS), build_loss(name)
    unfitted.load_state_dict(build_loss(name).state_dict())
    with pytest.raises(RuntimeError, match="not fitted"):
        unfitted(*discs)
    holder = torch.nn.ModuleDict({"loss": unfitted})
    holder.load_state_dict(torch.nn.ModuleDict({"loss": fitted}).state_dict())
    assert unfitted(*discs) == fitted(*discs)


@pytest.mark.parametrize(
    "density",
    [None, [0, 1, 2], ["A", "E", "B"], [1, None, 2], [1, 2], "ABC", torch.tensor([1, 2, 5]),
     torch.tensor([1, torch.nan, 3])],
)  # fmt: skip
def test_bad_density_is_refused(discs, density):
    with pytest.raises(ValueError, match="density"):
        build_loss("sd-asp")(*discs, density=density)


@pytest.mark.parametrize("ratio", [[0.1], [0.1, 0.2, 30], [0.1, float("nan"), 0.1]])
def test_bad_ratio_is_refused(discs, ratio):
    with pytest.raises(ValueError, match="ratio"):
        RatioASPLoss().fit_ratios(RATIOS)(*discs, ratio=ratio)


def test_custom_signal(discs, reference):
    def detect_foreground(batch):
        return (batch.ratio > 0).float()

    def compute_weights(batch):
        return torch.stack([detect_foreground(batch), torch.ones(len(batch))], 1)

    loss = AdaptiveLoss([DiceLoss(), BCELoss()], compute_weights, reduction="none")
    assert_values(loss(*discs), torch.tensor([1, 1, 0]) * reference["dice"] + reference["bce"])
    focal = AdaptiveFocalLoss(lambda batch: detect_foreground(batch) / 2, reduction="none")
    assert_values(focal(*discs), [*reference["focal 0.5"][:2], reference["bce"][2]])
    with pytest.raises(ValueError, match=r"must return \(3, 2\)"):
        AdaptiveLoss([DiceLoss(), BCELoss()], detect_foreground)(*discs)


def test_adaptive_losses_nest(discs):
    parts = [build_loss("qr-asp"), build_loss("sd-asp")]
    loss = AdaptiveLoss(parts, lambda batch: torch.ones(len(batch), 2)).fit_ratios(RATIOS)
    assert loss.needs_density
    assert_close(loss(*discs, density=[1, 2, 3]), sum(part(*discs, density=[1, 2, 3]) for part in parts))


@pytest.mark.parametrize("clusters", [2, 3, 4])
@given(seed=st.integers(0, 2**32 - 1))
def test_clusters_equal_an_exhaustive_search(clusters, seed):
    values = np.random.default_rng(seed).lognormal(-4, 1, 10)
    values = np.sort(np.r_[values, values[:3]])
    splits = (np.split(values, boundaries) for boundaries in itertools.combinations(range(1, 13), clusters - 1))
    best = min(splits, key=lambda runs: sum(run.var() * len(run) for run in runs))
    expected = (best[0].mean() + best[1].mean()) / 2
    assert find_lowest_cluster_boundary(torch.tensor(values), clusters) == pytest.approx(expected)


def test_clusters_with_too_few_distinct_values():
    assert find_lowest_cluster_boundary(torch.tensor([0.25, 0.25]), 2) == 0.25
    assert find_lowest_cluster_boundary(torch.tensor([0.25, 0.25, 0.75]), 3) == 0.5


@pytest.mark.parametrize("name", ["qr-asp", "vr-asp", "cr-asp", "sr-asp"])
def test_empty_masks_do_not_move_the_threshold(name):
    with_empty_masks = build_loss(name).fit_ratios([0.0] * 20 + RATIOS)
    assert with_empty_masks.signal.cut == build_loss(name).fit_ratios(RATIOS).signal.cut


@pytest.mark.parametrize(
    ("options", "signal", "expected_theta"),
    [
        ({}, torch.tensor([1.0, 2.5, 3.75]), [0.5, 0.675, 0.925]),
        ({"theta": [0.2, 1.0]}, [2, 1, 1.25], [1.0, 0.2, 0.4]),
        ({"theta": [0.0, 0.4, 1.0], "knots": [0, 10, 70]}, [-5, 40, 200], [0.0, 0.7, 1.0]),
        ({"theta": {"GE": 0.1, "Hologic": 0.9}}, ["hologic", "GE", "GE"], [0.9, 0.1, 0.1]),
        ({"theta": {0: 0.3, 7: 0.6}}, torch.tensor([7, 0, 7]), [0.6, 0.3, 0.6]),
    ],
)
def test_density_loss_takes_any_categorical_or_continuous_signal(discs, reference, options, signal, expected_theta):
    region, pixel = reference["rmi"] + reference["ssim"], 2 * reference["dice"] + reference["bce"]
    loss = DensityASPLoss(reduction="none", **options)
    assert_values(loss(*discs, density=signal), torch.tensor(expected_theta) * region + pixel)


@pytest.mark.parametrize("signal", [["GE", "Fuji", "GE"], [0, 1, 2]])
def test_unknown_category_is_refused(discs, signal):
    with pytest.raises(ValueError, match="density must be"):
        DensityASPLoss(theta={"GE": 0.1, "Hologic": 0.9})(*discs, density=signal)
