"""A loaded ONNX model. It keeps nothing of the protobuf message, whose memory is then freed."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from clinfer.errors import InputError, ModelError
from clinfer.frontends.onnx import files, operators, tensors
from clinfer.frontends.onnx.registry import Operator
from clinfer.ir.dtypes import Array, DType


@dataclass(frozen=True)
class TensorInfo:
    """A model's input or output, as onnxruntime describes it."""

    name: str
    type: str  # such as "tensor(float)"
    shape: list[int | str | None]  # a fixed size, the name of a free one, or None


@dataclass(frozen=True)
class Port:
    info: TensorInfo
    dtype: DType
    has_shape: bool


@dataclass(frozen=True, eq=False)
class Node:
    kind: str
    label: str
    operator: Operator
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


class Model:
    def __init__(self, source: Any, *, quantize_rnn: bool = False) -> None:
        proto, folder = files.read(source)
        graph = proto.graph
        opsets = {_domain(entry.domain): entry.version for entry in proto.opset_import}
        if not opsets:
            raise ModelError("the model names no opset: the file is truncated or damaged")
        _require_operators(graph, opsets)

        self.weights: dict[str, Array] = {each.name: tensors.to_array(each, folder) for each in graph.initializer}
        self.inputs = {each.name: _port(each) for each in graph.input}  # one that is also a weight is optional
        self.outputs = [_info(each) for each in graph.output]
        self._producers: dict[str, Node] = {}
        for number, each in enumerate(graph.node):
            attributes = {attribute.name: _attribute(attribute, folder) for attribute in each.attribute}
            if each.op_type == "Constant" and not _domain(each.domain):
                self.weights[each.output[0]] = _constant(attributes)
                continue
            operator = operators.find(_domain(each.domain), each.op_type, opsets[_domain(each.domain)])
            assert operator is not None
            if "quantize_rnn" in operator.signature.parameters:
                attributes["quantize_rnn"] = quantize_rnn
            label = f"{each.op_type} {each.name or next(iter(each.output), number)!r}"
            node = Node(each.op_type, label, operator, tuple(each.input), tuple(each.output), attributes)
            self._producers.update((name, node) for name in node.outputs if name)
        for output in self.outputs:
            if not self.has(output.name):
                raise ModelError(f"nothing in the model computes its output {output.name!r}")
        self.nodes_for([output.name for output in self.outputs])

    @property
    def required_inputs(self) -> list[TensorInfo]:
        return [port.info for name, port in self.inputs.items() if name not in self.weights]

    def has(self, name: str) -> bool:
        return name in self._producers or name in self.weights or name in self.inputs

    def nodes_for(self, names: Sequence[str]) -> list[Node]:
        """The nodes that these tensors need, each after those that it needs."""
        for name in names:
            if not isinstance(name, str) or not self.has(name):
                known = ", ".join(repr(output.name) for output in self.outputs)
                raise InputError(f"the model has no tensor named {name!r}; its outputs are {known}")
        done: dict[Node, None] = {}
        entered: set[Node] = set()
        stack = [(self._producers[name], False) for name in reversed(names) if name in self._producers]
        while stack:
            node, is_ready = stack.pop()
            if is_ready:
                done[node] = None
            elif node not in done:
                if node in entered:
                    raise ModelError(f"{node.label} depends on its own result")
                entered.add(node)
                stack.append((node, True))
                for name in filter(None, reversed(node.inputs)):
                    if not self.has(name):
                        raise ModelError(f"{node.label} reads {name!r}, which nothing in the model provides")
                    stack += [(self._producers[name], False)] if name in self._producers else []
        return list(done)


def needed_from_before(nodes: Iterable[Node], outputs: Collection[str]) -> list[str]:
    """The tensors that some nodes, and the outputs after them, need but do not compute."""
    needed: dict[str, None] = {}
    computed = {""}
    for node in nodes:
        needed.update((name, None) for name in node.inputs if name not in computed)
        computed.update(node.outputs)
    return list(needed | {name: None for name in outputs if name not in computed})


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _all_nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.type == attribute.GRAPH:
                yield from _all_nodes(attribute.g)


def _require_operators(graph: Any, opsets: dict[str, int]) -> None:
    missing = []
    for domain, name in sorted(
        {(_domain(node.domain), node.op_type) for node in _all_nodes(graph)} - {("", "Constant")}
    ):
        if operators.find(domain, name, opsets.get(domain, 0)) is None:
            at_opset = f" (at opset {opsets.get(domain)})" if operators.find(domain, name, 2**31) else ""
            missing.append(".".join(filter(None, [domain, name])) + at_opset)
    if missing:
        raise ModelError(f"the model needs operators that clinfer does not have: {ascii(', '.join(missing))[1:-1]}")


def _info(value: Any) -> TensorInfo:
    tensor = value.type.tensor_type
    shape = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    ]
    return TensorInfo(value.name, f"tensor({tensors.type_name(tensor.elem_type)})", shape)


def _port(value: Any) -> Port:
    if not value.type.HasField("tensor_type"):
        raise ModelError(f"the input {value.name!r} is not a tensor, and only tensors are supported")
    tensor = value.type.tensor_type
    return Port(_info(value), tensors.dtype_of(tensor.elem_type), tensor.HasField("shape"))


def _attribute(attribute: Any, folder: Path | None) -> Any:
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
            return tensors.to_array(attribute.t, folder)
        case kind:
            raise ModelError(f"the attribute {attribute.name!r} is of the kind {kind}, which is not supported")


def _constant(attributes: dict[str, Any]) -> Array:
    types = {"value": None, "value_float": "f4", "value_floats": "f4", "value_int": "i8", "value_ints": "i8"}
    for name, contents in attributes.items():
        if name in types:
            return np.asarray(contents, types[name])
    raise ModelError(f"a Constant with the attributes {list(attributes)} is not supported")
