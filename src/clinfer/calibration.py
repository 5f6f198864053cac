"""Measures how fast a device multiplies and copies, which decides where Strassen's method pays."""

import time
from functools import partial
from weakref import WeakKeyDictionary

from clinfer import compiler
from clinfer.ir import build
from clinfer.ir.dtypes import FLOAT32
from clinfer.ir.graph import Graph
from clinfer.ir.sizes import Scope
from clinfer.ir.value import Value, iota, placeholder
from clinfer.passes.strassen import Rates
from clinfer.runtime.devices import Device
from clinfer.runtime.workspace import Tensor, Workspace

_measured: WeakKeyDictionary[Device, Rates] = WeakKeyDictionary()


def rates_of(device: Device) -> Rates:
    """Takes about a second, once in a process."""
    if device not in _measured:
        workspace = Workspace(device)
        side = 2048 if device.limits.compute_units >= 32 else 1024
        count = min(2**25, device.limits.largest_buffer // 4)  # more than a cache holds
        with workspace:
            data, _ = _time(iota(count, FLOAT32), [], [], workspace)
            square, vector = placeholder("x", [side, side], FLOAT32), placeholder("x", [count], FLOAT32)
            _, multiplying = _time(build.matmul(square, square), [square], [data], workspace)
            _, copying = _time(-vector, [vector], [data], workspace)
        workspace.close()
        _measured[device] = Rates(2 * side**3 / multiplying, 2 * 4 * count / copying, device.limits.compute_units)
    return _measured[device]


def _time(output: Value, inputs: list[Value], tensors: list[Tensor], workspace: Workspace) -> tuple[Tensor, float]:
    """A result, and the seconds of the fastest of a few runs."""
    plan, seconds = compiler.executable(partial(compiler.draft, Graph((output,)), inputs, Scope()), workspace), []
    for _ in range(4 if inputs else 1):
        start = time.perf_counter()
        (result,) = plan.run((), tensors)
        workspace.queue.finish()
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)
