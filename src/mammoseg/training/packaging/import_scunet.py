"""Converting a published SCU-Net checkpoint (Guo et al. 2021) to a model directory with its authors' settings."""

from pathlib import Path

import numpy as np

from mammoseg.core.errors import MammosegError
from mammoseg.core.output_directory import open_output_directory
from mammoseg.images.preprocessing import PreprocessingConfig
from mammoseg.inference.model_card import CARD_FILE, ONNX_FILE, WEIGHTS_FILE, ModelCard, PostprocessingConfig
from mammoseg.inference.sliding_window import InferenceConfig
from mammoseg.networks.scunet_checkpoint import load_published_scunet
from mammoseg.training.packaging.onnx_export import write_model

_MODEL_FILES = CARD_FILE, ONNX_FILE, WEIGHTS_FILE


def import_scunet(checkpoint: Path, output_directory: Path) -> ModelCard:
    """Write the model directory `output_directory` from the file `checkpoint`, and return its card."""
    try:
        published = load_published_scunet(checkpoint)
    except ValueError as error:
        raise MammosegError(str(error)) from None
    card = ModelCard(
        name="scu-net",
        task="bac",
        preparation=PreprocessingConfig(crop=False, intensity="display", median=5, mean=0.2813, std=0.1256),
        inference=InferenceConfig(tile=512, overlap=32, merge="max"),
        output=published.output,
        decision=PostprocessingConfig(threshold=published.threshold),
        network={"name": "scu-net"},
        training_data=f"The published checkpoint {checkpoint.name} of Guo et al. 2021, from their mammograms.",
        terms="MIT, by the authors of SCU-Net.",
        caveat="SCU-Net's published weights, whose results depend on an image's brightness and pixel size.",
        limits=("On unmodified INbreast images, it detects calcified breasts little better than chance.",),
    )
    check_pixels = np.random.default_rng(0).standard_normal((200, 168), np.float32)
    with (
        open_output_directory(output_directory, "import scu-net", _MODEL_FILES) as directory,
        directory.stage_files(_MODEL_FILES) as staging_directory,
    ):
        write_model(published.network, card, check_pixels, staging_directory, store_float16=False)
    return card
