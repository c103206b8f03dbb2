"""The proposal, peak and distillation losses."""

import numpy as np
import onnx
import pytest
import torch
from small_runs import SMALL_SETTINGS, run_training
from torch.nn import functional as F

import mammoseg
from mammoseg import MammosegError
from mammoseg.inference.session import Session
from mammoseg.networks.speed import FrozenNetwork
from mammoseg.training.objectives.auxiliary_losses import (
    compute_distillation_loss,
    compute_peak_loss,
    compute_proposal_loss,
)


def test_proposal_loss_targets_the_mask_and_the_prediction_without_training_the_main_network():
    proposal_logits = torch.zeros(3, requires_grad=True)
    logits = torch.tensor([-20.0, 20, -20], requires_grad=True)
    compute_proposal_loss(proposal_logits, logits, torch.tensor([1.0, 0, 0])).backward()
    assert logits.grad is None
    torch.testing.assert_close(proposal_logits.grad, torch.tensor([-8.0, -8, 1]) / 6)


@pytest.mark.slow
def test_model_with_a_proposal_network_detects_the_masses(manifest, tmp_path):
    settings = [*SMALL_SETTINGS, "network.scout=4", "training.epochs=20"]
    directory = mammoseg.train(manifest, recipe="mass", out=tmp_path / "model", settings=settings).directory
    assert mammoseg.evaluate(manifest, tmp_path / "scores", model=directory).metrics["dice_pooled"].value > 0.7
    assert not any("scout" in tensor.name for tensor in onnx.load(directory / "model.onnx").graph.initializer)

    pixels = np.random.default_rng(0).random((48, 80), np.float32)
    frozen = FrozenNetwork(mammoseg.load_network(directory), bf16=False)
    expected = frozen.scout(torch.from_numpy(pixels)[None, None])[0, 0]
    np.testing.assert_allclose(Session(directory / "scout.onnx").run(pixels), expected, atol=0.05)


def test_peak_loss_counts_the_strongest_false_positive_and_the_lesions_peak():
    logits, target = torch.full((1, 1, 96, 96), -30.0), torch.zeros(1, 1, 96, 96)
    ignored = torch.zeros_like(target, dtype=torch.bool)
    target[..., 8:24, 8:24] = 1
    logits[..., 8:16, 8:16] = 1.0  # the lesion's 64 highest pixels
    logits[..., 24:28, 8:24] = 9.0  # next to the lesion, so no false positive
    logits[..., 64:72, 64:72] = 2.0  # a false positive
    logits[..., 64:72, 8:16], ignored[..., 64:72, 8:16] = 9.0, True
    expected = F.softplus(torch.tensor(2.0)) + F.softplus(torch.tensor(-1.0))
    torch.testing.assert_close(compute_peak_loss(logits, target, ignored), expected)


@pytest.mark.parametrize("target_value", [0.0, 1.0])
def test_peak_loss_is_finite_without_foreground_or_background(target_value):
    logits = torch.zeros(1, 1, 32, 32, requires_grad=True)
    loss = compute_peak_loss(logits, torch.full_like(logits, target_value), torch.zeros_like(logits, dtype=torch.bool))
    loss.backward()
    assert loss.item() == pytest.approx(np.log(2))
    assert logits.grad.isfinite().all()


def test_distillation_gradient_is_zero_where_the_student_equals_the_teacher():
    pixels = torch.randn(2, 1, 8, 12, generator=torch.Generator().manual_seed(0))
    for _ in range(6):  # with several random flips
        logits = pixels.clone().requires_grad_()
        compute_distillation_loss(logits, torch.nn.Identity(), pixels).backward()
        torch.testing.assert_close(logits.grad, torch.zeros_like(pixels))


@pytest.mark.slow
def test_teacher_changes_training_and_must_share_the_preprocessing(trained, manifest, tmp_path):
    settings = [*SMALL_SETTINGS, "training.epochs=1"]
    teacher = f"training.teacher='{trained}'"
    alone = run_training(manifest, tmp_path / "alone", settings).state
    distilled = run_training(manifest, tmp_path / "distilled", [*settings, teacher]).state
    assert distilled.history[0]["loss"] > alone.history[0]["loss"]
    assert distilled.state_dicts["module"].keys() == alone.state_dicts["module"].keys()
    with pytest.raises(MammosegError, match=r"training\.teacher must have"):
        run_training(manifest, tmp_path / "other", [*settings, teacher, "preparation.longest_side=48"])
