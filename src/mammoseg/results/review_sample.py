"""Stored form of a stratified sample of studies to read."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import Literal, Self

from pydantic import Field

from mammoseg.core.filesystem import compute_digest
from mammoseg.core.schema import Schema


class Stratum(Schema):
    """A blank `grade` or `vendor` means any, in a sample that was too small to be stratified by it."""

    grade: str  # the model's, when the sample was drawn
    vendor: str
    cohort_size: int
    studies: tuple[str, ...]  # keys of the sampled studies


class ReviewSample(Schema):
    format_version: Literal[2] = 2
    task: str = ""  # the task whose grade defines the strata
    size: int  # as requested
    strata: tuple[Stratum, ...]
    images: dict[str, tuple[str, ...]] = {}  # image hashes by study key; empty in format 1
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))

    @property
    def studies(self) -> list[str]:
        """The study keys in reading order, which is independent of the strata."""
        keys = {key for stratum in self.strata for key in stratum.studies}
        return sorted(keys, key=lambda key: compute_digest("order", key))

    def compute_weights(self, read_keys: Collection[str]) -> dict[str, float]:
        """Return the sampling weight of each sampled study that was read.

        Args:
            read_keys: Keys of the studies that have a read. The weights of a stratum sum to its `cohort_size`.
        """
        weights: dict[str, float] = {}
        for stratum in self.strata:
            keys = [key for key in stratum.studies if key in read_keys]
            for key in keys:
                # Two sampled studies have the same key after a correction has merged them.
                weights[key] = weights.get(key, 0.0) + stratum.cohort_size / len(keys)
        return weights

    def replace_keys(self, current_keys: Mapping[str, str]) -> Self:
        """Return the sample with other study keys.

        Args:
            current_keys: The new key for each old one. Keys that are absent stay as they are.
        """
        strata = tuple(
            stratum.model_copy(update={"studies": tuple(current_keys.get(key, key) for key in stratum.studies)})
            for stratum in self.strata
        )
        images = {current_keys.get(key, key): hashes for key, hashes in self.images.items()}
        return self.model_copy(update={"strata": strata, "images": images})
