"""Detection of evaluation images that a model was trained on, whose metrics are optimistically biased."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from mammoseg.core.errors import MammosegError
from mammoseg.images.io.source import compute_content_digest
from mammoseg.inference.model_card import DIGEST_LENGTH, ModelCard
from mammoseg.tables.reader import read_table


def compute_training_digests(images: Iterable[Path]) -> set[str]:
    """Compute the digests by which a card's `trained_on` lists the files `images`."""
    return {compute_content_digest(image)[:DIGEST_LENGTH] for image in images}


def count_training_images(images: Sequence[Path], cards: Sequence[ModelCard], model_directory: Path | None) -> int:
    """Count the images that a model was trained on.

    Args:
        images: The evaluated files.
        cards: The cards of the models that made the predictions. They identify images by content.
        model_directory: The directory whose split.csv identifies images by path, if no card lists any.
    """
    if digests := {digest for card in cards for digest in card.trained_on.split()}:
        return sum(compute_content_digest(image)[:DIGEST_LENGTH] in digests for image in images)
    training_paths = set()
    if model_directory:
        with suppress(MammosegError):  # A distributed model has no split.csv.
            rows = read_table(model_directory / "split.csv", "image")
            training_paths = {Path(row.fields["image"]).resolve() for row in rows if row.fields.get("split") == "train"}
    return sum(image.resolve() in training_paths for image in images)
