"""Shared subexpressions: one value for each primitive on the same inputs."""

from collections.abc import Hashable

from clinfer.ir.graph import Graph
from clinfer.ir.value import Value


def run(graph: Graph) -> Graph:
    seen: dict[Hashable, Value] = {}
    return graph.rewrite(lambda value, _: seen.setdefault((value.op, value.inputs, value.shape, value.dtype), value))
