"""The ASP losses in a plain PyTorch loop, for binary segmentation of 2D images.

python examples/losses/plain_loop.py
"""

import torch
from synthetic_data import make_case
from torch import nn

from mammoseg.losses import DensityASPLoss, LearnedASPLoss, RatioASPLoss, SampleLoss


def train_network(loss: SampleLoss, epochs: int = 15) -> float:
    """Train a small network with `loss` for `epochs`, and return its pooled Dice on held-out images."""
    torch.manual_seed(0)
    images, labels = torch.utils.data.default_collate([make_case(side=32, spatial_dims=2) for _ in range(20)])
    masks = (labels > 0).float()
    densities = torch.randint(1, 5, (len(images),))  # for mammograms: BI-RADS categories, or predicted scores
    training_indices, test_indices = torch.arange(len(images)).split(16)
    network = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 1, 3, padding=1))

    # Fit the size threshold on the training masks only. This does nothing for a loss without one.
    loss.fit(masks[training_indices])
    # LR-ASP has parameters of its own.
    optimizer = torch.optim.Adam([*network.parameters(), *loss.parameters()], lr=0.02)
    for _ in range(epochs):
        for batch in training_indices.split(4):
            optimizer.zero_grad()
            loss(network(images[batch]), masks[batch], density=densities[batch]).backward()
            optimizer.step()

    predicted, expected = network(images[test_indices]) > 0, masks[test_indices]
    return float(2 * (predicted * expected).sum() / (predicted.sum() + expected.sum()))


if __name__ == "__main__":
    for loss in (RatioASPLoss("cluster"), LearnedASPLoss(), DensityASPLoss()):
        print(f"{type(loss).__name__}: Dice {train_network(loss):.2f} on synthetic discs")
