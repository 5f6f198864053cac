"""The matrices of Winograd's convolution, which gets `tile` outputs of a 3-tap filter from `tile + 2` products."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyfromroots, polyval

from clinfer.ir.dtypes import Array

# With infinity. These round about half as badly as the customary 1 and 2.
_POINTS = {2: (0, 1, -1), 4: (0, 0.75, -0.75, 1.5, -1.5)}


class Transforms(NamedTuple):
    """`outputs @ ((filters @ taps) * (inputs @ patch))` is the patch filtered by the taps."""

    inputs: Array
    filters: Array
    outputs: Array


@cache
def transforms(tile: int) -> Transforms:
    points = np.array(_POINTS[tile], np.float64)
    others = [polyfromroots(np.delete(points, place)) for place in range(len(points))]
    weights = [polyval(point, each) for point, each in zip(points, others, strict=True)]

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    inputs = np.vstack([np.pad(others, [(0, 0), (0, 1)]), polyfromroots(points)])
    return Transforms(inputs, powers(3) / np.append(weights, 1)[:, None], powers(tile).T)
