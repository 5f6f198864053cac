"""Splits constants that exceed the device's largest buffer.

A product is split by its outputs, since its kernel wants one run of memory. Any other kernel reads through `Pieces`.
"""

from collections.abc import Sequence

from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.graph import Graph
from clinfer.ir.storage import stored_bytes
from clinfer.ir.value import Value
from clinfer.ir.views import is_view, narrow
from clinfer.runtime.target import Target

_PANEL = 64  # packing may round the split axis up to a multiple of this, and adds a little to the others
_MOST_PIECES = 16  # each is an argument of its readers

Span = tuple[int, int]  # start and length


def run(graph: Graph, target: Target) -> Graph:
    limit = target.limits.largest_buffer
    apart: dict[Value, Value] = {}  # large constants and their views, as kernels read them

    def rule(value: Value, _: Value) -> Value:
        if value.is_constant:
            if is_view(value) and value.inputs[0] in apart:
                apart[value] = value.with_inputs([apart[value.inputs[0]]])
            elif not is_view(value) and stored_bytes(value) > limit:
                apart[value] = _in_pieces(value, limit)
            return value
        if isinstance(value.op, p.Dequantize):
            return _packed_in_pieces(value, limit)
        if isinstance(value.op, p.MatMul) and value.inputs[1].is_constant:
            return _by_outputs(value, value.inputs[1].rank - 1, value.rank - 1, limit)
        if isinstance(value.op, p.Conv) and value.op.groups == 1 and value.inputs[1].is_constant:
            return _by_outputs(value, 0, 1, limit)
        return value.with_inputs([apart.get(each, each) for each in value.inputs])

    return graph.rewrite(rule)


def _spans(constant: Value, axis: int, limit: int) -> Sequence[Span]:
    """Just one if it fits, or if splitting cannot help, in which case the runtime says that it is too large."""
    size = int(constant.shape[axis])
    room = (limit - limit // 8) * size // max(stored_bytes(constant), 1)
    most = room // _PANEL * _PANEL or room
    if size <= most or not most or size > _MOST_PIECES * most:
        return [(0, size)]
    return [(start, min(most, size - start)) for start in range(0, size, most)]


def _by_outputs(product: Value, weights_axis: int, axis: int, limit: int) -> Value:
    x, weights, *bias = product.inputs
    if len(spans := _spans(weights, weights_axis, limit)) == 1:
        return product
    pieces = [
        Value(
            product.op,
            [x, narrow(weights, weights_axis, *span), *(narrow(each, 0, *span) for each in bias)],
            narrow(product, axis, *span).shape,
            product.dtype,
        )
        for span in spans
    ]
    return build.concat(pieces, axis)


def _packed_in_pieces(weights: Value, limit: int) -> Value:
    if weights.rank < 2 or not all(each.is_constant for each in weights.inputs):
        return weights
    if len(spans := _spans(max(weights.inputs, key=stored_bytes), 0, limit)) == 1:
        return weights
    pieces = [
        Value(weights.op, [narrow(x, 0, *span) for x in weights.inputs], (span[1], *weights.shape[1:]), weights.dtype)
        for span in spans
    ]
    return Value(p.Pieces(0), pieces, weights.shape, weights.dtype)


def _in_pieces(constant: Value, limit: int) -> Value:
    axis = next(axis for axis, size in enumerate(constant.shape) if size != 1)
    pieces = [narrow(constant, axis, *span).copy() for span in _spans(constant, axis, limit)]
    return Value(p.Pieces(axis), pieces, constant.shape, constant.dtype)
