"""Chooses layouts, and brings convolutions and matrix products into the forms that their kernels take.

A convolution becomes a product of a view of its channels-last input's windows and its packed weights. An operand
that does not lie as its kernel wants is copied first; for a constant, that happens once, at load.
"""

import copy
from dataclasses import replace

from clinfer.codegen.multiply import matrix_type
from clinfer.ir import primitives as p
from clinfer.ir import views
from clinfer.ir.blocking import stored_blocked
from clinfer.ir.dtypes import FLOAT16, FLOAT32, INT8, INT32, UINT8, DType, computed_as
from clinfer.ir.expr import Size, ceil_div, is_multiple, product, stride
from clinfer.ir.graph import Graph
from clinfer.ir.indexing import axes_of
from clinfer.ir.value import Value
from clinfer.ir.views import move_axis, pad, pad_axis, split_axis
from clinfer.kernels import depthwise, recurrent, winograd
from clinfer.kernels.gemm import cpu, matrix
from clinfer.kernels.winograd.filters import operands as winograd_operands
from clinfer.passes.orders import Orders
from clinfer.runtime.launch import converted, is_generated, is_plain, stored_as
from clinfer.runtime.target import Target

_FEW_CHANNELS = 8


def run(graph: Graph, target: Target) -> Graph:
    """From here on values are marked with their layouts, so it works on copies: other plans may share the originals."""
    layouts = _Layouts(target)

    def rule(value: Value, original: Value) -> Value:
        is_shared = value is original and value.inputs and not value.is_constant
        return layouts.orders.assign(layouts.lower(copy.copy(value) if is_shared else value))

    return graph.rewrite(rule)


def _is_widened(value: Value, narrow: DType) -> bool:
    return isinstance(value.op, p.Cast) and (value.inputs[0].dtype, value.dtype) == (narrow, INT32)


