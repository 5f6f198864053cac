"""Decides which writes are in place, and gives each a copy of its rows, whose kernel then puts them in their slots."""

from dataclasses import replace

from clinfer.ir import primitives as p
from clinfer.ir.graph import Graph
from clinfer.ir.indexing import axes_of
from clinfer.ir.storage import is_generated, sources_of
from clinfer.ir.value import Value
from clinfer.ir.views import base_of


def run(graph: Graph) -> Graph:
    claimed: set[Value] = set()

    def rule(value: Value, original: Value) -> Value:
        if value.is_constant or not isinstance(value.op, p.Write):
            return value
        target, slots, rows = value.inputs
        # A copy that is made anyway can write its first part too, if that waits for no other kernel.
        shares_kernel = _is_start_of_copy(rows) and _is_given(target) and _is_given(slots)
        rows = rows if shares_kernel and base_of(rows) not in claimed else rows.copy()
        claimed.add(base_of(rows))
        op = replace(value.op, is_in_place=_may_change(original.inputs[0], graph))
        return Value(op, [target, slots, rows], value.shape, value.dtype)

    return graph.rewrite(rule)


def _may_change(target: Value, graph: Graph) -> bool:
    """Whether it is state or an earlier write, whose old contents nothing else reads."""
    if len(graph.users[target]) > 1 or target.is_constant:
        return False
    if isinstance(target.op, p.Reshape):
        return _may_change(target.inputs[0], graph)
    return isinstance(target.op, p.Write) or (isinstance(target.op, p.Input) and target.op.is_state)


def _is_start_of_copy(rows: Value) -> bool:
    if rows.is_constant or rows.op != p.Reindex(axes_of(rows.shape)):
        return False
    return isinstance(rows.inputs[0].op, p.Copy) and rows.inputs[0].rank == rows.rank


def _is_given(value: Value) -> bool:
    base = base_of(value)
    if is_generated(base):
        return all(map(_is_given, sources_of(base)))
    return base.is_constant or isinstance(base.op, p.Input)
