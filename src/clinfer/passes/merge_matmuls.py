"""Merges products of one input with several constant matrices, such as attention's Q, K and V, into one."""

from collections import defaultdict

from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.expr import total
from clinfer.ir.graph import Graph, attribute
from clinfer.ir.value import Value, full
from clinfer.ir.views import is_view, narrow


def run(graph: Graph) -> Graph:
    siblings: dict[Value, list[Value]] = defaultdict(list)
    for value in graph.values:
        # A product whose result feeds arithmetic would lose that arithmetic as its epilogue.
        if _is_projection(value) and all(user is not None and is_view(user) for user in graph.users[value]):
            siblings[value.inputs[0]].append(value)
    merged: dict[Value, Value] = {}

    def rule(value: Value, original: Value) -> Value:
        family = siblings.get(original.inputs[0], []) if original.inputs else []
        if len(family) < 2 or original not in family:
            return value
        if family[0] not in merged:
            weights = build.concat([each.inputs[1] for each in family], 1)
            merged[family[0]] = build.matmul(value.inputs[0], weights, _joined_biases(family))
            attribute([merged[family[0]]], ", ".join(each.origin or "" for each in family))
        start = total(each.shape[-1] for each in family[: family.index(original)])
        return narrow(merged[family[0]], value.rank - 1, start, value.shape[-1])

    return graph.rewrite(rule)


def _is_projection(value: Value) -> bool:
    return (
        value.op == p.MatMul()
        and not value.is_constant
        and value.inputs[1].rank == 2
        and all(each.is_constant for each in value.inputs[1:])
    )


def _joined_biases(family: list[Value]) -> Value | None:
    if all(len(each.inputs) == 2 for each in family):
        return None
    return build.concat([v.inputs[2] if len(v.inputs) == 3 else full(v.shape[-1:], 0, v.dtype) for v in family], 0)
