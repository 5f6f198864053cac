"""The interface of `onnx.backend.base`, through which onnx's conformance tests and other tools run models."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.base import BackendRep, namedtupledict

from clinfer.errors import DeviceError, InputError, ModelError
from clinfer.session import InferenceSession

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_SESSION_OPTIONS = ("precision", "strassen", "quantize_rnn")  # callers pass other keywords too, meant for others


class _Prepared(BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._outputs = namedtupledict("Outputs", [each.name for each in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes the inputs in order or by name, or the only one by itself. Results are indexed either way too."""
        feeds = _by_name([each.name for each in self._session.get_inputs()], inputs)
        return self._outputs(*self._session.run(None, feeds))


def supports_device(device: str) -> bool:
    """The interface knows only "CPU" and "CUDA". "CPU" stands for the default OpenCL device, of whatever kind."""
    return device.partition(":")[0] == "CPU"


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
    """Whether the model loads, which takes every operator and type that it names."""
    try:
        return supports_device(device) and bool(prepare(model, device, **kwargs))
    except ModelError:
        return False


def prepare(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
    if not supports_device(device):
        raise DeviceError(f"the device is {device!r}, but must be 'CPU'; CLINFER_DEVICE chooses the OpenCL device")
    return _Prepared(InferenceSession(model, **{name: kwargs[name] for name in _SESSION_OPTIONS if name in kwargs}))


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
    return prepare(model, device, **kwargs).run(inputs)


def run_node(
    node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: object = None, **kwargs: Any
) -> tuple[Any, ...]:
    """Runs one node at `opset_version`, by default the newest. `inputs` has nothing for those that the node omits."""
    feeds = _by_name(list(filter(None, node.input)), inputs)
    graph = helper.make_graph(
        [node],
        node.op_type,
        [helper.make_value_info(name, _type_of(given)) for name, given in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    standard = kwargs.get("opset_version", onnx.defs.onnx_opset_version())
    opsets = {"": standard} | ({} if node.domain in ("", "ai.onnx") else {node.domain: 1})
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(*each) for each in opsets.items()])
    return run_model(model, feeds, device, **kwargs)


def _by_name(names: list[str], inputs: Any) -> dict[str, Any]:
    if not isinstance(inputs, Mapping):
        listed = inputs if isinstance(inputs, list | tuple) else [inputs]
        if len(listed) != len(names):
            raise InputError(f"{len(listed)} inputs were given, but there are {len(names)}: {names}")
        inputs = dict(zip(names, listed, strict=True))
    return {name: _decoded(given) for name, given in inputs.items()}


def _decoded(given: Any) -> Any:
    match given:
        case onnx.TensorProto():
            return numpy_helper.to_array(given)
        case onnx.SequenceProto():
            return numpy_helper.to_list(given)
        case onnx.OptionalProto():
            return numpy_helper.to_optional(given)
        case list():
            return list(map(_decoded, given))
    return given


def _type_of(given: Any) -> onnx.TypeProto:
    """An empty sequence or optional does not show its element type, so it is taken to hold floats."""
    if given is None:
        return helper.make_optional_type_proto(helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None))
    if isinstance(given, list) and all(isinstance(each, np.ndarray) for each in given):
        element = helper.np_dtype_to_tensor_dtype(given[0].dtype) if given else onnx.TensorProto.FLOAT
        return helper.make_sequence_type_proto(helper.make_tensor_type_proto(element, None))
    array = np.asarray(given)
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
