"""Pseudo-labels: a model's masks of the arteries in images that are known to have BAC."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mammoseg.core.array_ops import dilate_mask
from mammoseg.core.parallel import map_or_raise
from mammoseg.core.types import FloatArray, Mask
from mammoseg.datasets.manifest import Case
from mammoseg.images.io.raster import write_png
from mammoseg.images.io.read import read_mask
from mammoseg.inference.model import Model
from mammoseg.inference.model_card import PostprocessingConfig
from mammoseg.inference.sliding_window import InferenceAugmentation, InferenceConfig
from mammoseg.tasks.measurement import TaskOutput, run_task
from mammoseg.tasks.options import AnalysisOptions

_TEST_TIME_AUGMENTATIONS = (
    InferenceAugmentation(),
    InferenceAugmentation(upside_down=True),
    InferenceAugmentation(scale=0.85, upside_down=True),
    InferenceAugmentation(scale=1.15),
)
# Only long, confident segments are retained.
_POSTPROCESSING = PostprocessingConfig(
    threshold=0.45, min_confidence=0.7, core_px=120, min_area_px=150, border_px=6, link_px=7
)
_THRESHOLD_INSIDE_BAND = 0.3  # lower, because a radiologist has confirmed the artery
_UNCERTAIN_THRESHOLD = 0.15
_BAND_TOLERANCE_MM = 0.7
# Training widens an ignore mask by about 0.5 mm, which both margins allow for.
_IGNORED_MARGIN_MM = 0.5
_SUPERVISED_MARGIN_MM = 1.1  # beside a mask, which teaches the artery's width


def load_labelling_model(model_directory: Path) -> Model:
    """Return the model with test-time augmentation and with post-processing that favours precision."""
    model = Model(model_directory, threads=1)
    inference = InferenceConfig(tile=1280, views=_TEST_TIME_AUGMENTATIONS)
    model.card = model.card.model_copy(update={"inference": inference, "decision": _POSTPROCESSING})
    return model


def segment_case(case: Case, model: Model) -> TaskOutput:
    """Run a model from `load_labelling_model` on one image."""
    mammogram, breast = case.load_image()
    return run_task(mammogram, breast, model, AnalysisOptions())


def write_pseudo_labels(cases: Sequence[Case], model_directory: Path, output_directory: Path) -> list[Case]:
    """Write a mask and an ignore mask for each image, and return the cases in which an artery was found.

    Args:
        cases: Images with BAC. Where one has a `vessel_mask`, its mask is limited to that band.
        model_directory: The model that labels them.
        output_directory: The directory for the masks. Masks that exist there are reused.
    """
    model = load_labelling_model(model_directory)

    def label_case(case: Case) -> Case | None:
        mask_path = output_directory / f"{case.image.stem}.png"
        ignore_path = output_directory / f"{case.image.stem}-ignore.png"
        if not ignore_path.exists():
            output = segment_case(case, model)
            mask = output.measurement_input.mask
            band_path = case.get_value("vessel_mask")
            band = read_mask(Path(band_path), mask.shape) if band_path else None
            mask, ignored = make_pseudo_label(mask, output.network_probability, band, case.pixel_spacing_mm)
            write_png(mask_path, mask)
            write_png(ignore_path, ignored)
        return replace(case, mask=mask_path, ignore_mask=ignore_path) if read_mask(mask_path).any() else None

    return [case for case in map_or_raise(label_case, cases, "Labelling", progress=True) if case]


def make_pseudo_label(
    confident_mask: Mask, probability: FloatArray, band: Mask | None, spacing_mm: float
) -> tuple[Mask, Mask]:
    """Return the pixels to learn as arteries, and the pixels to leave out of the loss.

    Args:
        confident_mask: The model's mask after post-processing.
        probability: Its probabilities before post-processing.
        band: A radiologist's loose band along the artery, if there is one. Radiologists did not outline every
            artery, so a detection outside the band is ignored and is not learned as background.
        spacing_mm: The pixel spacing.
    """

    def dilate(mask: Mask, radius_mm: float) -> Mask:
        return dilate_mask(mask.view(np.uint8), round(radius_mm / spacing_mm)) > 0

    mask, uncertain = confident_mask, probability >= _UNCERTAIN_THRESHOLD
    if band is not None:
        mask = (probability >= _THRESHOLD_INSIDE_BAND) & dilate(band, _BAND_TOLERANCE_MM)
        uncertain |= band
    return mask, dilate(uncertain, _IGNORED_MARGIN_MM) & ~dilate(mask, _SUPERVISED_MARGIN_MM)
