"""Chooses layouts. An operand that does not lie as its kernel wants is copied first; a constant, once, at load."""

from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.blocking import stored_blocked
from clinfer.ir.graph import Graph
from clinfer.ir.storage import in_full_precision
from clinfer.ir.value import Value
from clinfer.kernels import project, recurrent
from clinfer.kernels.project.sharing import interleaved
from clinfer.passes.layouts import convolutions, products
from clinfer.passes.layouts.orders import Orders
from clinfer.runtime.target import Target


def run(graph: Graph, target: Target) -> Graph:
    orders = Orders()
    return graph.rewrite(lambda value, _: orders.assign(_lower(value, orders, target)))


def _lower(value: Value, orders: Orders, target: Target) -> Value:
    match value.op:
        case _ if value.is_constant:
            return value
        case p.Project() if project.is_tiled(value, target) and not target.is_cpu:
            x = value.inputs[0].inputs[0] if value.op == p.Project(is_grouped=True) else value.inputs[0]
            return value.with_inputs([interleaved(x, project.run_of(value)), *value.inputs[1:]])
        case p.Project(is_grouped=True):
            (gather, x, sources), *others = value.inputs[0].inputs, *value.inputs[1:]
            x = orders.channels_adjacent(in_full_precision(x))
            return value.with_inputs([build.inline(gather.with_inputs([x, gather.inputs[1]]), x, sources), *others])
        case p.Project():
            return value.with_inputs([orders.channels_adjacent(value.inputs[0]), *value.inputs[1:]])
        case p.MatMul():
            return products.lower(value, value.op, orders, target)
        case p.Conv():
            return convolutions.lower(value, value.op, orders, target)
        case p.Standalone():
            return value.with_inputs(_standalone_inputs(value, orders, target))
    return value


def _standalone_inputs(value: Value, orders: Orders, target: Target) -> list[Value]:
    """They are plain, unless the kernel is known to read them through hooks."""
    first, *others = value.inputs
    match value.op:
        case p.Scan() | p.Scatter() | p.LinearAttention():
            return [first, *others]
        case p.RoiAlign():
            return [orders.channels_adjacent(first), *map(orders.plain, others)]
        case p.Recurrent():
            weights = in_full_precision(others[0])
            packed = stored_blocked(weights, recurrent.weights_tag(weights.dtype, target))
            return [orders.plain(first), packed, *map(orders.plain, others[1:])]
    return list(map(orders.plain, value.inputs))
