"""Splits a long sum with few results into many short ones and a second stage, so that it can fill the device."""

from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.functions import identity
from clinfer.ir.graph import Graph
from clinfer.ir.sizes import current, estimate
from clinfer.ir.value import Value
from clinfer.ir.views import in_parts, is_invertible, is_view
from clinfer.runtime.target import Target

_SHORTEST_SPLIT = 8192  # below this, the extra launch costs more than the idle compute units
_RESULTS_PER_GROUP = 16


def run(graph: Graph, target: Target) -> Graph:
    def rule(value: Value, _: Value) -> Value:
        if value.is_constant or not isinstance(value.op, p.Reduce):
            return value
        x = value.inputs[0]
        if value.size == 1 and is_invertible(x) and x.inputs[0].rank:
            whole = build.reduce(value.op.function, x.inputs[0], range(x.inputs[0].rank))  # in whatever order it lies
            return rule(whole, whole).reshape(value.shape)
        length = current(x.size) // max(current(value.size), 1)
        is_one_stream = target.is_cpu and not is_view(x)  # which a core reads fast
        if length < _SHORTEST_SPLIT * (8 if is_one_stream else 1):
            return value
        groups = estimate(value.size) // _RESULTS_PER_GROUP + 1
        parts = min(target.limits.compute_units // groups, length * 8 // _SHORTEST_SPLIT)
        return value if parts < 2 else _split(value, parts)

    return graph.rewrite(rule)


def _split(value: Value, parts: int) -> Value:
    assert isinstance(value.op, p.Reduce)
    (x,), function = value.inputs, value.op.function
    innermost = value.op.axes[-1]
    if 16 <= current(x.shape[innermost]) <= current(x.size) // current(value.size) // parts:  # the axes are the stages
        return build.reduce(function, build.reduce(function, x, [innermost]).copy(), value.op.axes)
    longest = max(value.op.axes, key=lambda axis: current(x.shape[axis]))
    multiple = 16 if longest == x.rank - 1 and current(x.shape[longest]) >= 64 * parts else 1  # keeps vectors aligned
    x = in_parts(x, longest, min(parts, current(x.shape[longest])), identity(function, x.dtype), multiple)
    first = build.reduce(function, x, [axis + (axis >= longest) for axis in value.op.axes])
    return build.reduce(function, first, [longest]).reshape(value.shape)
