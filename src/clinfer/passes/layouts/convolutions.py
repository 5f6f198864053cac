"""Brings convolutions into the forms that their kernels take, all with channels last.

Most become a product of a view of the input's windows and the packed weights.
"""

from dataclasses import replace

from clinfer.codegen.multiply import matrix_type
from clinfer.ir import primitives as p
from clinfer.ir import views
from clinfer.ir.dtypes import INT8, INT32, UINT8, DType
from clinfer.ir.expr import product
from clinfer.ir.storage import in_full_precision
from clinfer.ir.value import Value
from clinfer.ir.views import move_axis, pad, pad_axis, split_axis
from clinfer.kernels import depthwise, winograd
from clinfer.kernels.gemm import matrix
from clinfer.kernels.winograd import gpu as gpu_winograd
from clinfer.kernels.winograd.filters import operands as winograd_operands
from clinfer.kernels.winograd.filters import taps_of, transformed
from clinfer.passes.layouts import products
from clinfer.passes.layouts.orders import Orders
from clinfer.runtime.target import Target

_FEW_CHANNELS = 8


def lower(value: Value, op: p.Conv, orders: Orders, target: Target) -> Value:
    filters, per_group = value.inputs[1].shape[:2]
    if per_group == 1 and filters == op.groups > 1 and op.window.kernel[-1] <= depthwise.WIDEST_FILTER:
        return _depthwise(value, op, orders)
    if tile := winograd.best_tile(value, target):
        return _winograd(value, op.window, tile, orders, target)
    return _as_product(value, op, orders, target)


def _as_product(value: Value, op: p.Conv, orders: Orders, target: Target) -> Value:
    (x, weights, *bias), window, groups = value.inputs, op.window, op.groups
    of_bytes = _is_widened(x, UINT8) and _is_widened(weights, INT8) and weights.shape[1] % 4 == 0
    if of_bytes:
        x, weights = _channel_words(x.inputs[0]), _channel_words(weights.inputs[0])
    rank, channels = len(window.kernel), int(weights.shape[1])
    x = move_axis(in_full_precision(x) if target.is_cpu else x, 1, -1)
    if channels < _FEW_CHANNELS and groups == 1 and product(window.kernel) != 1:
        # With its padding stored, a whole line of the window is one run in memory. A GPU wants whole vectors.
        kind = matrix_type(value.dtype, of_bytes, target)
        lanes = 1 if target.is_cpu else matrix.chunk_length(kind) if kind else target.lanes
        extra, none = -channels % lanes, (0,) * rank
        x = pad(x, (0, *window.before, 0), (0, *window.after, extra)).copy()
        weights, window = pad_axis(weights, 1, 0, extra), replace(window, before=none, after=none)
        channels += extra
    else:
        x = orders.channels_adjacent(x)

    # From [N, G, C/G, *positions, *taps] to [G, N, *positions, *taps, C/G], and the weights to match.
    patches = split_axis(views.windows(move_axis(x, -1, 1), window), 1, groups, channels)
    patches = patches.permute([1, 0, *range(3, 3 + 2 * rank), 2])
    filters, depth = value.shape[1] // groups, product(window.kernel) * channels
    weights = split_axis(weights, 0, groups, filters).permute([0, *range(3, 3 + rank), 2, 1])
    pixels = (value.shape[0], *value.shape[2:])
    patches, weights = patches.reshape([groups, product(pixels), depth]), weights.reshape([groups, depth, filters])
    result = products.batched(patches, weights, p.MatMul(of_bytes), orders, target)
    if bias:
        result = result + bias[0].reshape([groups, 1, filters])
    return (
        result.reshape([groups, *pixels, filters]).permute([1, 0, rank + 2, *range(2, rank + 2)]).reshape(value.shape)
    )


def _is_widened(value: Value, narrow: DType) -> bool:
    return isinstance(value.op, p.Cast) and (value.inputs[0].dtype, value.dtype) == (narrow, INT32)


def _channel_words(x: Value) -> Value:
    """Each four channels of bytes as one channel of the words that a product of bytes takes."""
    stored = move_axis(x, 1, -1).copy()
    return move_axis(Value(p.Words(), [stored], [*stored.shape[:-1], stored.shape[-1] // 4], INT32), -1, 1)


def _depthwise(value: Value, op: p.Conv, orders: Orders) -> Value:
    x, weights, *bias = value.inputs
    weights = move_axis(weights, 0, -1).reshape([*op.window.kernel, op.groups])
    inputs = [orders.channels_adjacent(move_axis(x, 1, -1)), weights.copy() if weights.is_constant else weights]
    result = Value(p.Depthwise(op.window), inputs, (value.shape[0], *value.shape[2:], op.groups), value.dtype)
    return move_axis(result + bias[0] if bias else result, -1, 1)


def _winograd(value: Value, window: p.Window, tile: int, orders: Orders, target: Target) -> Value:
    (x, weights, *bias), rank = value.inputs, len(window.kernel)
    x = move_axis(orders.channels_adjacent(move_axis(x, 1, -1)), -1, 1)
    across_planes = replace(
        window,
        kernel=(*window.kernel[:-2], 1, 1),
        before=(*window.before[:-2], 0, 0),
        after=(*window.after[:-2], 0, 0),
    )
    (images, filters, *depths, height, width), channels = value.shape, product(weights.shape[1:-2])
    images *= product(depths)
    planes = move_axis(views.windows(x, across_planes), 1, -1).reshape([images, *x.shape[-2:], channels])
    weights = move_axis(weights, 1, rank - 1).reshape([filters, channels, 3, 3])
    shape = images, height, width, filters
    plane = winograd.plane_of(window)
    if target.is_cpu:
        op, operands = p.Winograd(plane, tile), winograd_operands(weights, tile, shape, target)
    else:
        patches = gpu_winograd.transformed_patches(move_axis(x, 1, -1), plane, (height, width))
        operands = [_products_of_points(patches, weights, across_planes, orders, target), taps_of(weights).copy()]
        op = p.WinogradOutputs(plane, tile)
    result = Value(op, [planes, *operands], shape, x.dtype)
    result = result.reshape([value.shape[0], *value.shape[2:], filters])
    return move_axis(result + bias[0] if bias else result, -1, 1)


def _products_of_points(
    patches: Value, weights: Value, across_planes: p.Window, orders: Orders, target: Target
) -> Value:
    """A plane is transformed once, however many windows hold it."""
    channels, points, rank = weights.shape[1], gpu_winograd.POINTS, len(across_planes.kernel)
    by_channel = move_axis(patches.reshape([*patches.shape[:-2], points * patches.shape[-1]]), -1, 1)
    windows = split_axis(views.windows(by_channel, across_planes), 1, *patches.shape[-2:])
    rows = windows.permute([1, 0, *range(3, 3 + 2 * rank), 2])
    rows = rows.reshape([points, product(rows.shape[1 : 2 + rank]), channels])
    columns = transformed(weights, gpu_winograd.TILE, is_halfway=False)
    return products.batched(rows, columns, p.MatMul(), orders, target)
