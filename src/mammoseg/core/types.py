"""Type aliases that several packages share."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
"""A binary mask of shape (H, W)."""

FloatArray = NDArray[np.floating[Any]]
"""A floating-point array, usually float32."""

Box = tuple[slice, slice]
"""A bounding box as (row slice, column slice), so that `array[box]` is the crop."""

PathLike = str | os.PathLike[str]
