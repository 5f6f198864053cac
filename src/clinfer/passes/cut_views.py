"""Stores a value in the middle of a very long chain of views, since an index grows with each view that it passes."""

from clinfer.ir.graph import Graph
from clinfer.ir.value import Value
from clinfer.ir.views import is_view

_LONGEST_CHAIN = 16


def run(graph: Graph) -> Graph:
    lengths: dict[Value, int] = {}

    def rule(value: Value, _: Value) -> Value:
        if is_view(value) and not value.is_constant:
            lengths[value] = lengths.get(value.inputs[0], 0) + 1
        return value.copy() if lengths.get(value) == _LONGEST_CHAIN else value

    return graph.rewrite(rule)
