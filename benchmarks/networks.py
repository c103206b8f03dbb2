"""Time AU-Net's training step and RAU-Net's inference beside the same networks in eager float32."""

import argparse
import copy
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch_timing import MANIFEST_HELP, load_batch, measure_median_seconds, print_header, print_row

from mammoseg.losses import HybridLoss
from mammoseg.networks import build_network
from mammoseg.networks.speed import FrozenNetwork, prefers_bf16

# A warm-up on a small crop allocates the optimizer's state and starts the threads, at little cost.
WARM_UP_CROP = (..., slice(32), slice(32))


def make_training_step(network: nn.Module, images: Tensor, masks: Tensor, *, optimized: bool) -> Callable[[], None]:
    """Return one warmed-up Adam step. ``optimized`` selects channels-last, fused Adam and any native bfloat16."""
    network = copy.deepcopy(network)
    if optimized:
        network.to(memory_format=torch.channels_last)
    optimizer, loss = torch.optim.Adam(network.parameters(), lr=1e-4, fused=optimized), HybridLoss()

    def run_step(inputs: Tensor = images, targets: Tensor = masks) -> None:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=optimized and prefers_bf16("cpu")):
            value = loss(network(inputs), targets)
        value.backward()
        optimizer.step()

    run_step(images[WARM_UP_CROP], masks[WARM_UP_CROP])
    return run_step


def time_training(options: argparse.Namespace) -> None:
    network = build_network("au-net", width=options.width)
    batch = load_batch(options.manifest, options.training_size, 4)
    steps = [make_training_step(network, *batch, optimized=optimized) for optimized in (False, True)]
    description = f"AU-Net training step, width {options.width}, 4 × {options.training_size}²"
    print_row(description, *measure_median_seconds(*steps, repeats=options.repeats))


@torch.no_grad()
def time_inference(options: argparse.Namespace) -> None:
    eager = build_network("rau-net", width=options.width).eval()
    frozen = FrozenNetwork(eager)
    image, _ = load_batch(options.manifest, options.inference_size, 1)
    for network in (eager, frozen):
        network(image[WARM_UP_CROP])
    description = f"RAU-Net inference, width {options.width}, {options.inference_size}²"
    print_row(
        description, *measure_median_seconds(lambda: eager(image), lambda: frozen(image), repeats=options.repeats)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, nargs="?", help=MANIFEST_HELP)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--training-size", type=int, default=256)
    parser.add_argument("--inference-size", type=int, default=640)
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()

    torch.manual_seed(0)
    print(f"Native bfloat16: {'yes' if prefers_bf16('cpu') else 'no'}")
    print_header(options.manifest, "Eager float32")
    time_training(options)
    time_inference(options)


if __name__ == "__main__":
    main()
