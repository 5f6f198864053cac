"""Runs a function of values on arrays. It is traced and compiled once for each signature."""

import math
import operator
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from clinfer import compiler
from clinfer.errors import InputError
from clinfer.ir.dtypes import is_supported
from clinfer.ir.expr import total
from clinfer.ir.graph import Graph
from clinfer.ir.indexing import axes_of
from clinfer.ir.sizes import LEAST_SYMBOL, Scope
from clinfer.ir.value import Value, placeholder
from clinfer.runtime import devices
from clinfer.runtime.plan import Plan
from clinfer.runtime.workspace import Tensor, Workspace, is_device_array

DeviceChoice: TypeAlias = devices.Device | str | int | None

_MOST_SIGNATURES = 128  # for each device, as is the next; the one used longest ago makes room
_MOST_VARIANTS = 16
_MOST_DEVICES = 8  # users' queues count as devices, and may come and go


class _Engine:
    def __init__(self, device: devices.Device) -> None:
        self.workspace, self.lock = Workspace(device), threading.Lock()
        self._plans: dict[Hashable, list[Plan]] = {}

    def run(
        self, function: Callable[..., Sequence[Value]], options: tuple[Hashable, ...],
        tensors: list[Tensor], free: Sequence[Sequence[int]],
    ) -> list[Tensor]:  # fmt: skip
        forms = [
            tuple(None if axis in own and size >= LEAST_SYMBOL else size for axis, size in enumerate(tensor.shape))
            for tensor, own in zip(tensors, free, strict=True)
        ]
        symbols = tuple(
            n for t, form in zip(tensors, forms, strict=True) for n, at in zip(t.shape, form, strict=True) if at is None
        )
        key = function, options, *forms, *(tensor.dtype for tensor in tensors)
        plans = self._plans[key] = self._plans.pop(key, [])
        if len(self._plans) > _MOST_SIGNATURES:
            del self._plans[next(iter(self._plans))]
        plan = min(plans, key=lambda plan: plan.misfit(symbols), default=None)
        if plan is None or plan.misfit(symbols) == math.inf:
            scope, sizes = Scope(), iter(symbols)
            inputs = [
                placeholder(
                    str(n), [scope.symbol(next(sizes)) if size is None else size for size in form], tensor.dtype
                )
                for n, (tensor, form) in enumerate(zip(tensors, forms, strict=True))
            ]
            plan = compiler.make_plan(Graph(tuple(function(*inputs, *options))), inputs, scope, self.workspace)
            plans[:] = [plan, *plans[: _MOST_VARIANTS - 1]]
        return plan.run(symbols, tensors)


_engines: dict[Hashable, _Engine] = {}
_lock = threading.Lock()


def call(
    function: Callable[..., Sequence[Value]],
    arrays: Mapping[str, Any],
    options: tuple[Hashable, ...],
    device: DeviceChoice,
    free: Mapping[str, Callable[[int], Sequence[int]]],
) -> list[Any]:
    """The results of `function(*arrays, *options)`. `free` maps an array's rank to the axes that may vary."""
    on_device = [each for each in arrays.values() if is_device_array(each)]
    engine = engine_for(device, on_device)
    workspace = engine.workspace
    with engine.lock, workspace.in_use():
        tensors = [_as_tensor(name, each, engine) for name, each in arrays.items()]
        axes = [free[name](len(each.shape)) if name in free else () for name, each in zip(arrays, tensors, strict=True)]
        results = engine.run(function, options, tensors, axes)
        return list(map(workspace.as_array if on_device else workspace.download, results))


def engine_for(device: DeviceChoice, arrays: Sequence[Any]) -> _Engine:
    queue = next((each.queue for each in arrays if is_device_array(each)), None) if device is None else None
    key = devices.choose(device) if queue is None else queue
    with _lock:
        if key not in _engines:
            _engines[key] = _Engine(key if queue is None else devices.behind(queue))
            if len(_engines) > _MOST_DEVICES:
                del _engines[next(iter(_engines))]
        return _engines[key]


def _as_tensor(name: str, given: Any, engine: _Engine) -> Tensor:
    try:
        array = given if is_device_array(given) else np.asarray(given)
        if not is_supported(dtype := array.dtype.newbyteorder("=")):
            raise InputError(f"its dtype is {dtype}")
        if isinstance(array, np.ndarray):
            return engine.workspace.upload(array.astype(dtype, copy=False))
        if array.flags.c_contiguous or not array.size:
            return engine.workspace.adopt(array)
        steps = tuple(count // dtype.itemsize for count in (array.offset, *array.strides))
        return engine.run(_strided, (array.shape, steps), [engine.workspace.adopt_buffer(array)], [()])[0]
    except (InputError, ValueError) as failure:
        raise InputError(f"{name} is not a usable array of numbers: {failure}") from failure


def _strided(buffer: Value, shape: tuple[int, ...], steps: tuple[int, ...]) -> list[Value]:
    return [buffer.reindex(shape, [total(map(operator.mul, (1, *axes_of(shape)), steps))])]
