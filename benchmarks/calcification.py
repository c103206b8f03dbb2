"""Time BAC analysis from file to mask, beside SCU-Net's network alone on its own tiles, with one thread each.

    python benchmarks/calcification.py MANIFEST_OR_IMAGE ...

The first few images of each manifest are used. The times are CPU times, which other processes hardly affect.
"""

import argparse
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch

import mammoseg
from mammoseg.core.types import FloatArray
from mammoseg.datasets.manifest import Case, read_manifest, write_manifest
from mammoseg.images.io.read import read_mammogram
from mammoseg.images.mammogram import WHITE
from mammoseg.inference.sliding_window import InferenceConfig, predict_sliding_window
from mammoseg.networks import build_network

SCUNET_TILING = InferenceConfig(tile=512, overlap=32, merge="max")


@torch.inference_mode()
def measure_scunet_seconds(cases: list[Case]) -> float:
    """Return the CPU time of SCU-Net's tiled inference, without reading the images."""
    network = build_network("scu-net").eval()

    def predict_tile(pixels: FloatArray) -> FloatArray:
        return network(torch.from_numpy(pixels.copy())[None, None])[0, 0].numpy()

    predict_tile(np.zeros((512, 512), np.float32))  # warm-up
    total_seconds = 0.0
    for case in cases:
        pixels = read_mammogram(case.image).pixels / np.float32(WHITE)
        start = time.process_time()
        predict_sliding_window(predict_tile, pixels, np.ones(pixels.shape, bool), SCUNET_TILING)
        total_seconds += time.process_time() - start
    return total_seconds


def measure_analysis_seconds(cases: list[Case], model_directory: Path | None) -> float:
    """Return the CPU time of `analyze`, after a warm-up run that loads the model."""
    with tempfile.TemporaryDirectory() as directory:
        manifest = Path(directory, "images.csv")
        write_manifest(manifest, cases)
        options = {"task": "bac", "bac_model": model_directory, "report": False, "workers": 0}
        mammoseg.analyze(manifest, Path(directory, "warm-up"), **options)
        start = time.process_time()
        mammoseg.analyze(manifest, Path(directory, "timed"), **options)
        return time.process_time() - start


def print_row(name: str, image_count: float, scunet_seconds: float, analysis_seconds: float) -> None:
    scunet_ms, analysis_ms = 1000 * scunet_seconds / image_count, 1000 * analysis_seconds / image_count
    print(f"| {name} | {image_count:.0f} | {scunet_ms:.0f} | {analysis_ms:.0f} | {scunet_ms / analysis_ms:.1f}x |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inputs", type=Path, nargs="+")
    parser.add_argument("--images", type=int, default=8, help="the number of images from each manifest")
    parser.add_argument("--model", type=Path, help="a model directory; the default is the bundled model")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)

    print("| Images | Count | SCU-Net, ms per image | mammoseg, ms per image | Ratio |\n|---|---|---|---|---|")
    totals = np.zeros(3)
    for path in arguments.inputs:
        cases = read_manifest(path)[: arguments.images] if path.suffix == ".csv" else [Case(path.absolute())]
        row = len(cases), measure_scunet_seconds(cases), measure_analysis_seconds(cases, arguments.model)
        print_row(f"{path.parent.name}/{path.name}", *row)
        totals += row
    print_row("All", *totals)


if __name__ == "__main__":
    main()
