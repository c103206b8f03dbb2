"""An adapter for a user's own segmentation network."""

from torch import Tensor, nn

from mammoseg.networks.base import Network

_DEFAULT_STRIDE = 32


class ExternalNetwork(Network):
    """Pads images for any module that maps ``(N, 1, H, W)`` to logits of the same shape.

    Args:
        module: The user's network. Its integer attribute ``stride``, if it has one, is the multiple to pad to.
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        stride = getattr(module, "stride", None)
        self.stride = stride if isinstance(stride, int) else _DEFAULT_STRIDE

    def segment(self, x: Tensor) -> Tensor:
        return self.module(x)
