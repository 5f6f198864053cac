"""Outputs that go into the caller's own device arrays. An input that is one of those may be changed in place."""

from collections.abc import Mapping, Sequence
from typing import Any

from clinfer.errors import InputError
from clinfer.frontends.onnx.running.data import Datum, holds_numbers, on_device
from clinfer.runtime import copies
from clinfer.runtime.workspace import Tensor, Workspace, is_device_array


class Binding:
    def __init__(self, arrays: Mapping[str, Any], outputs: Sequence[str], workspace: Workspace) -> None:
        if not isinstance(arrays, Mapping):
            raise InputError("out must be a dict of pyopencl arrays by output name")
        for name, array in arrays.items():
            if name not in outputs:
                raise InputError(f"out names {name!r}, which is not among the outputs that are asked for")
            if not is_device_array(array) or not array.flags.c_contiguous:
                raise InputError(f"out[{name!r}] must be a C-contiguous pyopencl array")
            workspace.wait_for(array)
        self._arrays, self._outputs, self._workspace = arrays, outputs, workspace
        self._buffers = {array.base_data.int_ptr for array in arrays.values() if array.size}

    def states(self, feeds: Mapping[str, Datum]) -> tuple[str, ...]:
        """The inputs that are wholly overwritten anyway, and whose memory no other input shares."""
        fed = [_address(each) for datum in feeds.values() for each in (datum if isinstance(datum, list) else [datum])]
        whole = {(x.base_data.int_ptr, x.nbytes) for x in self._arrays.values() if x.size and not x.offset}
        tensors = {name: x for name, x in feeds.items() if isinstance(x, Tensor) and fed.count(_address(x)) == 1}
        return tuple(sorted(name for name, x in tensors.items() if (_address(x), x.size * x.dtype.itemsize) in whole))

    def deliver(self, results: Sequence[Datum]) -> list[Datum]:
        """Copies the bound results that are not in their arrays already. None of the results is lost by that."""
        named = list(zip(self._outputs, results, strict=True))
        for name, result in named:
            if name in self._arrays:
                _require_fit(name, self._arrays[name], result)
        moved = {name: self._out_of_the_way(x) for name, x in named if not self._is_in_place(name, x)}
        for name, array in self._arrays.items():
            if name in moved:
                copies.into(array.base_data, array.offset, on_device(moved[name], self._workspace), self._workspace)
        return [moved.get(name, result) for name, result in named]

    def _is_in_place(self, name: str, result: Datum) -> bool:
        array = self._arrays.get(name)
        return array is not None and (
            not array.size or (not array.offset and _address(result) == array.base_data.int_ptr)
        )

    def _out_of_the_way(self, result: Datum) -> Datum:
        if isinstance(result, list):
            return list(map(self._out_of_the_way, result))
        if not isinstance(result, Tensor) or _address(result) not in self._buffers:
            return result
        copy = self._workspace.allocate(result.shape, result.dtype)
        copies.into(copy.buffer, 0, result, self._workspace)
        return copy


def _address(datum: Datum) -> int | None:
    return datum.buffer.int_ptr if isinstance(datum, Tensor) and datum.size else None


def _require_fit(name: str, array: Any, result: Any) -> None:
    if not holds_numbers(result):
        raise InputError(f"the output {name!r} is no tensor of numbers, so it cannot be in out")
    if (array.dtype, array.shape) != (result.dtype, result.shape):
        found, wanted = (f"{each.dtype}{list(each.shape)}" for each in (array, result))
        raise InputError(f"out[{name!r}] is {found}, but the output is {wanted}")
