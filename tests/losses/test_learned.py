"""LR-ASP: its equation, what it learns, and its guard."""

import pytest
import torch
from torch.testing import assert_close

from mammoseg.losses import Batch, BCELoss, DiceLoss, LearnedASPLoss


def train_loss(loss, logits, target, steps):
    optimiser = torch.optim.Adam(loss.parameters(), lr=0.01)
    for _ in range(steps):
        optimiser.zero_grad()
        loss(logits, target).mean().backward()
        optimiser.step()
    return loss


def test_initial_value_equals_the_hybrid_loss(discs, reference):
    assert_close(LearnedASPLoss(reduction="none")(*discs), reference["dice"] + reference["bce"])


def test_value_and_gradient_are_those_of_the_weighted_sum(discs):
    logits, target = discs
    loss = train_loss(LearnedASPLoss(reduction="none"), logits, target, 5)
    dice, bce = loss.weights(Batch(logits.requires_grad_(), target)).detach().T
    expected = dice * DiceLoss(reduction="none")(*discs) + bce * BCELoss(reduction="none")(*discs)
    values = loss(*discs)
    assert_close(values, expected)
    assert_close(torch.autograd.grad(values.sum(), logits), torch.autograd.grad(expected.sum(), logits))


def test_weights_follow_size_and_neither_vanish_nor_saturate(discs, reference):
    logits, target = (part[:2] for part in discs)
    loss = train_loss(LearnedASPLoss(), logits, target, 200)
    weights = loss.weights(Batch(logits, target))
    relative = torch.stack([reference[name][:2] / reference[name][:2].mean() for name in ("dice", "bce")], 1)
    assert_close(weights, 0.2 + 1.6 * relative / relative.sum(1, keepdim=True), atol=0.01, rtol=0)
    assert weights[0, 0] > 1.4 and weights[1, 1] > 1.4
    assert loss.weights(Batch(logits, target, ratio=[0.25, 0.25]))[0, 0] < 1


def test_parameters_missing_from_the_optimiser_raise(discs):
    loss = LearnedASPLoss(patience=3)
    for _ in range(3):
        loss(*discs).backward()
    with pytest.raises(RuntimeError, match=r"loss\.parameters"):
        loss(*discs)


@pytest.mark.parametrize(
    "build",
    [
        lambda: LearnedASPLoss(patience=0),
        lambda: LearnedASPLoss(patience=1).eval(),
        lambda: LearnedASPLoss(patience=1).requires_grad_(False),
    ],
)
def test_optimiser_check_is_skipped_for_a_loss_that_is_not_trained(discs, build):
    loss = build()
    assert len({loss(*discs).item() for _ in range(3)}) == 1


def test_training_resumes_from_the_state_dict(discs):
    first, second = train_loss(LearnedASPLoss(), *discs, 4), LearnedASPLoss()
    second.load_state_dict(first.state_dict())
    assert_close(train_loss(second, *discs, 2).state_dict(), train_loss(first, *discs, 2).state_dict())


def test_overflowed_step_does_not_affect_later_steps(discs):
    loss = LearnedASPLoss()
    assert loss(discs[0] * torch.nan, discs[1]).isnan()
    assert loss(*discs).isfinite()


def test_constructor_does_not_advance_the_global_generator():
    before = torch.get_rng_state()
    LearnedASPLoss()
    assert torch.equal(before, torch.get_rng_state())
