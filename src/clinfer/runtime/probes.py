"""Finding out by small kernels what a device can do. All but the first trial are remembered in the cache."""

import math
import time
from collections.abc import Callable

import numpy as np
import pyopencl as cl

from clinfer.errors import DeviceError
from clinfer.ir.dtypes import Array
from clinfer.runtime import disk
from clinfer.runtime.programs import Builder, identity_of
from clinfer.runtime.target import Code

_TRIAL = "kernel void trial(global float *x) { x[get_global_id(0)] = sqrt(x[get_global_id(0)]) + 1.0f; }"
_BUSY = """kernel void busy(global float *x, int turns) {
    float8 y = x[0] + (float8)(0, 1, 2, 3, 4, 5, 6, 7) * get_global_id(0);
    for (int i = 0; i < turns; i++) y = y * y + x[1], y = y * y + x[1], y = y * y + x[1], y = y * y + x[1];
    if (all(y == 1)) x[2] = 1;
}"""
_OPERATIONS_A_TURN, _ITEMS_A_CORE, _LEAST_SECONDS, _MOST_SECONDS = 64, 2048, 2e-3, 0.1


def computes(queue: cl.CommandQueue) -> bool:
    # Even this small a program would leave a CPU's compiler in memory.
    data = _run(queue, _built(queue, Code(_TRIAL), "trial", least_helpers=1), np.array([0, 1, 4, 9], np.float32))
    return bool(np.allclose(data, [1, 2, 3, 4]))


def passes(queue: cl.CommandQueue, code: Code) -> bool:
    def find() -> bool:
        return bool(_run(queue, _built(queue, code, "probe"), np.zeros(1, np.int32))[0] == 1)

    try:
        return bool(_remembered(queue, code, find))
    except (cl.Error, DeviceError):
        return False


def peak_rate(queue: cl.CommandQueue, cores: int) -> int:
    """Operations a second."""

    def find() -> int:
        kernel, items = _built(queue, Code(_BUSY), "busy"), cores * _ITEMS_A_CORE
        buffer = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.zeros(3, np.float32))

        def seconds(turns: int) -> float:
            kernel.set_args(buffer, np.int32(turns))
            start = time.perf_counter()
            cl.enqueue_nd_range_kernel(queue, kernel, (items,), None).wait()
            return time.perf_counter() - start

        return int(_OPERATIONS_A_TURN * items * turns_a_second(seconds))

    return _remembered(queue, ("rate of", _BUSY), find)


def turns_a_second(seconds: Callable[[int], float]) -> float:
    """The launch grows until it takes a few milliseconds of its own, and not just of waiting for other programs."""
    before = math.inf
    for turns in (1 << 2 * power for power in range(1, 9)):
        least = min(seconds(turns) for _ in range(3))
        if least > min(max(_LEAST_SECONDS, 2 * before), _MOST_SECONDS):
            break
        before = least
    return turns / least


def holds(queue: cl.CommandQueue, size: int) -> bool:
    """Whether the driver gives this many bytes, and a kernel can use them all at once."""
    piece = min(queue.device.max_mem_alloc_size, 2**28) // 4 * 4
    names = [f"x{number}" for number in range(-(-size // piece))]
    marks = "".join(f"{name}[{piece // 4 - 1}] = 1; " for name in names)
    source = f"kernel void mark({', '.join(f'global int *{name}' for name in names)}) {{ {marks}}}"

    def find() -> bool:
        kernel, last = _built(queue, Code(source), "mark"), np.zeros(1, np.int32)
        buffers = [cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, piece) for _ in names]
        kernel.set_args(*buffers)
        cl.enqueue_nd_range_kernel(queue, kernel, (1,), None)
        cl.enqueue_copy(queue, last, buffers[-1], src_offset=piece - 4)
        return bool(last[0] == 1)

    try:
        return bool(_remembered(queue, source, find))
    except (cl.Error, DeviceError):
        return False


def _remembered(queue: cl.CommandQueue, question: object, find: Callable[[], int]) -> int:
    key = f"probe {identity_of(queue.device)} {question}".encode()
    if (answer := disk.load(key)) is None:
        disk.save(key, answer := b"%d" % find())
    return int(answer)


def _built(queue: cl.CommandQueue, code: Code, name: str, least_helpers: int = 0) -> cl.Kernel:
    return cl.Kernel(Builder(queue.context).build_all([code], least_helpers)[code], name)


def _run(queue: cl.CommandQueue, kernel: cl.Kernel, data: Array) -> Array:
    """What a kernel makes of its only argument, with a work-group for each element."""
    buffer = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=data)
    kernel.set_arg(0, buffer)
    items = kernel.get_work_group_info(cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE, queue.device)[0] or 1
    cl.enqueue_nd_range_kernel(queue, kernel, (data.size * items,), (items,))
    cl.enqueue_copy(queue, data, buffer)
    return data
