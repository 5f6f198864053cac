"""Memory for intermediate values: a plan's slots, laid out anew for each set of sizes."""

from collections.abc import Sequence

import pyopencl as cl

from clinfer.errors import DeviceError
from clinfer.ir.expr import ceil_div
from clinfer.runtime.target import Limits

_ALIGNMENT = 256


def require_fit(size: int, limits: Limits) -> None:
    if size > limits.largest_buffer:
        raise DeviceError(f"a tensor of {size:,} bytes exceeds the device's largest buffer, {limits.largest_buffer:,}")


def require_room(size: int, subject: str, limits: Limits) -> None:
    if size > limits.memory:
        raise DeviceError(f"{subject} {size:,} bytes, and the device has {limits.memory:,}")


class Arena:
    """A few large buffers that all plans of a session share, since they run one at a time."""

    def __init__(self, context: cl.Context, limits: Limits) -> None:
        self._context, self._limits = context, limits
        self.buffers: list[cl.Buffer] = []
        self.generation = 0  # counts replaced buffers: launches bound before then are stale

    def place(self, sizes: Sequence[int]) -> list[tuple[cl.Buffer, int]]:
        """A buffer and a byte offset for each slot."""
        places, filled = [], [0]
        for size in sizes:
            if filled[-1] + size > self._limits.largest_buffer:
                filled.append(0)
            places.append((len(filled) - 1, filled[-1]))
            filled[-1] += ceil_div(size, _ALIGNMENT) * _ALIGNMENT
        for number, needed in enumerate(filled):
            if number == len(self.buffers) or self.buffers[number].size < needed:
                size = min(needed + needed // 8 + _ALIGNMENT, self._limits.largest_buffer)
                self.buffers[number : number + 1] = [cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size)]
                self.generation += 1
        return [(self.buffers[number], offset) for number, offset in places]
