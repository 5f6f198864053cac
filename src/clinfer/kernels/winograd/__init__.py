"""3x3 convolutions by Winograd's method, on a CPU. A GPU's tiles could not hold a patch's transforms."""

import math

from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT32, computed_as
from clinfer.ir.expr import product
from clinfer.ir.sizes import estimate
from clinfer.ir.value import Value
from clinfer.kernels.winograd.filters import count_patches
from clinfer.runtime.target import Target

_FEWEST_CHANNELS, _MOST_CHANNELS = 16, 1024
_READING = 11  # on one core, a weight from memory takes about as long as this many products with it
_OVERHEAD = 1.2  # of the transforms


def plane_of(window: p.Window) -> p.Window:
    """Its last two axes. Positions along any others are taken as more images, and taps as more channels."""
    return p.Window(
        window.kernel[-2:], window.strides[-2:], window.dilations[-2:], window.before[-2:], window.after[-2:]
    )


def best_tile(conv: Value, target: Target) -> int | None:
    """The side of the squares of outputs to compute at once, if that beats the plain product."""
    assert isinstance(conv.op, p.Conv)
    plane, weights = plane_of(conv.op.window), conv.inputs[1]
    is_plain = (plane.kernel, plane.strides, plane.dilations, conv.op.groups) == ((3, 3), (1, 1), (1, 1), 1)
    if not (target.is_cpu and is_plain and weights.is_constant and computed_as(conv.dtype) == FLOAT32):
        return None
    (filters, per_tap), channels = weights.shape[:2], product(weights.shape[1:-2])
    if min(filters, per_tap) < _FEWEST_CHANNELS or channels > _MOST_CHANNELS:
        return None
    if channels != per_tap and per_tap % target.lanes:  # a vector of channels would straddle two planes
        return None
    if 36 * 4 * channels * (filters + 64) > target.limits.largest_buffer:  # transformed and padded
        return None
    images = conv.shape[0] * product(conv.shape[2:-2])
    reading = _READING * math.sqrt(target.limits.compute_units)  # bandwidth grows more slowly than the cores do
    costs = {
        tile: (tile + 2) ** 2 * max(_OVERHEAD * estimate(count_patches(images, conv.shape[-2:], tile)), reading)
        for tile in (2, 4)
    }
    best = min(costs, key=costs.__getitem__)
    return best if costs[best] < 0.8 * 9 * max(estimate(conv.size // conv.shape[1]), reading) else None
