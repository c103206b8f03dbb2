"""Tests that run on every registered segmentation network."""

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from safetensors.torch import load, save
from torch.nn import functional as F
from torch.testing import assert_close

from mammoseg.losses import HybridLoss
from mammoseg.networks import NETWORK_NAMES, build_network
from mammoseg.networks.features import extract_feature_maps
from mammoseg.networks.speed import FrozenNetwork

parametrize_networks = pytest.mark.parametrize("name", NETWORK_NAMES)


@parametrize_networks
@pytest.mark.parametrize("bf16", [False, True])
def test_training_reaches_every_parameter_and_lowers_the_loss(make_small_network, name, bf16):
    network = make_small_network(name).to(memory_format=torch.channels_last)
    target = F.pad(torch.ones(1, 1, 10, 12), (5, 14, 9, 8))
    image = target + 0.2 * torch.randn_like(target)
    optimizer = torch.optim.Adam(network.parameters(), lr=1e-3)
    losses = []
    for _ in range(4):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            losses.append(HybridLoss()(network(image), target))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0]
    assert all(parameter.grad is not None and parameter.grad.isfinite().all() for parameter in network.parameters())


@parametrize_networks
@settings(max_examples=5)
@given(size=st.tuples(st.integers(1, 48), st.integers(1, 48)))
@example(size=(1, 1))
@example(size=(33, 17))
@example(size=(16, 40))
def test_any_size_is_padded_with_zeros_and_cropped_back(make_small_network, name, size):
    network = make_small_network(name).eval()
    image = torch.rand(2, 1, *size)
    padded = F.pad(image, (0, -size[1] % network.stride, 0, -size[0] % network.stride))
    assert_close(network(image), network.segment(network.input_filter(padded))[..., : size[0], : size[1]])


@parametrize_networks
def test_state_dict_round_trip_preserves_logits(make_small_network, name):
    first, second = make_small_network(name).eval(), make_small_network(name, seed=1).eval()
    image = torch.rand(1, 1, 24, 24)
    assert not torch.equal(first(image), second(image))
    second.load_state_dict(load(save(first.state_dict())))
    assert torch.equal(first(image), second(image))


@pytest.mark.slow
@parametrize_networks
def test_onnx_export_matches_pytorch_at_other_sizes(make_small_network, name):
    options = {"r2u-net": {"steps": 1}, "rau-net": {"steps": 1}}.get(name, {})
    network = make_small_network(name, **options).eval()
    dynamic_axes = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    program = torch.onnx.export(
        network, (torch.rand(2, 1, 32, 48),), dynamo=True, dynamic_shapes=(dynamic_axes,), verbose=False
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    for shape in [(1, 1, 37, 21), (3, 1, 64, 64)]:
        image = torch.rand(shape)
        (logits,) = session.run(None, {"x": image.numpy()})
        assert_close(torch.from_numpy(logits), network(image), atol=1e-4, rtol=1e-4)


@parametrize_networks
@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-4), (True, 0.05)])
def test_frozen_network_matches_original_logits(make_small_network, name, bf16, tolerance):
    network = make_small_network(name)
    image = torch.randn(2, 1, 29, 40)
    logits = FrozenNetwork(network, bf16=bf16)(image)
    assert network.training
    expected = network.eval()(image).detach()
    assert_close(logits, expected, atol=tolerance * float(expected.abs().max()), rtol=0)


@parametrize_networks
def test_feature_maps_cover_encoder_and_decoder_levels(make_small_network, name):
    network = make_small_network(name)
    image = np.random.default_rng(0).random((30, 41))
    initial_state = save(network.state_dict())
    maps = extract_feature_maps(network, image, channels=3)
    assert save(network.state_dict()) == initial_state
    assert all(module.training and not module._forward_hooks for module in network.modules())

    encoder_scales = [2, 4, 8] if name in ("scu-net", "slim-unet", "pretrained") else [1, 2, 4]
    decoder_scales = [4] if name == "slim-unet" else encoder_scales[-2::-1]
    names = [f"encoder 1/{scale}" for scale in encoder_scales] + [f"decoder 1/{scale}" for scale in decoder_scales]
    assert list(maps) == [*names, "logits"]
    for key in names:
        scale = int(key.partition("/")[2])
        assert maps[key].shape == (3, np.ceil(30 / scale), np.ceil(41 / scale))
    assert_close(torch.tensor(maps["logits"]), network.eval()(torch.tensor(image).float()[None, None])[0])


@pytest.mark.slow
def test_feature_maps_skip_channels_last_layers():
    network = build_network("pretrained", encoder="convnext_tiny", levels=3, pretrained=False)
    maps = extract_feature_maps(network, np.random.default_rng(0).random((64, 40)), channels=2)
    assert {name: level_maps.shape for name, level_maps in maps.items()} == {
        "encoder 1/4": (2, 16, 10),
        "encoder 1/8": (2, 8, 5),
        "decoder 1/4": (2, 16, 10),
        "logits": (1, 64, 40),
    }


def test_feature_maps_select_highest_variance_channels(make_small_network):
    network, image = make_small_network("au-net").eval(), torch.rand(1, 1, 16, 16)
    outputs = []
    network.decoder[0].register_forward_hook(lambda _module, _inputs, output: outputs.append(output[0]))
    (selected,) = extract_feature_maps(network, image, channels=1)["decoder 1/2"]
    assert_close(torch.tensor(selected), max(outputs[0], key=torch.var))


def test_local_contrast_is_invariant_to_brightness_and_gain(make_small_network):
    network, image = make_small_network("unet", local_contrast=True).eval(), torch.rand(1, 1, 64, 48)
    assert_close(network(2 * image + 0.3), network(image), atol=1e-3, rtol=0)
    assert not torch.allclose(network(image.flip(2)), network(image), atol=1e-3)


def test_invalid_image_shapes_raise(make_small_network):
    network = make_small_network("unet")
    for shape in [(1, 3, 8, 8), (1, 8, 8)]:
        with pytest.raises(ValueError, match="N, 1, H, W"):
            network(torch.zeros(shape))
    with pytest.raises(ValueError, match="one grey image"):
        extract_feature_maps(network, np.zeros((8, 8, 3)))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("u-net", {}, "choose from unet, attu-net"),
        ("rau-net", {"depth": 3}, "no option 'depth'; choose from width, levels, steps"),
        ("scu-net", {"width": 3}, "it takes none"),
        ("unet", {"width": 0}, "width"),
        ("au-net", {"width": 8.0}, "width"),
        ("unet", {"levels": 1}, "levels"),
        ("r2u-net", {"steps": 0}, "steps"),
    ],
)
def test_invalid_options_raise(name, options, message):
    with pytest.raises(ValueError, match=message):
        build_network(name, **options)
