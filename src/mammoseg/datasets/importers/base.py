"""Running an import: write the masks and the manifest, and log the outcome of every case."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from mammoseg.core.array_ops import resize_image
from mammoseg.core.errors import MammosegError
from mammoseg.core.filesystem import compute_digest, make_absolute, sanitize_filename, write_csv
from mammoseg.core.output_directory import open_output_directory, walk_input_files
from mammoseg.core.parallel import map_capturing_errors
from mammoseg.core.types import Mask
from mammoseg.datasets.manifest import Case, write_manifest
from mammoseg.images.io.raster import write_png
from mammoseg.images.io.read import read_mask_values

_ASPECT_RATIO_TOLERANCE = 0.02


@dataclass(frozen=True)
class BuiltCase:
    """A case, its rasterised mask, and a description of each repair that the source needed."""

    case: Case
    mask: Mask | None
    repairs: Sequence[str] = ()


CaseBuilder = Callable[[], BuiltCase]
"""Builds one case, or raises a MammosegError with the reason for excluding it."""

ImportPlan = Sequence[tuple[str, CaseBuilder]]
"""Each case's name in the source, and its builder."""


@dataclass(frozen=True)
class ImportEntry:
    """One row of the import log. The field names are its columns."""

    name: str
    outcome: Literal["imported", "repaired", "left out"]
    note: str


@dataclass(frozen=True)
class ImportResult:
    """The files that an import wrote, and the outcome of each case."""

    manifest_path: Path
    log_path: Path
    entries: list[ImportEntry]

    def format_summary(self) -> str:
        """Format the counts and the paths for the terminal."""
        counts = Counter(entry.outcome for entry in self.entries)
        lines = [f"{counts['imported']} imported, {counts['repaired']} repaired, {counts['left out']} left out."]
        if counts["left out"] < len(self.entries):
            lines.append(f"Manifest: {self.manifest_path}")
        lines.append(f"Log of every case: {self.log_path}")
        return "\n".join(lines)


def run_import(plan: ImportPlan, output_path: Path, *, progress: bool = False) -> ImportResult:
    """Build every case, and write the masks, the manifest and the log. The source's images are not copied.

    Args:
        plan: The cases to build.
        output_path: The output directory, or the manifest's path if it ends in `.csv`.
        progress: Show a progress bar.
    """
    output_path = make_absolute(output_path)
    if output_path.suffix.lower() in (".tsv", ".xlsx"):
        raise MammosegError(f"{output_path}: the manifest is written as .csv")
    if output_path.suffix.lower() == ".csv":
        manifest_path, prefix = output_path, f"{output_path.stem}-"
    else:
        manifest_path, prefix = output_path / "manifest.csv", ""
    mask_directory = manifest_path.with_name(f"{prefix}masks")
    log_path = manifest_path.with_name(f"{prefix}import.csv")
    output_names = [manifest_path.name, mask_directory.name, log_path.name]

    with open_output_directory(manifest_path.parent, "import", output_names) as directory:

        def build_and_save_mask(named_builder: tuple[str, CaseBuilder]) -> BuiltCase:
            name, build_case = named_builder
            built = build_case()
            if built.mask is None:
                return built
            mask_name = f"{sanitize_filename(Path(name).stem)}-{compute_digest(name)[:8]}.png"
            with directory.replace_file(f"{mask_directory.name}/{mask_name}", preserve_user_edits=True) as path:
                write_png(path, built.mask)
            return BuiltCase(replace(built.case, mask=mask_directory / mask_name), None, built.repairs)

        cases, entries = [], []
        outcomes = map_capturing_errors(build_and_save_mask, plan, "Importing", progress=progress)
        for (name, _), outcome in zip(plan, outcomes, strict=True):
            if isinstance(outcome, MammosegError):
                entries.append(ImportEntry(name, "left out", str(outcome)))
            else:
                cases.append(outcome.case)
                note = "; ".join(outcome.repairs)
                entries.append(ImportEntry(name, "repaired" if outcome.repairs else "imported", note))
        if cases:
            with directory.replace_file(manifest_path.name, preserve_user_edits=True) as path:
                write_manifest(path, cases)
        with directory.replace_file(log_path.name) as path:
            write_csv(path, ("name", "outcome", "note"), map(asdict, entries))
    return ImportResult(manifest_path, log_path, entries)


def make_failing_builder(reason: str) -> CaseBuilder:
    """Make a builder that excludes its case with the message `reason`."""

    def raise_error() -> BuiltCase:
        raise MammosegError(reason)

    return raise_error


def list_source_files(source: Path) -> list[Path]:
    """List the absolute path of every file under the directory `source`, except hidden files."""
    if not source.is_dir():
        raise MammosegError(f"{source}: no such directory")
    return [path for path in walk_input_files(make_absolute(source)) if not path.name.startswith(".")]


def read_image_shape(path: Path) -> tuple[int, ...]:
    """Return the shape of the image at `path`. It decodes the pixels, so that a damaged download raises an error."""
    return read_mask_values(path).shape


def resize_mask_to_image(mask: Mask, shape: tuple[int, ...], path: Path, repairs: list[str]) -> Mask:
    """Resize a mask to its image, if their aspect ratios show that they cover the same field of view.

    Args:
        mask: The mask as stored.
        shape: The image's shape.
        path: The mask's file, for the error message.
        repairs: The list to which a resize is logged.
    """
    if mask.shape == shape:
        return mask
    mask_height, mask_width = mask.shape
    mask_size, image_size = f"{mask_width} × {mask_height}", f"{shape[1]} × {shape[0]}"
    expected_width = mask_height * shape[1] / shape[0]
    if abs(mask_width - expected_width) > max(1, _ASPECT_RATIO_TOLERANCE * mask_width):
        raise MammosegError(f"{path}: the mask is {mask_size} and its image {image_size}, with another aspect ratio")
    repairs.append(f"mask rescaled from {mask_size} to {image_size}")
    return resize_image(mask * np.uint8(255), shape) > 127
