"""Reads graphs and functions into nodes. Inner ones get names of their own, so that all can share one namespace."""

import copy
import hashlib
import itertools
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.onnx import checks, functions, operators, tensors
from clinfer.frontends.onnx.external import ExternalData
from clinfer.frontends.onnx.files import domain_of, opsets_of
from clinfer.frontends.onnx.nodes import ENTROPY, Body, Node, nodes_for
from clinfer.ir.dtypes import Array, DType

Type: TypeAlias = tuple[DType, tuple[int | None, ...]] | None  # of an input, with None for each size that may vary


@dataclass(frozen=True)
class _Context:
    opsets: Mapping[str, int]
    names: ChainMap[str, str] = field(default_factory=ChainMap)  # those that are renamed
    arguments: Mapping[str, Any] = field(default_factory=dict)  # the attributes of the function's caller
    caller: str = ""
    # Stored plans refer to names, so those in a function depend only on its call, and not on what was read before.
    call: int = 0
    numbers: Iterator[int] = field(default_factory=itertools.count)

    def fresh(self, names: Iterable[str]) -> dict[str, str]:
        number = self.call + next(self.numbers)
        return {name: f"{name} (in body {number})" for name in names if name}


class Reader:
    def __init__(
        self, proto: Any, external: ExternalData, replacements: Mapping[str, Array], *, quantize_rnn: bool
    ) -> None:
        self._replacements = replacements
        self.weights: dict[str, Array] = {}
        self._external, self._quantize_rnn = external, quantize_rnn
        self._context = _Context(opsets_of(proto))
        if not self._context.opsets:
            raise ModelError("the model names no opset: the file is truncated or damaged")
        # Copies, since any part of the message would keep all of it in memory.
        self._functions = {(domain_of(f.domain), f.name, f.overload): copy.deepcopy(f) for f in proto.functions}
        self._calls: dict[Node, tuple[Any, _Context]] = {}
        checks.require_operators(proto)
        checks.require_finite_calls(proto)

    def main(self, graph: Any) -> dict[str, Node]:
        """The node that computes each tensor."""
        return self._read_nodes(graph, self._context)

    def expand(self, node: Node, types: Sequence[Type]) -> Body:
        """The body of the function that a node calls, which may depend on its inputs' types."""
        proto, context = self._calls[node]
        domain = domain_of(proto.domain)
        function = self._functions.get((domain, proto.op_type, proto.overload))
        function = function or functions.standard_body(proto, domain, context.opsets[domain], types)
        arguments = {each.name: each for each in [*function.attribute_proto, *proto.attribute]}
        names = dict.fromkeys(function.input, "") | dict(zip(function.input, node.inputs, strict=False))
        call = int.from_bytes(hashlib.sha256(ascii((node.outputs, *types)).encode()).digest()[:7])
        inner = _Context({**context.opsets, **opsets_of(function)}, ChainMap(names), arguments, node.label, call)
        names |= inner.fresh(name for each in function.node for name in each.output)
        results = [names.get(name, name) for name in function.output]
        wanted = {output: result for output, result in zip(node.outputs, results, strict=False) if output}
        nodes = nodes_for(list(wanted.values()), self._read_nodes(function, inner))
        return Body((*nodes, *aliases(node, wanted)))

    def _read_nodes(self, graph: Any, context: _Context) -> dict[str, Node]:
        renamed = context.names if any(context.names.maps) else {}  # a ChainMap is slow

        def named(name: str) -> str:
            return renamed.get(name, name)

        for each in getattr(graph, "initializer", ()):
            self.weights[named(each.name)] = self._initializer(each, named(each.name))
        for each in getattr(graph, "sparse_initializer", ()):
            self.weights[named(each.values.name)] = tensors.from_sparse(each, self._external)
        producers: dict[str, Node] = {}
        for number, each in enumerate(graph.node):
            kind, domain, inputs = each.op_type, domain_of(each.domain), tuple(map(named, each.input))
            label = context.caller or f"{kind} {each.name or next(iter(each.output), number)!r}"
            given = _with_arguments(each.attribute, context.arguments)
            attributes = {name: self._attribute(attribute, context) for name, attribute in given.items()}
            if kind == "Constant" and not domain and each.output:
                self.weights[named(each.output[0])] = _constant(attributes)
                continue
            is_local = (domain, kind, each.overload) in self._functions
            operator = None if is_local else operators.find(domain, kind, context.opsets.get(domain, 0))
            captured = [name for body in attributes.values() if isinstance(body, Body) for name in body.captured]
            if operator and "quantize_rnn" in operator.signature.parameters:
                attributes["quantize_rnn"] = self._quantize_rnn
            if not operator or "entropy" in operator.signature.parameters:
                captured.append(ENTROPY)
            if operator and "stream" in operator.signature.parameters:
                attributes["stream"] = (context.call + next(context.numbers)) % 2**31
            node = Node(kind, label, operator, inputs, tuple(map(named, each.output)), attributes, tuple(captured))
            if operator is None:
                self._calls[node] = _as_call(each, inputs, given), context
            producers.update((name, node) for name in node.outputs if name)
        return producers

    def _initializer(self, tensor: Any, name: str) -> Array:
        if (given := self._replacements.get(name)) is None:
            return tensors.to_array(tensor, self._external)
        if (given.dtype, given.shape) != (tensors.dtype_of(tensor.data_type), tuple(tensor.dims)):
            raise ModelError(f"the initializer {name!r} cannot be replaced by {given.dtype}{list(given.shape)}")
        return given

    def _body(self, graph: Any, context: _Context) -> Body:
        own = [each.name for each in [*graph.input, *graph.initializer]] + [
            n for each in graph.node for n in each.output
        ]
        names = context.names.new_child(context.fresh(own))
        inputs, outputs = (
            tuple(names.get(each.name, each.name) for each in ports) for ports in (graph.input, graph.output)
        )
        nodes = nodes_for(outputs, self._read_nodes(graph, replace(context, names=names)))
        return Body(tuple(nodes), inputs, outputs, tuple(copy.deepcopy(each.type) for each in graph.output))

    def _attribute(self, attribute: Any, context: _Context) -> Any:
        match attribute.AttributeType.Name(attribute.type):
            case "INT":
                return attribute.i
            case "FLOAT":
                return attribute.f
            case "STRING":
                return attribute.s.decode(errors="replace")
            case "INTS":
                return list(attribute.ints)
            case "FLOATS":
                return list(attribute.floats)
            case "STRINGS":
                return [each.decode(errors="replace") for each in attribute.strings]
            case "TENSOR":
                return tensors.to_array(attribute.t, self._external)
            case "SPARSE_TENSOR":
                return tensors.from_sparse(attribute.sparse_tensor, self._external)
            case "GRAPH":
                return self._body(attribute.g, context)
            case "TYPE_PROTO":
                return copy.deepcopy(attribute.tp)
            case kind:
                raise ModelError(f"the attribute {attribute.name!r} is of the kind {kind}, which is not supported")


