"""Runs a function of values on arrays. It is traced and compiled once for each signature."""

import operator
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from clinfer import compiler
from clinfer.errors import InputError
from clinfer.ir.dtypes import DType, is_supported
from clinfer.ir.expr import total
from clinfer.ir.graph import Graph
from clinfer.ir.indexing import axes_of
from clinfer.ir.recent import Recent
from clinfer.ir.sizes import LEAST_SYMBOL, Scope
from clinfer.ir.value import Value, placeholder
from clinfer.runtime import devices
from clinfer.runtime.target import Target
from clinfer.runtime.workspace import Tensor, Workspace, is_device_array

DeviceChoice: TypeAlias = devices.Device | str | int | None
Function: TypeAlias = Callable[..., Sequence[Value]]
Free: TypeAlias = Callable[[int], Sequence[int]] | None  # from an array's rank to the axes whose sizes may vary
Form: TypeAlias = tuple[tuple[int | None, ...], DType]

_MOST_SIGNATURES = 128  # for each device
_MOST_DEVICES = 8  # users' queues count as devices, and may come and go


class _Engine:
    def __init__(self, device: devices.Device) -> None:
        self.workspace, self.lock = Workspace(device), threading.Lock()
        self._plans = compiler.Plans[None](self.workspace, "ops", most_keys=_MOST_SIGNATURES)

    def run(
        self, function: Function, options: tuple[Hashable, ...], tensors: list[Tensor], free: Iterable[Free]
    ) -> list[Tensor]:
        forms, symbols = _forms(tuple([(tensor.shape, tensor.dtype) for tensor in tensors]), tuple(free))

        def trace(target: Target) -> tuple[compiler.Draft, None]:
            scope, sizes = Scope(), iter(symbols)
            inputs = [
                placeholder(f"x{place}", [scope.symbol(next(sizes)) if n is None else n for n in shape], dtype)
                for place, (shape, dtype) in enumerate(forms)
            ]
            return compiler.draft(Graph(tuple(function(*inputs, *options))), inputs, scope, target), None

        key = function.__module__, function.__name__, options, forms
        return self._plans.find(key, lambda _: symbols, trace)[0].run(symbols, tensors)


@lru_cache(_MOST_SIGNATURES)
def _forms(tensors: tuple[Form, ...], free: tuple[Free, ...]) -> tuple[tuple[Form, ...], tuple[int, ...]]:
    """The shapes with None for each size that may vary, and those sizes."""
    forms, symbols = list[Form](), list[int]()
    for (shape, dtype), axes_of_rank in zip(tensors, free, strict=True):
        axes = axes_of_rank(len(shape)) if axes_of_rank else ()
        varying = {axis: n for axis, n in enumerate(shape) if axis in axes and n and n >= LEAST_SYMBOL}
        forms.append((tuple(None if axis in varying else n for axis, n in enumerate(shape)), dtype))
        symbols += varying.values()
    return tuple(forms), tuple(symbols)


_engines = Recent[_Engine](_MOST_DEVICES)
_lock = threading.Lock()


def call(
    function: Function,
    arrays: Mapping[str, Any],
    options: tuple[Hashable, ...],
    device: DeviceChoice,
    free: Mapping[str, Free],
) -> list[Any]:
    """The results of `function(*arrays, *options)`."""
    on_device = [each for each in arrays.values() if is_device_array(each)]
    engine = engine_for(device, on_device)
    workspace = engine.workspace
    with workspace, engine.lock:
        tensors = [_as_tensor(name, each, engine) for name, each in arrays.items()]
        results = engine.run(function, options, tensors, map(free.get, arrays))
        return list(map(workspace.as_array if on_device else workspace.download, results))


def engine_for(device: DeviceChoice, on_device: Sequence[Any]) -> _Engine:
    queue = on_device[0].queue if on_device and device is None else None
    key = devices.choose(device) if queue is None else queue
    with _lock:
        return _engines.get(key, lambda: _Engine(key if queue is None else devices.behind(queue)))


def _as_tensor(name: str, given: Any, engine: _Engine) -> Tensor:
    try:
        array = given if is_device_array(given) else np.asarray(given)
        if not is_supported(array.dtype):
            raise InputError(f"its dtype is {array.dtype}")
        if isinstance(array, np.ndarray):
            return engine.workspace.upload(array.astype(array.dtype.newbyteorder("="), copy=False))
        if array.flags.c_contiguous or not array.size:
            return engine.workspace.adopt(array)
        steps = tuple(count // array.dtype.itemsize for count in (array.offset, *array.strides))
        return engine.run(_strided, (array.shape, steps), [engine.workspace.adopt_buffer(array)], [None])[0]
    except (InputError, ValueError) as failure:
        raise InputError(f"{name} is not a usable array of numbers: {failure}") from failure


def _strided(buffer: Value, shape: tuple[int, ...], steps: tuple[int, ...]) -> list[Value]:
    return [buffer.reindex(shape, [total(map(operator.mul, (1, *axes_of(shape)), steps))])]
