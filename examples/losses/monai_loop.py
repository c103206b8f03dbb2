"""An ASP loss in a MONAI loop: volumes, three classes, dictionary transforms, patches and deep supervision.

    python examples/losses/monai_loop.py

docs/losses.md lists the versions of MONAI and PyTorch that work together.
"""

from functools import partial

import torch
from monai.data import DataLoader, Dataset
from monai.losses import DeepSupervisionLoss
from monai.networks.nets import DynUNet
from monai.transforms import Compose, EnsureTyped, RandCropByPosNegLabeld, RandFlipd
from monai.utils import set_determinism
from synthetic_data import make_case

from mammoseg.losses import RatioASPLoss

CLASS_COUNT = 3  # including the background


def make_dictionary() -> dict[str, torch.Tensor]:
    """Return one case, with the fraction of the whole volume that each foreground class covers."""
    image, label = make_case(side=24, spatial_dims=3)
    ratio = torch.bincount(label.flatten(), minlength=CLASS_COUNT)[1:] / label.numel()
    return {"image": image, "label": label, "ratio": ratio}


def train_network(epochs: int = 8) -> list[float]:
    """Train a small DynUNet for `epochs`, and return each epoch's mean loss."""
    set_determinism(seed=0)
    cases = [make_dictionary() for _ in range(4)]
    # The key `ratio` passes through the transforms unchanged, so each patch has its whole volume's ratios.
    keys = ["image", "label"]
    transforms = Compose(
        [
            EnsureTyped(keys),
            RandCropByPosNegLabeld(keys, label_key="label", spatial_size=(16, 16, 16), neg=0),
            RandFlipd(keys, prob=0.5, spatial_axis=0),
        ]
    )
    loader = DataLoader(Dataset(cases, transforms), batch_size=2, shuffle=True)
    network = DynUNet(
        spatial_dims=3,
        in_channels=1,
        out_channels=CLASS_COUNT,
        kernel_size=[3, 3, 3],
        strides=[1, 2, 2],
        upsample_kernel_size=[2, 2],
        filters=[4, 8, 8],
        deep_supervision=True,
    )
    optimizer = torch.optim.Adam(network.parameters(), lr=0.02)

    loss = RatioASPLoss("median", softmax=True).fit(case["label"] for case in cases)

    mean_losses = []
    for _ in range(epochs):
        total = 0.0
        for batch in loader:
            # DeepSupervisionLoss passes on no keywords, so `ratio` (or `density`) is bound first.
            supervised_loss = DeepSupervisionLoss(partial(loss, ratio=batch["ratio"]))
            logits_by_level = list(network(batch["image"]).unbind(dim=1))
            value = supervised_loss(logits_by_level, batch["label"].float())
            optimizer.zero_grad()
            value.backward()
            optimizer.step()
            total += value.item()
        mean_losses.append(total / len(loader))
    return mean_losses


if __name__ == "__main__":
    for epoch, mean_loss in enumerate(train_network(), start=1):
        print(f"epoch {epoch}: loss {mean_loss:.3f}")
