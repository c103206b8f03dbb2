"""The published networks against their parameter counts and equations."""

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

from mammoseg.networks import build_network
from mammoseg.networks.arfnet import SelectiveField
from mammoseg.networks.attention import DualAttention
from mammoseg.networks.r2unet import RecurrentUnit
from mammoseg.networks.speed import prefers_bf16


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("name", "parameter_count"),
    [
        ("unet", 34_525_889),
        ("attu-net", 36_362_691),
        ("r2u-net", 39_097_153),
        ("rau-net", 43_032_131),
        ("au-net", 75_493_945),
    ],
)
def test_parameter_counts_at_full_width(name, parameter_count):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in build_network(name).parameters()) == parameter_count


@pytest.mark.parametrize("channels", [16, 12, 3])
def test_fused_attention_matches_its_equations(channels):
    block, x = DualAttention(channels).eval(), torch.randn(2, channels, 5, 7) / 2
    assert_close(block(x), 2 * x)
    nn.init.constant_(block.spatial.gain, 0.7)
    nn.init.constant_(block.channel.gain, -0.4)

    spatial, flattened = block.spatial, x.flatten(2)
    query, key, value = (layer(x).flatten(2) for layer in (spatial.query, spatial.key, spatial.value))
    spatial_weights = torch.einsum("nci,ncj->nij", query, key).softmax(2)
    channel_weights = torch.einsum("nci,ndi->ncd", flattened, flattened).softmax(2)
    expected = (
        2 * flattened + 0.7 * torch.einsum("nij,ncj->nci", spatial_weights, value) - 0.4 * channel_weights @ flattened
    )
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        output = block(x.to(memory_format=torch.channels_last).requires_grad_())
    assert_close(output, expected.view_as(x))
    gradients = [torch.autograd.grad(y.square().sum(), spatial.key[0].weight) for y in (output, expected)]
    assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_recurrent_unit_equals_repeated_shared_layer_in_training():
    unit, x = RecurrentUnit(4, steps=3), torch.randn(2, 4, 9, 9)
    norm = nn.BatchNorm2d(4)
    norm.weight, norm.bias = nn.init.uniform_(unit.scale), nn.init.normal_(unit.shift)
    layer = nn.Sequential(unit.conv, norm, nn.ReLU())
    assert_close(unit(x), layer(x + layer(x + layer(x + layer(x)))))


def test_recurrent_unit_output_matches_in_training_and_evaluation():
    unit, x = RecurrentUnit(4, steps=3), torch.rand(4, 4, 32, 32)
    with torch.no_grad():
        for _ in range(120):
            training_output = unit(x)
        assert_close(unit.eval()(x), training_output, atol=0.02, rtol=0)

        for norm in unit.passes:
            norm.load_state_dict(unit.passes[-1].state_dict())
        assert (unit(x) - training_output).abs().max() > 0.5, "one set of statistics for all passes should not match"


@pytest.mark.parametrize(("bias", "branch"), [(-50.0, "narrow"), (50.0, "wide")])
def test_selective_field_bias_selects_branch(bias, branch):
    block, x = SelectiveField(4).eval(), torch.randn(1, 4, 8, 8)
    nn.init.constant_(block.overall[-1].bias, bias)
    assert_close(block(x), getattr(block, branch)(x))


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        ({"avx2": True, "avx512_bf16": False}, False),
        ({"avx512_bf16": True}, True),
        ({"amx_bf16": True}, True),
    ],
)
def test_bf16_is_preferred_only_with_hardware_support(monkeypatch, features, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert prefers_bf16("cpu") is expected
    assert not prefers_bf16("cuda") and not prefers_bf16("mps")
