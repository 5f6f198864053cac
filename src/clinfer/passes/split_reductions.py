"""Splits a long sum with few results into many short ones and a second stage, so that it can fill the device.

For a matrix product this is split-K across work-groups: the parts of K become one more batch axis.
"""

from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import Number
from clinfer.ir.expr import ceil_div
from clinfer.ir.functions import identity
from clinfer.ir.graph import Graph
from clinfer.ir.sizes import current, estimate
from clinfer.ir.value import Value
from clinfer.ir.views import is_invertible, is_view, move_axis, pad_axis, split_axis
from clinfer.runtime.target import Target

_SHORTEST_SPLIT = 8192  # below this, the extra launch costs more than the idle compute units
_RESULTS_PER_GROUP = {p.MatMul: 256, p.Reduce: 16}


def run(graph: Graph, target: Target) -> Graph:
    def rule(value: Value, _: Value) -> Value:
        if value.is_constant or not isinstance(value.op, p.MatMul | p.Reduce):
            return value
        x = value.inputs[0]
        if isinstance(value.op, p.Reduce) and value.size == 1 and is_invertible(x) and x.inputs[0].rank:
            whole = build.reduce(value.op.function, x.inputs[0], range(x.inputs[0].rank))  # in whatever order it lies
            return rule(whole, whole).reshape(value.shape)
        length = (
            current(x.shape[-1]) if isinstance(value.op, p.MatMul) else current(x.size) // max(current(value.size), 1)
        )
        is_one_stream = target.is_cpu and isinstance(value.op, p.Reduce) and not is_view(x)  # which a core reads fast
        if length < _SHORTEST_SPLIT * (8 if is_one_stream else 1):
            return value
        groups = estimate(value.size) // _RESULTS_PER_GROUP[type(value.op)] + 1
        parts = min(target.limits.compute_units // groups, length * 8 // _SHORTEST_SPLIT)
        if parts < 2:
            return value
        return _split_product(value, parts) if isinstance(value.op, p.MatMul) else _split_reduction(value, parts)

    return graph.rewrite(rule)


def _in_parts(x: Value, axis: int, parts: int, fill: Number, multiple: int) -> Value:
    length = ceil_div(x.shape[axis], parts * multiple) * multiple
    return split_axis(pad_axis(x, axis, 0, parts * length - x.shape[axis], fill), axis, parts, length)


def _split_product(value: Value, parts: int) -> Value:
    assert isinstance(value.op, p.MatMul)
    a, b, *bias = value.inputs
    a, b = _in_parts(a, a.rank - 1, parts, 0, 16), _in_parts(b, b.rank - 2, parts, 0, 16)
    products = build.matmul(move_axis(a, -2, -3), b, of_bytes=value.op.of_bytes)
    result = build.reduce("add", products, [-3]).reshape(value.shape)
    return result + bias[0] if bias else result


def _split_reduction(value: Value, parts: int) -> Value:
    assert isinstance(value.op, p.Reduce)
    (x,), function = value.inputs, value.op.function
    innermost = value.op.axes[-1]
    if 16 <= current(x.shape[innermost]) <= current(x.size) // current(value.size) // parts:  # the axes are the stages
        return build.reduce(function, build.reduce(function, x, [innermost]).copy(), value.op.axes)
    longest = max(value.op.axes, key=lambda axis: current(x.shape[axis]))
    multiple = 16 if longest == x.rank - 1 and current(x.shape[longest]) >= 64 * parts else 1  # keeps vectors aligned
    x = _in_parts(x, longest, min(parts, current(x.shape[longest])), identity(function, x.dtype), multiple)
    first = build.reduce(function, x, [axis + (axis >= longest) for axis in value.op.axes])
    return build.reduce(function, first, [longest]).reshape(value.shape)
