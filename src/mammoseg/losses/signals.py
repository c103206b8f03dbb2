"""Signals: numbers for each sample, which weight the terms of a loss or set its focal exponent."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn

from mammoseg.core.registry import require_min_integer
from mammoseg.losses.batch import DENSITY_BY_LABEL, Batch, Ratios, parse_ratios
from mammoseg.losses.checks import require_all
from mammoseg.losses.clusters import find_lowest_cluster_boundary

Signal = Callable[[Batch], Tensor]
"""Any function or module from a batch to ``(len(batch), K)``. It may have ``needs_density`` and ``fit_ratios``."""

Split = Literal["median", "mean", "cluster"]

_TIE_FACTOR = 1 + 1e-6  # a ratio equal to the threshold is small, in whatever precision either was computed


class DensitySignal(nn.Module):
    """Looks up a row of numbers by each sample's ``density``, which may be any categorical or continuous value.

    Args:
        rows: A sequence has the rows of the values 1, 2, 3 and so on; four rows also answer to A to D. A value between
            two is interpolated linearly. A mapping has the row of each category, which is a text or a number.
        knots: The ascending values at which a sequence's rows apply, instead of 1, 2, 3. Beyond the first and the
            last, the row is constant.
    """

    needs_density = True

    def __init__(
        self,
        rows: Sequence[Sequence[float]] | Mapping[Any, Sequence[float]],
        *,
        knots: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        self.is_categorical, self.extrapolates = isinstance(rows, Mapping), knots is not None
        self.number_by_label: dict[str, int] = {}
        if isinstance(rows, Mapping):
            if knots is not None:
                raise ValueError("knots cannot be combined with a mapping of categories")
            if all(isinstance(category, str) for category in rows):
                self.number_by_label = {category.strip().upper(): -1 - index for index, category in enumerate(rows)}
                knots = list(self.number_by_label.values())
            else:
                knots = list(rows)
            rows = list(rows.values())
        elif knots is None:
            knots = range(1, len(rows) + 1)
            self.number_by_label = DENSITY_BY_LABEL if len(rows) == len(DENSITY_BY_LABEL) else {}
        elif len(knots) != len(rows) or any(low >= high for low, high in pairwise(knots)):
            raise ValueError(f"knots must be {len(rows)} ascending numbers, got {knots!r}")
        self.rows = _parse_rows(rows)
        self.knots = [float(knot) for knot in knots]

    def forward(self, batch: Batch) -> Tensor:
        values = batch.get_covariate(self.number_by_label)
        rows, knots = values.new_tensor(self.rows), values.new_tensor(self.knots)
        if self.is_categorical:
            matches = values[:, None] == knots
            require_all(matches.any(dim=1), f"density must be one of {list(self.number_by_label) or self.knots}")
            return rows[matches.long().argmax(dim=1)]

        if self.extrapolates:
            require_all(values.isfinite(), "density must be finite")
            values = values.clamp(self.knots[0], self.knots[-1])
        else:
            is_in_range = (values >= 1) & (values <= len(self.knots))
            require_all(is_in_range, f"density must be from 1 to {len(self.knots)} for every sample")
        lower = (values[:, None] > knots[1:-1]).sum(dim=1)
        fraction = (values - knots[lower]) / (knots[lower + 1] - knots[lower])
        return torch.lerp(rows[lower], rows[lower + 1], fraction[:, None])


class SizeSignal(nn.Module):
    """Selects one of two rows of numbers by the size of each sample's mask. An empty mask is small.

    The threshold on the mask's ratio is fitted to the non-empty training masks, for each class. It is the buffer
    ``cut``, which is NaN until then, and a scalar if there is one class.

    Args:
        small: The row for masks at or below the threshold.
        large: The row for the others.
        split: The threshold: the ratios' ``"median"``, their ``"mean"``, or the edge of the lowest ``"cluster"``.
        clusters: The number of k-means clusters.
    """

    cut: Tensor

    def __init__(
        self, small: Sequence[float], large: Sequence[float], *, split: Split = "median", clusters: int = 2
    ) -> None:
        super().__init__()
        if split not in get_args(Split):
            raise ValueError(f"split must be one of {', '.join(get_args(Split))}, got {split!r}")
        self.rows = _parse_rows([small, large])
        self.split = split
        self.clusters = require_min_integer("clusters", clusters, 2)
        self.register_buffer("cut", torch.tensor(torch.nan))
        # Mirrors `cut` in Python, so that a call neither waits for the device nor breaks a compiled graph.
        self._is_fitted = False
        self.register_load_state_dict_pre_hook(SizeSignal._resize_threshold)
        self.register_load_state_dict_post_hook(SizeSignal._update_is_fitted)

    def fit_ratios(self, ratios: Ratios) -> None:
        """Set the thresholds from the training masks' ``ratios``, ``(masks,)`` or ``(masks, classes)``."""
        table = parse_ratios(ratios.cpu() if isinstance(ratios, Tensor) else ratios, torch.float64)
        if table.ndim != 2:
            table = table.reshape(-1, 1)
        self.cut = self.cut.new_tensor([self._fit_threshold(column[column > 0]) for column in table.T]).squeeze()
        self._update_is_fitted()

    def forward(self, batch: Batch) -> Tensor:
        if not self._is_fitted:
            raise RuntimeError(
                "this loss is not fitted: call .fit(training_masks) or .fit_ratios(ratios) once, "
                "or load a fitted state_dict"
            )
        if self.cut.numel() not in (1, batch.class_count):
            raise ValueError(
                f"the loss was fitted to {self.cut.numel()} classes, but the logits have {batch.class_count}; "
                "check the masks' layout, or pass spatial_dims to fit"
            )
        ratios = batch.ratio.reshape(batch.sample_count, batch.class_count)
        is_large = ratios > self.cut.to(ratios) * _TIE_FACTOR
        return ratios.new_tensor(self.rows)[is_large.reshape(-1).long()]

    def _fit_threshold(self, ratios: Tensor) -> float:
        if not len(ratios):
            return 1.0  # the class never occurs, so all its masks are small
        if self.split == "cluster":
            return find_lowest_cluster_boundary(ratios, self.clusters)
        return float(ratios.quantile(0.5) if self.split == "median" else ratios.mean())

    def _resize_threshold(self, state_dict: Mapping[str, Tensor], prefix: str, *_: object) -> None:
        if (stored := state_dict.get(f"{prefix}cut")) is not None:
            self.cut = self.cut.new_empty(stored.shape)

    def _update_is_fitted(self, *_: object) -> None:
        self._is_fitted = not self.cut.isnan().any()


def _parse_rows(rows: Sequence[Sequence[float]]) -> list[list[float]]:
    if len(rows) < 2 or len({len(row) for row in rows}) != 1:
        raise ValueError(f"a signal needs at least 2 rows of one length, got {rows!r}")
    return [[float(value) for value in row] for row in rows]
