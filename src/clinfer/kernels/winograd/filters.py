"""How Winograd's filters are stored: transformed wholly, or halfway, which is fewer bytes and more arithmetic."""

import numpy as np

from clinfer.ir import primitives as p
from clinfer.ir.blocking import stored_blocked
from clinfer.ir.build import matmul
from clinfer.ir.dtypes import FLOAT32
from clinfer.ir.expr import Size, ceil_div, product
from clinfer.ir.sizes import Shape, estimate
from clinfer.ir.value import Value, constant
from clinfer.ir.winograd import transforms
from clinfer.kernels.gemm.cpu import panel_width
from clinfer.runtime.target import Target

_FEW_PATCHES = 24  # whose products AVX-512 is done with before memory has brought the next weights
_TAP_VECTORS = 2  # in a tile of filters stored halfway, which is high so that each weight made is used often


def transformed(weights: Value, tile: int, result: Shape, target: Target) -> Value:
    """From [M, C, 3, 3] to [planes, C, M], packed in panels. Halfway, only the columns of taps are transformed."""
    is_halfway = _waits_for_memory(estimate(count_patches(result[0], result[1:3], tile)), target)
    filters, (count, channels) = transforms(tile).filters, weights.shape[:2]
    matrix = constant(np.kron(filters, np.eye(3) if is_halfway else filters), FLOAT32)
    taps = weights.cast(FLOAT32).permute([2, 3, 1, 0]).reshape([9, channels * count])
    width, planes = width_of(count, is_halfway, target), matrix.shape[0]
    points = matmul(matrix, taps).reshape([planes, channels, count])
    return stored_blocked(points, f"Cab{width}c", [planes, channels, ceil_div(count, width) * width])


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
