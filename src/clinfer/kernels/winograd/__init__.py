"""3x3 convolutions by Winograd's method."""

import math

from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT32, computed_as
from clinfer.ir.expr import product
from clinfer.ir.sizes import estimate
from clinfer.ir.value import Value
from clinfer.kernels.winograd import gpu
from clinfer.kernels.winograd.filters import count_patches
from clinfer.runtime.target import Target

_FEWEST_CHANNELS, _MOST_CHANNELS = 16, 1024
_READING = 11  # on one core, a weight from memory takes about as long as this many products with it
_OVERHEAD = 1.2  # of the transforms
_LEAST_GPU_CHANNELS = 256  # of which the products saved repay the transforms' trips through memory
_MOST_SCRATCH = 1 / 32  # of the device's memory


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
    if not (is_plain and weights.is_constant and computed_as(conv.dtype) == FLOAT32):
        return None
    (filters, per_tap), channels = weights.shape[:2], product(weights.shape[1:-2])
    if not target.is_cpu:
        return gpu.TILE if _pays_on_gpu(conv, target) else None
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


def _pays_on_gpu(conv: Value, target: Target) -> bool:
    """Only where it was measured, and with so many patches that the larger filters are the lesser part of memory."""
    (filters, per_tap), channels = conv.inputs[1].shape[:2], product(conv.inputs[1].shape[1:-2])
    if not target.architecture.is_fitted or target.precision != "fp32" or per_tap % 4 or filters % 4:
        return False
    if 2 * channels * filters < _LEAST_GPU_CHANNELS * (per_tap + filters):
        return False
    patches = estimate(count_patches(conv.shape[0] * product(conv.shape[2:-2]), conv.shape[-2:], gpu.TILE))
    scratch = FLOAT32.itemsize * gpu.POINTS * estimate(conv.inputs[0].size // 4 + patches * filters)
    is_even = 5 * estimate(conv.size) >= 4 * gpu.TILE**2 * patches * filters
    room = min(target.limits.memory * _MOST_SCRATCH, target.limits.largest_buffer / 2)
    return is_even and patches >= 2 * max(channels, filters) and scratch <= room
