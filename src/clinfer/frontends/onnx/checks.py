"""What a model is refused for as a whole, before any of it is read."""

import graphlib
from collections.abc import Iterator
from typing import Any

from clinfer.errors import ModelError
from clinfer.frontends.onnx import functions, operators
from clinfer.frontends.onnx.files import domain_of, opsets_of

_MOST_NODES = 2**20  # with each call of a function replaced by its body
_DEEPEST_CALL = 64

_Name = tuple[str, str, str]  # domain, name and overload


def require_operators(proto: Any) -> None:
    provided = {("", "Constant", ""), *_functions(proto)}
    used = {
        (domain_of(node.domain), node.op_type, opsets.get(domain_of(node.domain), 0))
        for graph, opsets in [
            (proto.graph, opsets_of(proto)),
            *((f, opsets_of(proto) | opsets_of(f)) for f in proto.functions),
        ]
        for node in _all_nodes(graph)
        if _callee(node) not in provided
    }
    if any(domain == "com.microsoft.nchwc" for domain, _, _ in used):
        raise ModelError("onnxruntime saved this file for one CPU, with its nchwc operators: use the original model")
    missing = []
    for domain, name, opset in sorted(used):
        if not operators.find(domain, name, opset) and not functions.has_standard_body(domain, name, opset):
            at_opset = f" (at opset {opset})" if operators.find(domain, name, 2**31) else ""
            missing.append(".".join(filter(None, [domain, name])) + at_opset)
    if missing:
        raise ModelError(f"the model needs operators that clinfer does not have: {ascii(', '.join(missing))[1:-1]}")


def require_finite_calls(proto: Any) -> None:
    """A few functions that each call the next twice would otherwise stand for more nodes than any machine holds."""
    calls = {name: list(map(_callee, _all_nodes(function))) for name, function in _functions(proto).items()}
    counts, depths = dict[_Name, int](), dict[_Name, int]()
    try:
        for name in graphlib.TopologicalSorter(calls).static_order():
            counts[name] = min(1 + sum(counts[each] for each in calls.get(name, ())), _MOST_NODES + 1)
            depths[name] = max((1 + depths[each] for each in calls.get(name, ())), default=0)
    except graphlib.CycleError as cycle:
        raise ModelError(f"the function {cycle.args[1][0][1]!r} calls itself, directly or through others") from None
    if max(depths.values(), default=0) > _DEEPEST_CALL:
        raise ModelError(f"functions call each other more than {_DEEPEST_CALL} deep")
    if sum(counts.get(_callee(node), 1) for node in _all_nodes(proto.graph)) > _MOST_NODES:
        raise ModelError(f"the model has more than {_MOST_NODES:,} nodes, counting a function's at each call")


def _functions(proto: Any) -> dict[_Name, Any]:
    return {(domain_of(each.domain), each.name, each.overload): each for each in proto.functions}


def _callee(node: Any) -> _Name:
    return domain_of(node.domain), node.op_type, node.overload


def _all_nodes(graph: Any) -> Iterator[Any]:
    yield from graph.node
    for attribute in (*getattr(graph, "attribute_proto", ()), *(x for node in graph.node for x in node.attribute)):
        if attribute.type == attribute.GRAPH:
            yield from _all_nodes(attribute.g)