def aliases(node: Node, sources: Mapping[str, str]) -> list[Node]:
    """Nodes that give a node's outputs the values of other tensors."""
    identity = operators.find("", "Identity", 1)
    return [Node("Identity", node.label, identity, (source,), (name,)) for name, source in sources.items() if name]


def _with_arguments(attributes: Sequence[Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """An attribute in a function may refer to one of its caller's, and is absent if that is."""
    found = {each.name: arguments.get(each.ref_attr_name) if each.ref_attr_name else each for each in attributes}
    return {name: each for name, each in found.items() if each is not None}


def _as_call(proto: Any, inputs: Sequence[str], attributes: Mapping[str, Any]) -> Any:
    call = type(proto)(
        op_type=proto.op_type, domain=proto.domain, overload=proto.overload, input=inputs, output=proto.output
    )
    for name, attribute in attributes.items():
        call.attribute.append(attribute)
        call.attribute[-1].name = name
    return call


def _constant(attributes: dict[str, Any]) -> Array:
    types = {
        "value": None,
        "sparse_value": None,
        "value_float": "f4",
        "value_floats": "f4",
        "value_int": "i8",
        "value_ints": "i8",
        "value_string": "O",
        "value_strings": "O",
    }
    for name, contents in attributes.items():
        if name in types:
            return np.asarray(contents, types[name])
    raise ModelError(f"a Constant with the attributes {list(attributes)} is not supported")
