"""Properties that hold for every loss."""

import copy
import pickle
import shutil
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from mammoseg.losses import LOSS_NAMES, build_loss

every_loss = pytest.mark.parametrize("name", LOSS_NAMES)
DENSITY = torch.tensor([1, 3, 4])


def build_fitted_loss(name, **options):
    return build_loss(name, **options).fit_ratios([0.01, 0.02, 0.2])


def compute_value_and_gradient(loss, logits, target):
    logits = logits.clone().requires_grad_()
    value = loss(logits, target, density=DENSITY)
    return value, *torch.autograd.grad(value.sum(), logits)


@pytest.mark.parametrize("name", [name for name in LOSS_NAMES if name != "pooled-hybrid"])
def test_samples_are_independent_and_reductions_agree(discs, name):
    values = build_fitted_loss(name, reduction="none")(*discs, density=DENSITY)
    single_sample_values = [
        build_fitted_loss(name)(x[None], y[None], density=d) for x, y, d in zip(*discs, DENSITY, strict=True)
    ]
    assert_close(values, torch.stack(single_sample_values))
    assert_close(build_fitted_loss(name)(*discs, density=DENSITY), values.mean())
    assert_close(build_fitted_loss(name, reduction="sum")(*discs, density=DENSITY), values.sum())


@every_loss
def test_perfect_prediction_has_the_lowest_loss(discs, name):
    logits, target = discs
    perfect = 24 * target - 12
    scores = [build_fitted_loss(name)(x, target, density=DENSITY) for x in (perfect, logits, perfect.roll(20, 2))]
    assert scores[0] < scores[1] < scores[2]


@every_loss
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_extremes_stay_finite(discs, name, dtype):
    target = torch.cat([torch.zeros(1, 1, 64, 64), torch.ones(1, 1, 64, 64), discs[1][1:2].float()])
    for logits in (200 * target - 100, 100 - 200 * target, target * 0 + 100, target * 0 - 100, target * 0):
        with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
            value, gradient = compute_value_and_gradient(build_fitted_loss(name), logits.to(dtype), target)
        assert value.isfinite() and gradient.isfinite().all()


@every_loss
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_changes_nothing(discs, name, dtype):
    logits = discs[0].to(dtype)
    with torch.autocast("cpu", dtype):
        value = build_fitted_loss(name)(logits, discs[1].bool(), density=DENSITY)
    assert_close(value, build_fitted_loss(name)(logits.float(), discs[1], density=DENSITY), atol=0, rtol=0)


@every_loss
def test_density_is_needed_exactly_where_declared(discs, name):
    loss = build_fitted_loss(name)
    assert loss.needs_density == (name in ("d-asp", "sd-asp"))
    if loss.needs_density:
        with pytest.raises(ValueError, match="pass density="):
            loss(*discs)
    else:
        assert loss(*discs) == loss(*discs, density=[None] * 3)


@every_loss
def test_copies_agree(discs, name):
    loss = build_fitted_loss(name)
    for duplicate in (copy.deepcopy(loss), pickle.loads(pickle.dumps(loss))):
        assert duplicate(*discs, density=DENSITY) == loss(*discs, density=DENSITY)


@pytest.mark.parametrize("name", ["hybrid", "cr-asp", "lr-asp", "d-asp", "sr-asp", "weighted-bce", "mse"])
@pytest.mark.slow
def test_compiles_to_one_graph(discs, name):
    torch.compiler.reset()
    compiled = torch.compile(build_fitted_loss(name), fullgraph=True, backend="aot_eager")
    assert_close(
        compute_value_and_gradient(compiled, *discs), compute_value_and_gradient(build_fitted_loss(name), *discs)
    )


@pytest.mark.skipif(not shutil.which("g++"), reason="the default compiler backend needs g++")
@pytest.mark.slow
def test_compiled_code_agrees_and_still_checks_density(discs):
    torch.compiler.reset()
    compiled = torch.compile(build_fitted_loss("sd-asp"), fullgraph=True)
    assert_close(compiled(*discs, density=DENSITY), build_fitted_loss("sd-asp")(*discs, density=DENSITY))
    with pytest.raises(RuntimeError, match="density must be"):
        compiled(*discs, density=DENSITY - 1)


@pytest.mark.parametrize("name", ["d-asp", "cr-asp", "lr-asp"])
@pytest.mark.slow
def test_monai_tensors_are_accepted(discs, name):
    from references import monai

    actual_results = compute_value_and_gradient(build_fitted_loss(name), *map(monai.data.MetaTensor, discs))
    for actual, expected in zip(
        actual_results, compute_value_and_gradient(build_fitted_loss(name), *discs), strict=True
    ):
        assert torch.allclose(actual, expected)


@pytest.mark.parametrize(
    ("logits", "target", "message"),
    [
        (torch.zeros(2, 16, 16), torch.zeros(2, 16, 16), "N, C, H, W"),
        (torch.zeros(2, 2, 16, 16), torch.zeros(2, 3, 16, 16), "shape of logits"),
        (torch.zeros(2, 2, 16, 16), torch.full((2, 16, 16), 2), "integers from 0 to 1"),
        (torch.zeros(2, 1, 16, 16), torch.zeros(1, 1, 16, 16), "shape of logits"),
        (torch.zeros(0, 1, 16, 16), torch.zeros(0, 1, 16, 16), "non-empty"),
        (torch.zeros(1, 1, 16, 16), torch.full((1, 1, 16, 16), 255), "255"),
        (torch.zeros(1, 1, 16, 16).long(), torch.zeros(1, 1, 16, 16), "floating point"),
        (torch.zeros(1, 1, 16, 16), torch.zeros(1, 1, 16, 16).numpy(), "tensors"),
    ],
)
def test_bad_inputs_are_refused(logits, target, message):
    with pytest.raises(ValueError, match=message):
        build_loss("dice")(logits, target)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("dise", {}, "choose from hybrid, qr-asp"),
        ("focal", {"gama": 1}, "no option 'gama'; choose from gamma"),
        ("focal", {"gamma": -1}, "gamma"),
        ("focal", {"gamma": "2"}, "gamma"),
        ("dice", {"reduction": "max"}, "mean, sum, none"),
        ("cr-asp", {"clusters": 1}, "clusters"),
        ("sr-asp", {"split": "mode"}, "median, mean, cluster"),
        ("d-asp", {"theta": [1]}, "at least 2 numbers"),
        ("sd-asp", {"gammas": 0.5}, "at least 2 numbers"),
        ("d-asp", {"theta": [1, 2], "knots": [3, 1]}, "ascending"),
        ("lr-asp", {"floor": 1}, "below 1"),
    ],
)
def test_bad_options_are_refused(name, options, message):
    with pytest.raises(ValueError, match=message):
        build_loss(name, **options)


@pytest.mark.slow
def test_import_loads_only_torch():
    code = (
        "import sys, torch; before = set(sys.modules); import mammoseg.losses;"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert set(result.stdout.split()) - {"torch"} == {"mammoseg"}
