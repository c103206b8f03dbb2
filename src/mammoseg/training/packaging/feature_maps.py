"""`features`: a plot of a trained network's feature maps."""

from pathlib import Path

import numpy as np
import torch

from mammoseg.core.errors import MammosegError
from mammoseg.images.io.source import add_path_to_errors
from mammoseg.images.loading import load_image
from mammoseg.images.preprocessing import preprocess_mammogram
from mammoseg.inference.model_card import read_card, resolve_model_directory
from mammoseg.networks.features import extract_feature_maps
from mammoseg.outputs.plotting import save_contact_sheet
from mammoseg.training.builders import load_network

_CHANNEL_COUNT = 4


def draw_feature_maps(image_path: Path, model: str, output_path: Path, pixel_spacing: float | None = None) -> None:
    """Plot one column for each level of a network, from its input to its logits, with its most variable channels.

    Args:
        image_path: A mammogram.
        model: A model directory, or a bundled model's name.
        output_path: The PNG file to create.
        pixel_spacing: Millimetres per pixel, if the image has none.
    """
    if output_path.exists() or output_path.suffix.lower() != ".png":
        raise MammosegError(f"--out must be a .png file that does not exist yet, got {output_path}")
    card = read_card(resolve_model_directory(model))
    mammogram, breast = load_image(image_path, default_spacing_mm=pixel_spacing)
    with add_path_to_errors(image_path):
        preprocessed = preprocess_mammogram(mammogram, breast, card.preparation)
    pixels = torch.from_numpy(card.preparation.standardize(preprocessed.pixels))
    maps_by_level = {"input": preprocessed.pixels[None]}
    maps_by_level |= extract_feature_maps(load_network(model), pixels, channels=_CHANNEL_COUNT)

    empty_tile, tiles = np.full((1, 1), np.nan), []
    for row in range(_CHANNEL_COUNT):
        for level, maps in maps_by_level.items():
            title = level if row == 0 else ""
            tiles.append((title, maps[row] if row < len(maps) else empty_tile))
    save_contact_sheet(
        output_path, tiles, f"{card.name} on {image_path.name}", columns=len(maps_by_level), size=(1.4, 2.1)
    )
