"""Running a network fast on the current device."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from mammoseg.networks.base import Network
from mammoseg.networks.blocks import UpBlock
from mammoseg.networks.r2unet import RecurrentUnit


def prefers_bf16(device_type: str) -> bool:
    """Return whether ``"cpu"`` or ``"cuda"`` computes bfloat16 natively here.

    Where it is only emulated, it is slower than float32. Any other device type gives False.
    """
    if device_type == "cuda":
        return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    if device_type == "cpu":
        features = torch.cpu.get_capabilities()
        native = any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
        return native and torch.backends.mkldnn.is_available()
    return False


class FrozenNetwork(nn.Module):
    """A copy of a network for inference only: batch norms folded into convolutions, channels last.

    It stays on the network's device and returns float32 logits.

    Args:
        network: The network to copy.
        bf16: Compute in bfloat16. The default is :func:`prefers_bf16`.
    """

    def __init__(self, network: Network, *, bf16: bool | None = None) -> None:
        super().__init__()
        self.device_type = next(network.parameters()).device.type
        self.bf16 = prefers_bf16(self.device_type) if bf16 is None else bf16
        self.network = copy.deepcopy(network).eval()
        self.network.scout = None
        self.scout = FrozenNetwork(network.scout, bf16=self.bf16) if network.scout else None
        _fold_norms(self.network)
        for block in [module for module in self.network.modules() if isinstance(module, UpBlock)]:
            block.up = _fold_upsampling(block.up)
        for module in self.network.modules():
            if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
                module.to(memory_format=torch.channels_last)
                if self.bf16:
                    module.bfloat16()
        self.requires_grad_(False).eval()

    def forward(self, x: Tensor) -> Tensor:
        with torch.no_grad(), torch.autocast(self.device_type, torch.bfloat16, enabled=self.bf16):
            return self.network(x.to(memory_format=torch.channels_last)).float()


def _fold_norms(module: nn.Module) -> None:
    previous = None
    for name, child in list(module.named_children()):
        if isinstance(child, RecurrentUnit):
            setattr(module, name, child.fold_batch_norm())
        elif type(module) is nn.Sequential and previous and type(child) is nn.BatchNorm2d:
            setattr(module, previous, fuse_conv_bn_eval(getattr(module, previous), child))
            setattr(module, name, nn.Identity())
        else:
            _fold_norms(child)
        previous = name if type(child) is nn.Conv2d else None


def _fold_upsampling(up: nn.Sequential) -> nn.Sequential:
    """Rewrite nearest ×2 and a 3×3 convolution as the equal 4×4 transposed one, which is 4/9 of the work."""
    convolution, *rest = up[1].children()
    # A pixel is copied to 2×2 positions, so its footprint is the flipped kernel summed over those four shifts.
    kernel = convolution.get_parameter("weight").transpose(0, 1).flip(2, 3)
    kernel = F.avg_pool2d(F.pad(kernel, (1, 1, 1, 1)), 2, stride=1, divisor_override=1)
    transposed = nn.ConvTranspose2d(len(kernel), kernel.shape[1], 4, stride=2, padding=1, device="meta")
    transposed.weight, transposed.bias = nn.Parameter(kernel), convolution.get_parameter("bias")
    return nn.Sequential(transposed, *rest)
