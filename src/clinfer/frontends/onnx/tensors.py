"""ONNX's element types, and its tensors as NumPy arrays."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.onnx.files import schema
from clinfer.ir.dtypes import FLOAT16, Array, DType

# TensorProto.DataType: NumPy's type, and the field that holds the elements when raw_data does not.
_TYPES = {
    1: ("float32", "float_data"),
    2: ("uint8", "int32_data"),
    3: ("int8", "int32_data"),
    4: ("uint16", "int32_data"),
    5: ("int16", "int32_data"),
    6: ("int32", "int32_data"),
    7: ("int64", "int64_data"),
    9: ("bool", "int32_data"),
    10: ("float16", "int32_data"),
    11: ("float64", "double_data"),
    12: ("uint32", "uint64_data"),
    13: ("uint64", "uint64_data"),
}


def type_name(code: int) -> str:
    names = schema().TensorProto.DataType
    return str(names.Name(code)).lower() if code in names.values() else f"number {code}"


def dtype_of(code: int) -> DType:
    if code not in _TYPES:
        raise ModelError(f"tensors of type {type_name(code)} are not supported")
    return np.dtype(_TYPES[code][0])


def to_array(tensor: Any, folder: Path | None) -> Array:
    dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
    try:
        if tensor.data_location == tensor.EXTERNAL:
            flat = _read_external(tensor, folder, dtype, math.prod(shape))
        elif tensor.HasField("raw_data"):
            flat = np.frombuffer(tensor.raw_data, dtype.newbyteorder("<"))
        else:
            elements = np.asarray(getattr(tensor, _TYPES[tensor.data_type][1]))
            flat = elements.astype(np.uint16).view(dtype) if dtype == FLOAT16 else elements
        if min(shape, default=0) < 0:
            raise ValueError(f"it has the shape {list(shape)}")
        return flat.astype(dtype, copy=False).reshape(shape)
    except ValueError as failure:
        raise ModelError(f"the tensor {tensor.name!r} is damaged: {failure}") from failure


def _read_external(tensor: Any, folder: Path | None, dtype: DType, count: int) -> Array:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location, offset = fields.get("location", ""), int(fields.get("offset", 0))
    if folder is None:
        raise ModelError(f"the model keeps weights in {location!r}, so it must be loaded by its path")
    # Judged by the text alone: the Hugging Face cache is made of links that lead out of the folder.
    relative = Path(os.path.normpath(location))
    if relative.anchor or ".." in relative.parts:
        raise ModelError(f"the model names external data outside its own folder: {location!r}")
    try:
        if offset + count * dtype.itemsize > (folder / relative).stat().st_size:
            raise ValueError(f"{location!r} is too short to hold it")
        return np.fromfile(folder / relative, dtype.newbyteorder("<"), count, offset=offset)
    except OSError as failure:
        raise ModelError(
            f"cannot read the model's external data '{folder / relative}': {failure.strerror}"
        ) from failure
