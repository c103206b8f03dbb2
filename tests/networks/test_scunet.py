"""Loading SCU-Net's published checkpoints."""

import shutil
from fractions import Fraction
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from mammoseg.networks.scunet_checkpoint import get_published_name, load_published_scunet

PUBLISHED_DIRECTORY = Path(__file__).parents[3] / "shared/data/scu-net"


def make_checkpoint(network, output_bias):
    """Return a checkpoint in the published layout, whose output is near ``output_bias``."""
    network.head.weight.data /= 100
    network.head.bias.data.fill_(output_bias)
    tensors = {f"module.{get_published_name(key)}": value.double() for key, value in network.state_dict().items()}
    return {"epoch": 1, "model_state_dict": tensors | {"module.up3.up.bias": torch.zeros(48)}}


@pytest.mark.skipif(
    not PUBLISHED_DIRECTORY.is_dir(), reason="SCU-Net's published checkpoints are not in the repository"
)
@pytest.mark.parametrize(
    ("filename", "output", "mean", "maximum"),
    [
        ("SCUNet_dice_512_512_best_nosigmoid.pt", "score", 0.00333211, 0.496518),
        ("SCUNet_dice_512_512_best.pt", "score", 0.00506417, 0.401913),
        ("SCU_Net_512_512_best_BCE_pos_all.pt", "logits", -8.969241, -2.464768),
    ],
)
def test_published_weights_match_reference_values(tmp_path, filename, output, mean, maximum):
    published = load_published_scunet(shutil.copy(PUBLISHED_DIRECTORY / filename, tmp_path / "renamed.pt"))
    row, column = torch.arange(512.0)[:, None], torch.arange(512.0)
    vessel = 3 * torch.exp(-((column - 256 - 60 * torch.sin(row / 50)) ** 2) / 18)
    image = 0.5 * torch.sin(row / 37) * torch.cos(column / 53) + vessel
    with torch.no_grad():
        result = published.network(image[None, None])
    assert published.output == output
    assert [float(result.mean()), float(result.max())] == pytest.approx([mean, maximum], rel=2e-5)


@pytest.mark.parametrize(("output_bias", "output", "threshold"), [(0, "score", 0.65), (-7, "logits", 0.5)])
def test_output_kind_is_detected_from_weights_instead_of_filename(
    make_small_network, tmp_path, output_bias, output, threshold
):
    network = make_small_network("scu-net").eval()
    torch.save(make_checkpoint(network, output_bias), tmp_path / "BCE_nosigmoid.pt")
    published = load_published_scunet(tmp_path / "BCE_nosigmoid.pt")
    assert (published.output, published.threshold) == (output, threshold)
    image = torch.randn(1, 1, 24, 24)
    assert_close(published.network(image), network(image))


def test_invalid_checkpoint_error_names_file_and_reason(make_small_network, tmp_path):
    def make_checkpoint_with_bias(bias):
        checkpoint = make_checkpoint(make_small_network("scu-net"), 0)
        checkpoint["model_state_dict"]["module.outc.conv.bias"] = bias
        return checkpoint

    cases = [
        ([1, 2], "no model_state_dict"),
        ({"model_state_dict": {}}, "no tensor level1_0.conv.weight"),
        ({"model_state_dict": Fraction(1, 2)}, "only tensors"),
        (make_checkpoint_with_bias(torch.zeros(2)), r"no tensor outc.conv.bias of shape \(1,\)"),
        (make_checkpoint_with_bias(torch.tensor([torch.nan])), "not finite"),
        (make_checkpoint_with_bias(torch.tensor([-1.0])), "neither a score"),
    ]
    path = tmp_path / "other.pt"
    with pytest.raises(ValueError, match=r"other\.pt cannot be read"):
        load_published_scunet(path)
    for content, reason in cases:
        torch.save(content, path)
        with pytest.raises(ValueError, match=rf"other\.pt .*{reason}"):
            load_published_scunet(path)
    for damaged in (b"", b"some text", path.read_bytes()[:5000]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"other\.pt"):
            load_published_scunet(path)
