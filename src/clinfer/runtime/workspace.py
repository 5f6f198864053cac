"""What one session holds on its device: programs, weights, the arena, and tensors on their way in and out."""

import math
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from pyopencl.tools import ImmediateAllocator, MemoryPool

from clinfer.errors import DeviceError, InputError
from clinfer.ir.dtypes import Array, DType
from clinfer.ir.recent import Recent
from clinfer.runtime.arena import Arena, require_fit
from clinfer.runtime.devices import Device, target_for, tuning_of
from clinfer.runtime.drivers import require_own_process
from clinfer.runtime.plan import COUNTER_COUNT, COUNTERS
from clinfer.runtime.programs import Builder, Program
from clinfer.runtime.target import Code, Precision
from clinfer.runtime.transfers import Arrival, PinnedTransfers, Transfers
from clinfer.runtime.weights import Weights

_LARGEST_UNPOOLED = 2**20
_MOST_PROGRAMS = 256  # for plans to come; those that exist hold their own


class Tensor(NamedTuple):
    """A row-major tensor that starts at the start of a device buffer."""

    buffer: Any  # None if it is empty
    shape: tuple[int, ...]
    dtype: DType

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Workspace:
    def __init__(self, device: Device, precision: Precision = "fp32", threads: int = 0) -> None:
        self.device, self.target, self.queue = device, target_for(device, precision, threads), device.queue
        context = self._context = self.queue.context
        self.limits = self.target.limits
        self._programs = Recent[Program](_MOST_PROGRAMS)
        self.builds = 0
        self.weights = Weights(context, self.limits)
        self.arena = Arena(context, self.limits)
        self._residents: dict[str, cl.Buffer] = {}
        self._builder = Builder(context)
        self._transfers = Transfers() if device.shares_memory else PinnedTransfers()
        self._pool = MemoryPool(ImmediateAllocator(self.queue), leading_bits_in_bin_id=2)

    @property
    def device_bytes(self) -> int:
        buffers = [*self.weights.buffers.values(), *self.arena.buffers, *self._residents.values()]
        return int(self._pool.managed_bytes + sum(buffer.size for buffer in buffers))

    def retarget(self, precision: Precision | None = None) -> None:
        """Takes in new tuning results too."""
        tuned = tuning_of(self.device).usable()
        self.target = replace(self.target, precision=precision or self.target.precision, tuned=tuned)

    def resident(self, name: str) -> cl.Buffer:
        """A buffer that plans know by its name, and that lasts from run to run."""
        if name == COUNTERS and name not in self._residents:
            self._residents[name] = self.weights.upload(np.zeros(COUNTER_COUNT, np.int32), is_state=True)
        return self._residents[name]

    def keep(self, name: str, buffer: cl.Buffer) -> None:
        self._residents[name] = buffer
        self.arena.generation += 1

    def reserve(self, name: str, size: int) -> None:
        """Gives a resident this many bytes. What it held stays at its start, as far as that fits."""
        require_fit(size, self.limits)
        old, new = self._residents.get(name), cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size)
        if old is not None:
            cl.enqueue_copy(self.queue, new, old, byte_count=min(size, old.size)).wait()  # so that it is freed now
        self.keep(name, new)

    def fill(self, name: str, array: Array) -> None:
        """Writes the start of a resident, which grows as needed."""
        if name not in self._residents or self._residents[name].size < array.nbytes:
            self.reserve(name, 2 * array.nbytes)
        self._transfers.write(self.queue, self._residents[name], array.ravel().view(np.uint8))

    def overwrite(self, name: str, tensor: Tensor) -> None:
        """Copies a tensor to the start of a resident."""
        cl.enqueue_copy(
            self.queue, self._residents[name], tensor.buffer, byte_count=tensor.size * tensor.dtype.itemsize
        )

    def loading(self, *batches: Iterable[Code]) -> AbstractContextManager[None]:
        """See `Builder.loading`."""
        return self._builder.loading(*([code for code in each if code not in self._programs.kept] for each in batches))

    def build(self, codes: Iterable[Code]) -> dict[Code, Program]:
        programs = {code: self._programs.kept.get(code) for code in codes}
        built = self._builder.build_all(code for code, program in programs.items() if program is None)
        self.builds += len(built)
        programs |= built
        return {code: self._programs.get(code, partial(programs.get, code)) for code in programs}

    def allocate(self, shape: tuple[int, ...], dtype: DType) -> Tensor:
        size = math.prod(shape) * dtype.itemsize
        require_fit(size, self.limits)
        return Tensor(self._pool.allocate(size) if size else None, shape, dtype)

    def upload(self, array: Array) -> Tensor:
        data = np.ascontiguousarray(array).ravel().view(np.uint8)
        if self.device.shares_memory and 0 < data.size <= _LARGEST_UNPOOLED:  # which needs no turn in the queue
            return Tensor(cl.Buffer(self._context, cl.mem_flags.COPY_HOST_PTR, hostbuf=data), array.shape, array.dtype)
        tensor = self.allocate(array.shape, array.dtype)
        if array.size:
            self._transfers.write(self.queue, tensor.buffer, data)
        return tensor

    def download(self, tensor: Tensor) -> Array:
        array = np.empty(tensor.shape, tensor.dtype)
        if array.size:
            self._transfers.read(self.queue, tensor.buffer, array.reshape(-1).view(np.uint8))
        return array

    def start_download(self, tensor: Tensor) -> Arrival:
        """See `Transfers.start_reading`."""
        return self._transfers.start_reading(self.queue, tensor.buffer, tensor.size * tensor.dtype.itemsize)

    def adopt(self, array: Any) -> Tensor:
        """A user's pyopencl array as a tensor."""
        self.wait_for(array)
        if array.size and not array.flags.c_contiguous:
            raise InputError("a pyopencl array must be C-contiguous")
        if array.size and not array.offset:
            return Tensor(array.base_data, array.shape, array.dtype)
        tensor = self.allocate(array.shape, array.dtype)  # kernels count on aligned tensors
        if array.size:
            cl.enqueue_copy(
                self.queue, tensor.buffer, array.base_data, byte_count=array.nbytes, src_offset=array.offset
            )
        return tensor

    def adopt_buffer(self, array: Any) -> Tensor:
        """All of the buffer that a user's pyopencl array is a view of, as a vector."""
        self.wait_for(array)
        return Tensor(array.base_data, (array.base_data.size // array.dtype.itemsize,), array.dtype)

    def wait_for(self, array: Any) -> None:
        """Until any other queue is done with a user's pyopencl array."""
        if array.queue is self.queue:
            return
        if array.context != self.queue.context:
            raise InputError("the array belongs to another OpenCL context: create it on the device's `queue`")
        if array.queue is not None and array.queue != self.queue:
            array.queue.finish()

    def as_array(self, tensor: Tensor) -> Any:
        # The constructor's checks would take longer than a launch; this is the way in that pyopencl itself uses.
        strides = _row_major_strides(tensor.shape, tensor.dtype.itemsize)
        return _array_type()(
            None, tensor.shape, tensor.dtype, data=tensor.buffer, strides=strides,
            _fast=True, _size=tensor.size, _context=self._context, _queue=self.queue,
        )  # fmt: skip

    def __enter__(self) -> None:
        """While in use, it refuses a forked process, and turns the driver's errors into ours."""
        require_own_process()

    def __exit__(self, kind: object, failure: BaseException | None, traceback: object) -> None:
        if isinstance(failure, cl.Error):
            raise DeviceError(f"{self.device.name} failed: {failure}") from failure

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Runs on a queue whose events carry times. It is slower, so it is not the usual one."""
        self.queue.finish()
        self.queue = cl.CommandQueue(self.queue.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        try:
            yield
        finally:
            self.queue.finish()
            self.queue = self.device.queue

    def close(self) -> None:
        self._programs.kept.clear()
        self.weights.release()
        self.arena.buffers.clear()
        self._residents.clear()
        self._transfers = Transfers()
        self._pool.stop_holding()


@cache
def _array_type() -> Any:
    from pyopencl import array  # slow to import, and only arrays that stay on the device need it

    return array.Array


@lru_cache(256)
def _row_major_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(max(size, 1) for size in shape[axis + 1 :]) for axis in range(len(shape)))


def is_device_array(candidate: object) -> bool:
    return hasattr(candidate, "base_data") and hasattr(candidate, "context")
