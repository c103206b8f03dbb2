"""A data set of whole mammograms with simulated arteries, whose masks are known exactly."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.random import Generator

from mammoseg.core.errors import MammosegError
from mammoseg.core.filesystem import compute_digest, make_absolute, sanitize_filename
from mammoseg.core.output_directory import OutputDirectory, open_output_directory
from mammoseg.core.parallel import map_or_raise
from mammoseg.core.types import Mask
from mammoseg.datasets.manifest import Case, read_manifest, write_manifest
from mammoseg.images.breast_mask import BreastRegion
from mammoseg.images.io.raster import write_png
from mammoseg.images.io.source import add_path_to_errors
from mammoseg.images.mammogram import WHITE, Mammogram, scale_to_uint16
from mammoseg.simulation.scene import add_simulated_structures

_MAX_ARTERY_COUNT = 3
_MIMIC_COUNT = 4
_MANIFEST_FILENAME = "manifest.csv"


def simulate_mammogram(
    mammogram: Mammogram, breast: BreastRegion, rng: Generator, artery_count: int
) -> tuple[Mammogram, Mask]:
    """Add calcified arteries and a few mimics to a mammogram.

    Args:
        mammogram: An image without arterial calcification, from `load_image`.
        breast: Its breast region.
        rng: The random number generator.
        artery_count: The number of arterial trunks.

    Returns:
        The new mammogram, and the mask of its calcified segments.
    """
    spacing = mammogram.header.spacing
    if spacing is None:
        raise MammosegError("simulation needs a pixel spacing; add pixel_spacing_mm to the manifest")
    if spacing.row != spacing.column:
        raise MammosegError(f"simulation needs square pixels, got a spacing of {spacing.row} x {spacing.column} mm")
    tissue = mammogram.pixels[breast.box] / np.float32(WHITE)
    region = breast.get_search_mask(tissue.shape)
    simulated_tissue, tissue_mask = add_simulated_structures(
        tissue, region, spacing.mm, rng, artery_count=artery_count, mimic_count=_MIMIC_COUNT
    )
    pixels = mammogram.pixels.copy()
    pixels[breast.box] = scale_to_uint16(simulated_tissue)
    mask = np.zeros(pixels.shape, bool)
    mask[breast.box] = tissue_mask
    return replace(mammogram, pixels=pixels), mask


def simulate_dataset(
    manifest: Path, output_directory: Path, *, per_image: int = 1, seed: int = 0, progress: bool = False
) -> Path:
    """Write simulated images, their masks and a manifest, and return the manifest's path.

    Args:
        manifest: The source images. If it has the column `bac_label`, only the rows with `none` are used.
        output_directory: The directory to write to.
        per_image: The number of simulated images from each source image.
        seed: The random seed.
        progress: Whether to display a progress bar.
    """
    cases = read_manifest(manifest)
    if "bac_label" in cases[0].columns:
        cases = [case for case in cases if case.matches({"bac_label": "none"})]
    if not cases:
        raise MammosegError(f"{manifest}: no row has bac_label = none")
    output_directory = make_absolute(output_directory)

    with open_output_directory(output_directory, "simulate", ["images", "masks", _MANIFEST_FILENAME]) as directory:

        def write_case(index: int) -> Case:
            return _write_simulated_case(cases[index // per_image], directory, seed, index)

        simulated_cases = map_or_raise(write_case, range(len(cases) * per_image), "Simulating", progress=progress)
        with directory.replace_file(_MANIFEST_FILENAME, preserve_user_edits=True) as temporary_path:
            write_manifest(temporary_path, simulated_cases)
    return output_directory / _MANIFEST_FILENAME


def _write_simulated_case(case: Case, directory: OutputDirectory, seed: int, index: int) -> Case:
    """Write the data set's image number `index` and its mask, and return their manifest row."""
    rng = np.random.default_rng([seed, index])
    source, breast = case.load_image()
    with add_path_to_errors(case.image):
        mammogram, mask = simulate_mammogram(source, breast, rng, int(rng.integers(_MAX_ARTERY_COUNT + 1)))
    filename = f"{sanitize_filename(case.image.stem)}-simulated-{compute_digest(index)[:8]}.png"
    for subdirectory, pixels in (("images", mammogram.pixels), ("masks", mask)):
        with directory.replace_file(f"{subdirectory}/{filename}") as temporary_path:
            write_png(temporary_path, pixels)
    header = mammogram.header
    columns = {name: value for name, value in case.columns.items() if name != "bac_label"}
    return replace(
        case,
        image=directory.path / "images" / filename,
        mask=directory.path / "masks" / filename,
        patient=case.patient or header.patient or case.image.stem,
        pixel_spacing_mm=header.spacing.mm if header.spacing else None,
        columns=columns | {"simulated": "1"},
    )
