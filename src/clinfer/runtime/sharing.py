"""A run's large inputs and outputs as host memory that a CPU or an integrated GPU uses in place."""

import math
from typing import Any, Self

import numpy as np
import pyopencl as cl

from clinfer.ir.dtypes import Array, DType
from clinfer.runtime.arena import require_fit
from clinfer.runtime.transfers import map_buffer
from clinfer.runtime.workspace import Tensor, Workspace

_SMALLEST = 2**18  # bytes; below this, a copy costs less than making a buffer
_SMALLEST_COPIED = 2**14  # what is smaller may hold sizes, which the host reads
WIDEST_VECTOR = 128  # bytes, to which kernels need their tensors aligned
_PAGE = 4096


class SharedMemory:
    """It holds every such array until the device has finished with it."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._held: list[Any] = []
        self._outputs: dict[int, Array] = {}
        self._borrowed: dict[tuple[int, int], Any] = {}  # by first and end address

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._held:
            self._workspace.queue.finish()

    def borrow(self, array: Array) -> Tensor | Array:
        """Its own memory if it lies as kernels need it to, and else a copy that the host does not wait for."""
        if array.nbytes < _SMALLEST_COPIED or not array.flags.c_contiguous:
            return array
        if array.nbytes < _SMALLEST or array.ctypes.data % WIDEST_VECTOR:
            tensor, data = self._workspace.allocate(array.shape, array.dtype), array.reshape(-1).view(np.uint8)
            self._held.append(cl.enqueue_copy(self._workspace.queue, tensor.buffer, data, is_blocking=False))
            return tensor
        start, end = span = array.ctypes.data, array.ctypes.data + array.nbytes
        if span not in self._borrowed:
            if any(start < other_end and other < end for other, other_end in self._borrowed):
                return array  # OpenCL leaves buffers over the same memory undefined
            self._borrowed[span] = self._buffer(array.reshape(-1).view(np.uint8), cl.mem_flags.READ_ONLY)
        return Tensor(self._borrowed[span], array.shape, array.dtype)

    def allocate(self, shape: tuple[int, ...], dtype: DType) -> Tensor:
        if (size := math.prod(shape) * dtype.itemsize) < _SMALLEST:
            return self._workspace.allocate(shape, dtype)
        require_fit(size, self._workspace.limits)
        memory = np.empty(size + _PAGE, np.uint8)
        aligned = memory[-memory.ctypes.data % _PAGE :][:size]
        buffer = self._buffer(aligned, cl.mem_flags.READ_WRITE)
        self._outputs[id(buffer)] = aligned
        return Tensor(buffer, shape, dtype)

    def take(self, tensor: Tensor) -> Array:
        """A result, with no copy if it is from `allocate`. It is filled by the end of the block."""
        queue = self._workspace.queue
        if (memory := self._outputs.pop(id(tensor.buffer), None)) is not None:
            mapped, _ = map_buffer(
                queue, tensor.buffer, cl.map_flags.READ, 0, memory.shape, np.uint8, is_blocking=False
            )
            mapped.base.release(queue)  # mapping makes the host's view of it current
        else:
            memory = np.empty(tensor.size * tensor.dtype.itemsize, np.uint8)
            if memory.size:
                self._held.append(cl.enqueue_copy(queue, memory, tensor.buffer, is_blocking=False))
        return memory.view(tensor.dtype).reshape(tensor.shape)

    def _buffer(self, memory: Array, access: int) -> Any:
        require_fit(memory.size, self._workspace.limits)
        self._held.append(cl.Buffer(self._workspace.queue.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=memory))
        return self._held[-1]
