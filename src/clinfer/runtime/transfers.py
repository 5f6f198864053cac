"""Moving bytes between the host and a device."""

import mmap
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import pyopencl as cl

from clinfer.ir.dtypes import Array
from clinfer.ir.expr import ceil_div
from clinfer.runtime import cores

Arrival: TypeAlias = Callable[[], Array]  # waits for some bytes

_PIECE = 2**21
_MOST_PINNED = 16 * _PIECE
_THREADS = 8
map_buffer: Any = cl.enqueue_map_buffer  # its type hints are wrong


class Transfers:
    """By the driver's own copies, which is all it takes where the device shares the host's memory."""

    def write(self, queue: cl.CommandQueue, buffer: Any, data: Array) -> None:
        """The caller may change `data` as soon as this returns."""
        cl.enqueue_copy(queue, buffer, data)

    def read(self, queue: cl.CommandQueue, buffer: Any, data: Array) -> None:
        cl.enqueue_copy(queue, data, buffer)

    def start_reading(self, queue: cl.CommandQueue, buffer: Any, size: int) -> Arrival:
        """For a few bytes, which need not wait for what is launched after this."""
        data = self._room(queue, size)
        event = cl.enqueue_copy(queue, data, buffer, is_blocking=False)

        @cache
        def arrival() -> Array:
            event.wait()
            return data.copy()

        return arrival

    def _room(self, queue: cl.CommandQueue, size: int) -> Array:
        return np.empty(size, np.uint8)


class PinnedTransfers(Transfers):
    """Through pinned memory, which a discrete GPU reaches several times as fast.

    Threads copy pieces to and from it while the bus moves others, and a write does not wait for the device.
    """

    def __init__(self) -> None:
        self._pinned: Array = np.empty(0, np.uint8)
        self._used = 0
        self._moving: list[Any] = []  # events
        self._arrivals: list[Arrival] = []

    def write(self, queue: cl.CommandQueue, buffer: Any, data: Array) -> None:
        for pieces in self._rounds(queue, data):
            for (start, _, pinned), _ in zip(
                pieces, _each(lambda piece: np.copyto(piece[2], piece[1]), pieces), strict=True
            ):
                self._moving.append(cl.enqueue_copy(queue, buffer, pinned, dst_offset=start, is_blocking=False))
                queue.flush()

    def read(self, queue: cl.CommandQueue, buffer: Any, data: Array) -> None:
        for pieces in self._rounds(queue, data):
            arriving = [
                (cl.enqueue_copy(queue, pinned, buffer, src_offset=start, is_blocking=False), own, pinned)
                for start, own, pinned in pieces
            ]
            if len(pieces) > 2:
                queue.flush()
                list(_each(_touch, [own for _, own, _ in pieces]))
            # One thread waits, since the driver is slow to wake many.
            copies = []
            for event, own, pinned in arriving[:-1]:
                event.wait()
                copies.append(_threads().submit(np.copyto, own, pinned))
            event, own, pinned = arriving[-1]
            event.wait()
            np.copyto(own, pinned)
            for copy in copies:
                copy.result()
            self._settle()

    def start_reading(self, queue: cl.CommandQueue, buffer: Any, size: int) -> Arrival:
        self._arrivals.append(arrival := super().start_reading(queue, buffer, size))
        return arrival

    def _rounds(self, queue: cl.CommandQueue, data: Array) -> Iterator[list[tuple[int, Array, Array]]]:
        """As many pieces as there is room for at a time: where each starts, its bytes, and its pinned memory."""
        for first in range(0, data.size, _MOST_PINNED):
            own = data[first : first + _MOST_PINNED]
            pinned = self._room(queue, own.size)
            yield [(first + at, own[at : at + _PIECE], pinned[at : at + _PIECE]) for at in range(0, own.size, _PIECE)]

    def _room(self, queue: cl.CommandQueue, size: int) -> Array:
        if self._used + size > self._pinned.size or len(self._moving) + len(self._arrivals) > 256:
            self._settle()
        if size > self._pinned.size:
            capacity = min(max(2 * size, _PIECE), _MOST_PINNED)
            buffer = cl.Buffer(queue.context, cl.mem_flags.ALLOC_HOST_PTR, capacity)
            self._pinned, _ = map_buffer(
                queue, buffer, cl.map_flags.READ | cl.map_flags.WRITE, 0, (capacity,), np.uint8
            )
        start, self._used = self._used, self._used + ceil_div(size, 256) * 256
        return self._pinned[start : start + size]

    def _settle(self) -> None:
        if self._moving:
            self._moving[-1].wait()
        for arrival in self._arrivals:  # which takes its bytes out of the pinned memory
            arrival()
        self._moving, self._arrivals, self._used = [], [], 0


def _touch(memory: Array) -> None:
    """The system finds pages for new memory when it is first written, which can be while the device still works."""
    memory[:: mmap.PAGESIZE] = 0


def _each(copy: Callable[[Any], None], pieces: list[Any]) -> Iterator[None]:
    return _threads().map(copy, pieces) if len(pieces) > 2 else map(copy, pieces)


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(cores.count(), _THREADS))
