"""Loading the source image of a record."""

from pathlib import Path

from mammoseg.core.errors import MammosegError
from mammoseg.images.io.source import compute_content_digest
from mammoseg.images.loading import LoadedImage, load_image
from mammoseg.results.record import Record


def reload_source_image(record: Record) -> LoadedImage:
    """Load an image as it was analysed. A different file at its path is refused, since it may be another patient's.

    Args:
        record: An analysed record.
    """
    if record.source.content_hash and compute_content_digest(record.path) != record.source.content_hash:
        raise MammosegError(f"{record.image}: the file has changed since it was analysed")
    return load_with_overrides(record.path, record)


def load_with_overrides(path: Path, record: Record) -> LoadedImage:
    """Load an image with the manifest values and the options that are stored in its record.

    Args:
        path: The image file.
        record: Its record.
    """
    overrides = record.user_overrides
    return load_image(
        path,
        header_overrides=overrides.header | {"issuer": record.header.issuer},
        spacing_mm=overrides.spacing_mm,
        default_spacing_mm=overrides.default_spacing_mm,
        trusted=overrides.trust_image,
    )
