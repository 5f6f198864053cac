"""onnxruntime's OrtValue. Its data stays on the device for as long as the program has no way to see it on the host."""

import ctypes
import math
import weakref
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from clinfer.compat.exceptions import Misuse
from clinfer.frontends.onnx import tensors
from clinfer.ir.dtypes import Array, DType
from clinfer.runtime.workspace import is_device_array
from clinfer.session import InferenceSession


class OrtValue:
    """As in onnxruntime, one on the "cpu" shares its memory with the array that it came from, or that it gave."""

    def __init__(self, data: Any, session: InferenceSession | None = None, device: str = "cpu") -> None:
        self._data, self._session, self._device = data, session, device  # a device's array comes with its session
        self._is_pinned = False  # to the host, since the program holds its array or its address

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        if not isinstance(numpy_obj, np.ndarray) or numpy_obj.dtype.kind in "OSU":
            raise Misuse("an OrtValue is made from a NumPy array of numbers")
        return cls(np.array(numpy_obj, order="C", copy=device_type != "cpu" or None), device=device_type)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> Self:
        return cls(np.asarray(data, order="C").view(dtype_of(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        return cls(np.zeros(shape, dtype_of(element_type)), device=device_type)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> Array:
        if not self.is_tensor():
            raise Misuse("the OrtValue is not a tensor")
        array: Array = self._on_host()
        if self._device != "cpu":
            return array.copy()
        self._data = array
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return np.empty(0).__dlpack_device__()

    def data_ptr(self) -> int:
        self._data, self._is_pinned = self._on_host(), True
        return int(self._data.ctypes.data)

    def update_inplace(self, data: "Array | OrtValue") -> None:
        array = data._on_host() if isinstance(data, OrtValue) else np.asarray(data)
        if (array.dtype, array.size) != (self._data.dtype, self._data.size):
            raise Misuse(f"{array.dtype}{list(array.shape)} does not fit {self._data.dtype}{self.shape()}")
        if is_device_array(self._data):
            self._data = np.empty(self._data.shape, self._data.dtype)
        self._data[...] = array.reshape(self._data.shape)

    def device_name(self) -> str:
        return self._device

    def shape(self) -> list[int]:
        return list(self._data.shape)

    def element_type(self) -> int:
        return tensors.code_of(self._data.dtype)

    def data_type(self) -> str:
        if self.is_tensor_sequence():
            return f"seq({OrtValue(self._data[0]).data_type()})" if self._data else "seq(tensor(float))"
        return f"tensor({tensors.type_name(self.element_type())})"

    def tensor_size_in_bytes(self) -> int:
        return int(self._data.nbytes)

    def has_value(self) -> bool:
        return self._data is not None

    def is_tensor(self) -> bool:
        return hasattr(self._data, "dtype")

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._data, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def _on_host(self) -> Any:
        if isinstance(self._data, list):
            return [OrtValue(each, self._session)._on_host() for each in self._data]
        return self._session._download(self._data) if self._session and is_device_array(self._data) else self._data

    def _for(self, session: InferenceSession) -> Any:
        """What to give a run. An array that nothing else refers to moves to the device."""
        if self._session and self._session.device is not session.device:
            self._data, self._session = self._on_host(), None
        owns = isinstance(self._data, np.ndarray) and self._data.flags.owndata and self._data.dtype.kind != "O"
        if owns and not self._is_pinned:
            reference, self._data = weakref.ref(self._data), session._upload(self._data)
            self._session = session
            if (array := reference()) is not None:
                self._data, self._is_pinned = array, True
        return self._data


def dtype_of(element_type: Any) -> DType:
    """From NumPy's name for a type, or ONNX's number."""
    return tensors.dtype_of(element_type) if isinstance(element_type, int) else np.dtype(element_type)


def at_address(address: int, element_type: Any, shape: Sequence[int]) -> OrtValue:
    """The program's own memory, such as a PyTorch tensor's."""
    dtype = dtype_of(element_type)
    if not address or dtype.hasobject:
        raise Misuse("a buffer must have an address, and hold numbers")
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return OrtValue(np.ndarray(tuple(shape), dtype, memoryview(memory)))
