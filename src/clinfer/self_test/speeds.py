"""How fast a device moves memory, multiplies, and decodes, with the kernels that models get."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing

from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT16
from clinfer.ir.value import Value
from clinfer.ir.views import narrow
from clinfer.nn.activations import silu
from clinfer.nn.linear import project
from clinfer.nn.reductions import rms_norm
from clinfer.runtime.devices import Device
from clinfer.runtime.target import Precision
from clinfer.runtime.workspace import Workspace
from clinfer.self_test.data import Data

_SECONDS = 0.2  # of runs in a row


def speeds(device: Device) -> Iterator[tuple[str, float, str]]:
    """What was timed, a figure, and its unit."""
    count = min(2**26, device.limits.largest_buffer // 4, device.limits.memory // 32)  # more than a cache holds
    yield "bandwidth", 8e-9 * count / _seconds(lambda d: -d.floats(count), device), "GB/s"
    side = 2048 if device.kind == "gpu" else 1024
    precisions: tuple[Precision, ...] = ("fp32", "fp16") if device.kind == "gpu" else ("fp32",)
    for precision in precisions:
        seconds = _seconds(lambda d: build.matmul(d.floats(side, side), d.weights(side, side)), device, precision)
        yield f"product of {side}, {precision}", 2e-9 * side**3 / seconds, "GFLOP/s"
    yield "decoding, a layer of 8B in Q4_K", 1e6 * _seconds(_layer, device), "us"


def _layer(d: Data) -> Value:
    """One token after 512, in one of the 32 layers of such a model."""
    width, hidden, x = 4096, 14336, d.floats(1, 4096)

    def projected(x: Value, columns: int) -> Value:
        return project(x, d.packed("Q4_K", columns, int(x.shape[1]), scale=2**-14))

    queries = narrow(projected(rms_norm(x, 1e-6), width * 3 // 2), 1, 0, width).reshape([1, 32, 1, 128])
    keys, values = (d.floats(1, 8, 512, 128, dtype=FLOAT16) for _ in range(2))
    x += projected(build.attention(queries, keys, values, p.Attention(128**-0.5)).reshape([1, width]), width)
    normed = rms_norm(x, 1e-6)
    return x + projected(silu(projected(normed, hidden)) * projected(normed, hidden), width)


def _seconds(make: Callable[[Data], Value], device: Device, precision: Precision = "fp32") -> float:
    with closing(workspace := Workspace(device, precision)), workspace:
        run, runs = (data := Data()).compiled(make(data), workspace), 1
        while True:
            start = time.perf_counter()
            for _ in range(runs):
                run()
            workspace.queue.finish()
            if (seconds := time.perf_counter() - start) > _SECONDS and runs > 1:
                return seconds / runs
            runs *= 2
