"""A loaded ONNX model. It keeps nothing of the protobuf message, whose memory is then freed."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from clinfer.errors import InputError, ModelError
from clinfer.frontends.onnx import files, tensors
from clinfer.frontends.onnx.external import ExternalData
from clinfer.frontends.onnx.graphs import Reader
from clinfer.frontends.onnx.metadata import ModelMetadata
from clinfer.frontends.onnx.nodes import ENTROPY, Node, nodes_for
from clinfer.ir.dtypes import DType

_CONTAINERS = {"sequence_type": "seq", "optional_type": "optional"}


@dataclass(frozen=True)
class TensorInfo:
    """A model's input or output, as onnxruntime describes it."""

    name: str
    type: str  # such as "tensor(float)" or "seq(tensor(int64))"
    shape: list[int | str | None]  # a fixed size, the name of a free one, or None


@dataclass(frozen=True)
class Port:
    info: TensorInfo
    dtype: DType
    has_shape: bool
    is_sequence: bool
    is_optional: bool
    key_type: DType | None = None  # if it is a map


class Model:
    def __init__(self, source: Any, *, quantize_rnn: bool = False) -> None:
        proto, self.path, digest, remote, replacements = files.read(source)
        self.external, self.metadata = ExternalData(self.path, remote), ModelMetadata.of(proto)
        self.reader = Reader(proto, self.external, replacements, quantize_rnn=quantize_rnn)
        self.weights, self._producers = self.reader.weights, self.reader.main(proto.graph)
        self.first_weights = dict(self.weights)  # without those of functions, which are read when first called
        self.inputs = {each.name: _port(each) for each in proto.graph.input}  # one that is also a weight is optional
        self.outputs = [_info(each) for each in proto.graph.output]
        for output in self.outputs:
            if not self.has(output.name):
                raise ModelError(f"nothing in the model computes its output {output.name!r}")
        self.nodes_for([output.name for output in self.outputs])
        self.digest = digest.result() if digest else None  # now, since its thread would not survive a fork
        if self.digest and replacements:
            contents = [(name, hashlib.sha256(x.tobytes()).digest()) for name, x in sorted(replacements.items())]
            self.digest += ascii(contents).encode()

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
        nodes = nodes_for(names, self._producers)
        for node in nodes:
            if absent := [name for name in node.reads if name != ENTROPY and not self.has(name)]:
                raise ModelError(f"{node.label} reads {absent[0]!r}, which nothing in the model provides")
        return nodes


def _unwrapped(declared: Any) -> tuple[list[str], Any]:
    """The containers around a type, outermost first, and the type inside them."""
    containers = []
    while (kind := declared.WhichOneof("value")) in _CONTAINERS:
        containers.append(_CONTAINERS[kind])
        declared = getattr(declared, kind).elem_type
    return containers, declared


def _info(value: Any) -> TensorInfo:
    containers, element = _unwrapped(value.type)
    shape = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in (() if "seq" in containers else element.tensor_type.shape.dim)
    ]
    return TensorInfo(value.name, _type_name(value.type), shape)


def _type_name(declared: Any) -> str:
    if (kind := declared.WhichOneof("value")) in _CONTAINERS:
        return f"{_CONTAINERS[kind]}({_type_name(getattr(declared, kind).elem_type)})"
    if kind == "map_type":
        return f"map({tensors.type_name(declared.map_type.key_type)},{_type_name(declared.map_type.value_type)})"
    return f"tensor({tensors.type_name(declared.tensor_type.elem_type)})"


def _port(value: Any) -> Port:
    containers, element = _unwrapped(value.type)
    if element.HasField("map_type") and not containers:
        codes = element.map_type.value_type.tensor_type.elem_type, element.map_type.key_type
        return Port(_info(value), tensors.dtype_of(codes[0]), False, False, False, tensors.dtype_of(codes[1]))
    if not element.HasField("tensor_type") or containers.count("seq") > 1:
        raise ModelError(
            f"the input {value.name!r} is not a tensor, a sequence of them or a map, which is not supported"
        )
    tensor, is_sequence = element.tensor_type, "seq" in containers
    has_shape = tensor.HasField("shape") and not is_sequence
    return Port(_info(value), tensors.dtype_of(tensor.elem_type), has_shape, is_sequence, "optional" in containers)
