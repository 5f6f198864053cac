"""Checks what a caller gives against a model's inputs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from clinfer.errors import InputError
from clinfer.frontends.onnx.model import Model, Port
from clinfer.frontends.onnx.running.data import Datum
from clinfer.frontends.onnx.tensors import STRING, Map
from clinfer.ir.dtypes import Array, DType, from_numpy
from clinfer.runtime.workspace import Tensor, Workspace, is_device_array


def checked(input_feed: Mapping[str, Any], model: Model, workspace: Workspace) -> dict[str, Datum]:
    ports = model.inputs
    input_feed = {**{name: None for name, port in ports.items() if port.is_optional}, **input_feed}
    unknown = [name for name in input_feed if name not in ports]
    missing = [name for name in ports if name not in input_feed and name not in model.weights]
    if unknown or missing:
        problem = f"the model has no input named {unknown[0]!r}" if unknown else f"the input {missing[0]!r} is missing"
        raise InputError(f"{problem}; its inputs are {', '.join(repr(each.name) for each in model.required_inputs)}")
    return {name: _checked_input(ports[name], given, workspace) for name, given in input_feed.items()}


def _checked_input(port: Port, given: Any, workspace: Workspace) -> Datum:
    if given is None and port.is_optional:
        return None
    if port.key_type is not None:
        return _checked_map(port, port.key_type, given)
    if port.is_sequence and not isinstance(given, list | tuple):
        raise InputError(f"the input {port.info.name!r} is a sequence, and must be a list of arrays")
    return (
        [_checked_tensor(port, each, workspace) for each in given]
        if port.is_sequence
        else _checked_tensor(port, given, workspace)
    )


def _checked_map(port: Port, key_type: DType, given: Any) -> Map:
    try:
        keys = _as_array(list(given.keys()), replace(port, dtype=key_type)).tolist()
        found = Map(zip(keys, _as_array(list(given.values()), port).reshape(len(keys)), strict=True))
    except (AttributeError, OverflowError, TypeError, ValueError) as failure:
        raise InputError(f"the input {port.info.name!r} must be a dict that fits {port.info.type}") from failure
    found.dtype = port.dtype
    return found


def _checked_tensor(port: Port, given: Any, workspace: Workspace) -> Array | Tensor:
    name, wanted = port.info.name, port.info.shape
    wanted_type = "strings" if port.dtype == STRING else port.dtype
    try:
        tensor = workspace.adopt(given) if is_device_array(given) else _as_array(given, port)
    except (InputError, OverflowError, TypeError, ValueError) as failure:
        raise InputError(f"the input {name!r} cannot be read as {wanted_type}: {failure}") from failure
    if tensor.dtype != port.dtype:
        raise InputError(f"the input {name!r} has dtype {tensor.dtype}, but the model expects {wanted_type}")
    sizes = zip(wanted, tensor.shape, strict=False)
    fits = len(wanted) == len(tensor.shape) and all(a == b or not isinstance(a, int) for a, b in sizes)
    if port.has_shape and not fits:
        raise InputError(f"the input {name!r} has shape {list(tensor.shape)}, but the model expects {wanted}")
    return tensor


def _as_array(given: Any, port: Port) -> Array:
    """Python's own numbers and lists take the input's type; an array keeps its own."""
    if port.dtype == STRING:
        return _as_text(np.asarray(given, STRING))
    array = np.asarray(given)
    if hasattr(given, "dtype"):
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    if array.size and (
        array.dtype.kind not in "biuf" or (array.dtype.kind == "f" and from_numpy(port.dtype).kind != "f")
    ):
        raise TypeError(f"it holds {array.dtype}")
    return np.asarray(given, port.dtype)


def _as_text(array: Array) -> Array:
    if not all(isinstance(each, str | bytes) for each in array.flat):
        raise TypeError("it holds something else")
    texts = [each.decode() if isinstance(each, bytes) else str(each) for each in array.flat]
    return np.array(texts, STRING).reshape(array.shape)
