"""Loading the checkpoints published with SCU-Net."""

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from mammoseg.networks.scunet import SCUNet

Output = Literal["score", "logits"]

# PyTorch's safe loader cannot read the old format of the `nosigmoid` checkpoint. The file with this SHA-256 holds only
# tensors, so it alone is read without that loader.
_LEGACY_FORMAT_SHA256 = "5c8e535b083826ec3f8a8dfaeb3d65264ee7c4f5d75b7f0d0b9bd4b45a8a5db7"
_MAX_FILE_BYTES = 2**26  # the published files have under 3 MB

# The published prefix of each of our modules' tensors. `level3_1` and `up*.up` are never used.
_CONTEXT_PREFIXES = {
    "halve": "conv1x1",
    "local": "F_loc.conv",
    "surround": "F_sur.conv",
    "joint.bn": "bn",
    "joint.act": "act",
    "reduce": "reduce.conv",
    "attention": "F_glo",
}
_PUBLISHED_PREFIXES = {
    **{f"stem.{index}": f"level1_{index}" for index in range(3)},
    **{f"down1.{name}": f"level2_0.{published}" for name, published in _CONTEXT_PREFIXES.items()},
    **{f"down2.{name}": f"level3_0.{published}" for name, published in _CONTEXT_PREFIXES.items()},
    "down1.entry": "b1",
    "down2.entry": "b2",
    "up1": "up3.conv.conv",
    "up2": "up4.conv.conv",
    "head": "outc.conv",
}


@dataclass(frozen=True)
class PublishedSCUNet:
    """A published checkpoint, ready to run."""

    network: SCUNet
    """In float32 and evaluation mode, on the CPU."""

    output: Output
    """``"logits"`` need a sigmoid. A ``"score"`` is already on a scale of about 0 to 1, and needs none."""

    @property
    def threshold(self) -> float:
        """The threshold on the clipped score, or on the sigmoid of the logits."""
        return 0.65 if self.output == "score" else 0.5


def load_published_scunet(path: str | Path) -> PublishedSCUNet:
    """Load one of SCU-Net's ``.pt`` files without running any code from it.

    Raises:
        ValueError: The file is missing, unreadable, or not such a checkpoint. The message names it.
    """
    try:
        with Path(path).open("rb") as file:
            content = file.read(_MAX_FILE_BYTES)
        is_known = hashlib.sha256(content).hexdigest() == _LEGACY_FORMAT_SHA256
        checkpoint = torch.load(io.BytesIO(content), map_location="cpu", weights_only=not is_known)
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror or error}") from error
    except Exception as error:  # Unpickling a foreign or damaged file can raise almost anything.
        raise _make_checkpoint_error(path, "it is not a PyTorch file that holds only tensors") from error
    tensors = checkpoint.get("model_state_dict") if isinstance(checkpoint, dict) else None
    if not isinstance(tensors, dict):
        raise _make_checkpoint_error(path, "it has no model_state_dict")

    network = SCUNet().eval()
    state = {}
    for key, initial in network.state_dict().items():
        name = get_published_name(key)
        tensor = tensors.get(f"module.{name}", tensors.get(name))
        if not isinstance(tensor, Tensor) or tensor.shape != initial.shape:
            raise _make_checkpoint_error(path, f"it has no tensor {name} of shape {tuple(initial.shape)}")
        if not tensor.isfinite().all():
            raise _make_checkpoint_error(path, f"its tensor {name} is not finite")
        state[key] = tensor
    network.load_state_dict(state)
    return PublishedSCUNet(network, _detect_output_kind(network, path))


def get_published_name(key: str) -> str:
    """Return the published name of a key of ``SCUNet().state_dict()``."""
    prefix = next(prefix for prefix in _PUBLISHED_PREFIXES if key.startswith(f"{prefix}."))
    return _PUBLISHED_PREFIXES[prefix] + key.removeprefix(prefix)


def _detect_output_kind(network: SCUNet, path: str | Path) -> Output:
    """Classify the output on a blank image, which is near 0 for a score and very negative for a logit."""
    with torch.no_grad():
        median_output = float(network(torch.zeros(1, 1, 64, 64)).median())
    if abs(median_output) < 0.25:
        return "score"
    if median_output < -2:
        return "logits"
    raise _make_checkpoint_error(
        path, f"its output on a blank image is {median_output:.2f}, neither a score near 0 nor a low logit"
    )


def _make_checkpoint_error(path: str | Path, reason: str) -> ValueError:
    return ValueError(f"{path} is not a published SCU-Net checkpoint: {reason}")
