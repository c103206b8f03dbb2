"""The interface of every network."""

from torch import Tensor, nn
from torch.nn import functional as F


class Network(nn.Module):
    """A network from ``(N, 1, H, W)`` images of any size to logits.

    A segmentation network sets :attr:`stride` and implements :meth:`segment`, and its logits have the input's shape.
    A classifier overrides :meth:`forward`.
    """

    stride: int
    """The factor by which the deepest level is smaller than the input."""

    def __init__(self) -> None:
        super().__init__()
        self.input_filter: nn.Module = nn.Identity()
        """A fixed filter that the padded image passes through first."""
        self.scout: Network | None = None
        """A proposal network: a much cheaper one that selects the windows in which this one runs when it is served.
        The attribute's name is a key in stored weights."""

    def segment(self, x: Tensor) -> Tensor:
        """Return the logits of images whose height and width are multiples of :attr:`stride`."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 4 or x.shape[1] != 1:
            raise ValueError(f"images must have the shape (N, 1, H, W), got {tuple(x.shape)}")
        height, width = x.shape[2:]
        # No branch depends on the size, and each padded size is written as a multiple of the stride,
        # so that an exported graph holds for every size.
        bottom = (height + self.stride - 1) // self.stride * self.stride - height
        right = (width + self.stride - 1) // self.stride * self.stride - width
        logits = self.segment(self.input_filter(F.pad(x, (0, right, 0, bottom))))
        return F.pad(logits, (0, -right, 0, -bottom))
