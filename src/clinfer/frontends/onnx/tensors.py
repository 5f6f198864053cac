"""ONNX's element types, and its tensors as NumPy arrays."""

import math
from typing import Any

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.onnx.external import ExternalData
from clinfer.frontends.onnx.files import schema
from clinfer.ir.dtypes import FLOAT16, NARROW, Array, DType, Narrow, for_numpy
from clinfer.ir.expr import ceil_div

STRING, STRING_CODE = np.dtype(object), 8  # an array of Python strings
_LARGEST_SPARSE = 2**30  # elements, since it is made dense

# TensorProto.DataType: NumPy's type, and the field that holds the elements when raw_data does not.
_TYPES = {
    1: ("float32", "float_data"),
    2: ("uint8", "int32_data"),
    3: ("int8", "int32_data"),
    4: ("uint16", "int32_data"),
    5: ("int16", "int32_data"),
    6: ("int32", "int32_data"),
    7: ("int64", "int64_data"),
    STRING_CODE: (STRING.name, "string_data"),
    9: ("bool", "int32_data"),
    10: ("float16", "int32_data"),
    11: ("float64", "double_data"),
    12: ("uint32", "uint64_data"),
    13: ("uint64", "uint64_data"),
    16: ("bfloat16", "int32_data"),
    17: ("float8_e4m3fn", "int32_data"),
    18: ("float8_e4m3fnuz", "int32_data"),
    19: ("float8_e5m2", "int32_data"),
    20: ("float8_e5m2fnuz", "int32_data"),
    21: ("uint4", "int32_data"),
    22: ("int4", "int32_data"),
    23: ("float4_e2m1fn", "int32_data"),
    24: ("float8_e8m0fnu", "int32_data"),
    25: ("uint2", "int32_data"),
    26: ("int2", "int32_data"),
}


class Map(dict[Any, Any]):
    """A map that the caller gave. It knows its values' type, even when it is empty."""

    dtype: DType


def type_name(code: int) -> str:
    names = schema().TensorProto.DataType
    return str(names.Name(code)).lower() if code in names.values() else f"number {code}"


def element_type(code: int) -> DType:
    """The type of a value."""
    if code not in _TYPES:
        raise ModelError(f"tensors of type {type_name(code)} are not supported")
    return NARROW.get(_TYPES[code][0]) or np.dtype(_TYPES[code][0])


def dtype_of(code: int) -> DType:
    """The type of an array."""
    return for_numpy(element_type(code))


def code_of(dtype: DType) -> int:
    return next(code for code, (name, _) in _TYPES.items() if name == dtype.name)


def to_array(tensor: Any, external: ExternalData) -> Array:
    element, shape = element_type(tensor.data_type), tuple(tensor.dims)
    dtype, count, bits = for_numpy(element), math.prod(shape), getattr(element, "bits", 8)
    # Floats of under 32 bits are stored as their bits, and elements of under 8 share bytes.
    stored = np.dtype(f"u{dtype.itemsize}") if isinstance(element, Narrow) or dtype == FLOAT16 else dtype
    try:
        if min(shape, default=0) < 0:
            raise ValueError(f"it has the shape {list(shape)}")
        if dtype == STRING:
            return np.array([each.decode(errors="replace") for each in tensor.string_data], STRING).reshape(shape)
        if tensor.data_location == tensor.EXTERNAL:
            flat = external.read(tensor, stored, ceil_div(count * min(bits, 8), 8))
        elif tensor.HasField("raw_data"):
            flat = np.frombuffer(tensor.raw_data, stored.newbyteorder("<"))
        else:
            flat = np.asarray(getattr(tensor, _TYPES[tensor.data_type][1]))
        flat = flat.astype(stored, copy=False)
        if bits < 8:
            flat = (flat[:, None] >> np.arange(0, 8, bits, dtype=np.uint8) & np.uint8(2**bits - 1)).ravel()[:count]
        return flat.view(dtype).reshape(shape)
    except ValueError as failure:
        raise ModelError(f"the tensor {tensor.name!r} is damaged: {failure}") from failure


def from_sparse(sparse: Any, external: ExternalData) -> Array:
    values, indices = to_array(sparse.values, external), to_array(sparse.indices, external)
    try:
        if math.prod(sparse.dims) > _LARGEST_SPARSE:
            raise ValueError(f"it has the shape {list(sparse.dims)}, and the limit is {_LARGEST_SPARSE:,} elements")
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        dense.ravel()[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
    except (IndexError, MemoryError, ValueError) as failure:
        raise ModelError(f"the sparse tensor {sparse.values.name!r} is damaged: {failure}") from failure
    return dense
