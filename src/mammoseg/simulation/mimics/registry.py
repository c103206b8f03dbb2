"""The kinds of mimic, and how often each is drawn."""

from collections.abc import Callable

from numpy.random import Generator

from mammoseg.core.types import FloatArray
from mammoseg.simulation.mimics import artifacts, calcifications, soft_tissue
from mammoseg.simulation.mimics.shapes import TexturedCurves

MIMIC_PROBABILITIES: dict[Callable[[Generator, FloatArray], TexturedCurves], float] = {
    soft_tissue.sample_uncalcified_vessel: 0.18,
    soft_tissue.sample_vessel_stub: 0.06,
    soft_tissue.sample_fibrous_strands: 0.07,
    soft_tissue.sample_ligament: 0.05,
    soft_tissue.sample_skin_fold: 0.02,
    calcifications.sample_secretory_rods: 0.07,
    calcifications.sample_coarse_calcifications: 0.08,
    calcifications.sample_dystrophic_calcifications: 0.11,
    calcifications.sample_microcalcification_cluster: 0.16,
    calcifications.sample_ductal_casts: 0.11,
    artifacts.sample_metal_clip: 0.03,
    artifacts.sample_burned_in_text: 0.025,
    artifacts.sample_ruler: 0.015,
    artifacts.sample_scar_marker: 0.02,
}


def sample_mimic(rng: Generator, center: FloatArray) -> TexturedCurves:
    """Draw one mimic of a random kind.

    Args:
        rng: The random number generator.
        center: The mimic's (x, y) position, in millimetres.
    """
    index = rng.choice(len(MIMIC_PROBABILITIES), p=list(MIMIC_PROBABILITIES.values()))
    return list(MIMIC_PROBABILITIES)[index](rng, center)
