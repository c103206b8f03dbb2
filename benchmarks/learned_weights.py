"""Train a tiny U-Net with LR-ASP, and print its learned weights for each quartile of mass size."""

import argparse
from pathlib import Path

import torch
from scipy.stats import spearmanr
from torch_timing import MANIFEST_HELP, load_batch

from mammoseg.losses import Batch, LearnedASPLoss
from mammoseg.networks import build_network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, help=MANIFEST_HELP)
    parser.add_argument("--size", type=int, default=96)
    parser.add_argument("--steps", type=int, default=600)
    options = parser.parse_args()

    torch.manual_seed(0)
    images, masks = load_batch(options.manifest, options.size)
    network, loss = build_network("unet", width=4, levels=4), LearnedASPLoss()
    network.to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam([*network.parameters(), *loss.parameters()], lr=3e-3)
    for indices in torch.randint(len(images), (options.steps, 4)):
        optimizer.zero_grad()
        loss(network(images[indices]), masks[indices]).backward()
        optimizer.step()

    batch = Batch(torch.zeros_like(masks), masks)
    ratio, weights = batch.ratio, loss.weights(batch).detach()
    print("| Fraction of the image | Masks | Dice weight | BCE weight |\n|---|---|---|---|")
    for quartile in ratio.argsort().tensor_split(4):
        low, high = ratio[quartile].aminmax()
        dice, bce = weights[quartile].mean(0)
        print(f"| {low:.2%} to {high:.2%} | {len(quartile)} | {dice:.2f} | {bce:.2f} |")
    print(f"\nRank correlation of size and Dice weight: {spearmanr(ratio, weights[:, 0]).statistic:.2f}")


if __name__ == "__main__":
    main()