def _channel_words(x: Value) -> Value:
    """Each four channels of bytes as one channel of the words that a product of bytes takes."""
    stored = move_axis(x, 1, -1).copy()
    return move_axis(Value(p.Words(), [stored], [*stored.shape[:-1], stored.shape[-1] // 4], INT32), -1, 1)


class _Layouts:
    def __init__(self, target: Target) -> None:
        self.target, self.orders = target, Orders()

    def lower(self, value: Value) -> Value:
        if isinstance(value.op, p.Project):
            x, *others = value.inputs
            return value.with_inputs([self._channels_adjacent(x), *others])
        if value.is_constant or not isinstance(value.op, p.Conv | p.MatMul | p.Standalone):
            return value
        if isinstance(value.op, p.MatMul):
            return self._matmul(value, value.op)
        if isinstance(value.op, p.Standalone):
            return value.with_inputs(self._standalone_inputs(value.op, *value.inputs))
        filters, per_group = value.inputs[1].shape[:2]
        if per_group == 1 and filters == value.op.groups > 1 and value.op.window.kernel[-1] <= depthwise.WIDEST_FILTER:
            return self._depthwise(value, value.op)
        if tile := winograd.best_tile(value, self.target):
            return self._winograd(value, value.op.window, tile)
        return self._conv(value, value.op)

    def _standalone_inputs(self, op: p.Standalone, first: Value, *others: Value) -> list[Value]:
        """They are plain, unless the kernel is known to read them through hooks."""
        match op:
            case p.Scan() | p.Scatter():
                return [first, *others]
            case p.RoiAlign():
                return [self._channels_adjacent(first), *map(self._plain, others)]
            case p.Recurrent():
                weights = self._full_precision(others[0])
                packed = stored_blocked(weights, recurrent.weights_tag(weights.dtype, self.target))
                return [self._plain(first), packed, *map(self._plain, others[1:])]
        return list(map(self._plain, (first, *others)))

    def _matmul(self, value: Value, op: p.MatMul) -> Value:
        a, b, *bias = value.inputs
        batch, rows = (1, product(a.shape[:-1])) if b.rank == 2 else (product(a.shape[:-2]), a.shape[-2])
        a, b = a.reshape([batch, rows, a.shape[-1]]), b.reshape([batch, *b.shape[-2:]])
        a = self._full_precision(a) if self.target.is_cpu else a
        if self._step(a, 2) is None:
            a = a.copy()
        result = self._product(a, b, op)
        return (result + bias[0] if bias else result).reshape(value.shape)

    def _conv(self, value: Value, op: p.Conv) -> Value:
        (x, weights, *bias), window, groups = value.inputs, op.window, op.groups
        of_bytes = _is_widened(x, UINT8) and _is_widened(weights, INT8) and weights.shape[1] % 4 == 0
        if of_bytes:
            x, weights = _channel_words(x.inputs[0]), _channel_words(weights.inputs[0])
        rank, channels = len(window.kernel), int(weights.shape[1])
        x = move_axis(self._full_precision(x) if self.target.is_cpu else x, 1, -1)
        if channels < _FEW_CHANNELS and groups == 1 and product(window.kernel) != 1:
            # With its padding stored, a whole line of the window is one run in memory. A GPU wants whole vectors.
            kind = matrix_type(value.dtype, of_bytes, self.target)
            lanes = 1 if self.target.is_cpu else matrix.chunk_length(kind) if kind else self.target.lanes
            extra, none = -channels % lanes, (0,) * rank
            x = pad(x, (0, *window.before, 0), (0, *window.after, extra)).copy()
            weights, window = pad_axis(weights, 1, 0, extra), replace(window, before=none, after=none)
            channels += extra
        else:
            x = self._channels_adjacent(x)

        # From [N, G, C/G, *positions, *taps] to [G, N, *positions, *taps, C/G], and the weights to match.
        patches = split_axis(views.windows(move_axis(x, -1, 1), window), 1, groups, channels)
        patches = patches.permute([1, 0, *range(3, 3 + 2 * rank), 2])
        filters, depth = value.shape[1] // groups, product(window.kernel) * channels
        weights = split_axis(weights, 0, groups, filters).permute([0, *range(3, 3 + rank), 2, 1])
        pixels = (value.shape[0], *value.shape[2:])
        result = self._product(
            patches.reshape([groups, product(pixels), depth]),
            weights.reshape([groups, depth, filters]),
            p.MatMul(of_bytes),
        )
        if bias:
            result = result + bias[0].reshape([groups, 1, filters])
        return (
            result.reshape([groups, *pixels, filters])
            .permute([1, 0, rank + 2, *range(2, rank + 2)])
            .reshape(value.shape)
        )

    def _depthwise(self, value: Value, op: p.Conv) -> Value:
        x, weights, *bias = value.inputs
        weights = move_axis(weights, 0, -1).reshape([*op.window.kernel, op.groups])
        inputs = [self._channels_adjacent(move_axis(x, 1, -1)), weights.copy() if weights.is_constant else weights]
        result = Value(p.Depthwise(op.window), inputs, (value.shape[0], *value.shape[2:], op.groups), value.dtype)
        return move_axis(result + bias[0] if bias else result, -1, 1)

    def _winograd(self, value: Value, window: p.Window, tile: int) -> Value:
        (x, weights, *bias), rank = value.inputs, len(window.kernel)
        x = move_axis(self._channels_adjacent(move_axis(x, 1, -1)), -1, 1)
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
        inputs = [planes, *winograd_operands(weights, tile, shape, self.target)]
        result = Value(p.Winograd(winograd.plane_of(window), tile), inputs, shape, x.dtype)
        result = result.reshape([value.shape[0], *value.shape[2:], filters])
        return move_axis(result + bias[0] if bias else result, -1, 1)

    def _product(self, a: Value, b: Value, op: p.MatMul) -> Value:
        batch, depth, columns = b.shape
        if b.is_constant and self.target.precision == "fp16" and computed_as(b.dtype) == FLOAT32:
            b = converted(b, FLOAT16)
        if self.target.is_cpu:
            width = cpu.panel_width(columns, b.dtype, self.target, depth)
            # Packing pays once a panel is used by several tiles, unless it is the only one.
            is_read_once = columns == width or (isinstance(a.shape[1], int) and a.shape[1] <= 8)
            if b.is_constant or not (is_read_once and is_multiple(columns, width) and self._step(b, 2) == 1):
                b = stored_blocked(b, f"aCb{width}c", [batch, depth, ceil_div(columns, width) * width])
        elif b.is_constant and (kind := matrix_type(a.dtype, op.of_bytes, self.target)):
            b = matrix.packed(b, kind)
        elif b.is_constant:
            b = pad_axis(b, 2, 0, -columns % self.target.lanes).copy()
        return Value(op, [a, b], [batch, a.shape[1], columns], a.dtype)

    def _plain(self, value: Value) -> Value:
        """For a kernel that takes a plain pointer."""
        value = self.orders.assign(self._full_precision(value))
        return value if is_plain(value) else value.copy()

    def _channels_adjacent(self, x: Value) -> Value:
        return x if self._step(x, x.rank - 1) == (x.shape[-1] != 1) else x.copy()

    def _step(self, value: Value, axis: int) -> Size | None:
        """The distance in memory between neighbours along an axis, if it is even and none of them is padding."""
        found = views.access(self.orders.assign(value), axes_of(value.shape))
        return None if is_generated(found.base) or found.conditions else stride(found.offset, f"i{axis}")

    @staticmethod
    def _full_precision(value: Value) -> Value:
        """For a kernel that reads straight from memory, as the CPU's tile multiply does its first operand."""
        return value if stored_as(value) == computed_as(value.dtype) else value * 1
