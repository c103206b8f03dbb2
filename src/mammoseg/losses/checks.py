"""Argument checks that the losses share."""

import math
from collections.abc import Sequence
from numbers import Real

import torch
from torch import Tensor

_RESAMPLING_TOLERANCE = 1e-4  # resampling a soft mask can overshoot by a rounding error


def require_all(condition: Tensor, message: str, error: type[Exception] = ValueError) -> None:
    """Raise ``error`` with ``message`` unless every element of ``condition`` is true.

    Under ``torch.compile`` the check stays inside the graph, and raises a ``RuntimeError``.
    """
    if torch.compiler.is_compiling():
        torch._assert_async(condition.all(), message)
    elif not condition.all():
        raise error(message)


def require_unit_interval(values: Tensor, message: str) -> None:
    """Raise ``ValueError`` with ``message`` unless all ``values`` are in [0, 1]."""
    minimum, maximum = torch.aminmax(values.detach())
    require_all((minimum >= -_RESAMPLING_TOLERANCE) & (maximum <= 1 + _RESAMPLING_TOLERANCE), message)


def parse_non_negative(name: str, value: object) -> float:
    """Return the argument ``name`` as a float, or raise unless ``value`` is a finite number of at least 0."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number of at least 0, got {value!r}")
    return float(value)


def parse_non_negative_pair(name: str, values: Sequence[float]) -> tuple[float, float]:
    """Do the same for an argument that holds two numbers."""
    if not hasattr(values, "__len__") or len(values) != 2:
        raise ValueError(f"{name} must hold 2 numbers, got {values!r}")
    return parse_non_negative(name, values[0]), parse_non_negative(name, values[1])
