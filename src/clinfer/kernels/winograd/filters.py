"""How Winograd's filters are stored: transformed wholly, or halfway, which is fewer bytes and more arithmetic."""

import numpy as np

from clinfer.ir import primitives as p
from clinfer.ir.blocking import stored_blocked
from clinfer.ir.build import matmul, reduce
from clinfer.ir.dtypes import FLOAT32
from clinfer.ir.expr import Size, ceil_div, product
from clinfer.ir.sizes import Shape, estimate
from clinfer.ir.value import Value, apply, constant, where
from clinfer.ir.winograd import transforms
from clinfer.kernels.gemm.cpu import panel_width
from clinfer.runtime.target import Target

_FEW_PATCHES = 24  # whose products AVX-512 is done with before memory has brought the next weights
_LEAST_GAIN = 2.0**-24  # so that a bound on the pixels times their gains is one on the pixels too
_MOST_GAIN = 2.0**100  # beyond this a transformed weight might overflow, and every patch must be computed directly
_TAP_VECTORS = 2  # in a tile of filters stored halfway, which is high so that each weight made is used often


def operands(weights: Value, tile: int, result: Shape, target: Target) -> list[Value]:
    """What `Winograd` takes for filters [M, C, 3, 3]. Halfway, only the columns of taps are transformed."""
    is_halfway = _waits_for_memory(estimate(count_patches(result[0], result[1:3], tile)), target)
    count, channels = weights.shape[:2]
    gains = reduce("max", reduce("max", apply("abs", weights.cast(FLOAT32)), [0]), [2, 3]).reshape([channels])

    def in_panels(planes: Value, width: int) -> Value:
        return stored_blocked(planes, f"Cab{width}c", [*planes.shape[:2], ceil_div(count, width) * width])

    points = in_panels(transformed(weights, tile, is_halfway), width_of(count, is_halfway, target))
    return [
        points,
        in_panels(taps_of(weights) * 1, target.lanes),
        where(gains < _MOST_GAIN, gains + _LEAST_GAIN, np.inf),
    ]


def taps_of(weights: Value) -> Value:
    """[9, C, M]"""
    return weights.cast(FLOAT32).permute([2, 3, 1, 0]).reshape([9, weights.shape[1], weights.shape[0]])


def transformed(weights: Value, tile: int, is_halfway: bool) -> Value:
    """[planes, C, M]"""
    filters, taps = transforms(tile).filters, taps_of(weights)
    matrix = constant(np.kron(filters, np.eye(3) if is_halfway else filters), FLOAT32)
    return matmul(matrix, taps.reshape([9, taps.size // 9])).reshape([matrix.shape[0], *taps.shape[1:]])


def _waits_for_memory(patches: int, target: Target) -> bool:
    return target.lanes == 16 and patches <= _FEW_PATCHES


def width_of(filters: Size, is_halfway: bool, target: Target) -> int:
    width = panel_width(filters, FLOAT32, target)
    return min(width, _TAP_VECTORS * target.lanes) if is_halfway else width


def is_stored_halfway(conv: Value) -> bool:
    assert isinstance(conv.op, p.Winograd)
    return conv.inputs[1].shape[0] == 3 * (conv.op.tile + 2)


def count_patches(images: Size, positions: tuple[Size, ...], tile: int) -> Size:
    return images * product(ceil_div(size, tile) for size in positions)
