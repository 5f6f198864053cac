"""Memory for intermediate values: slots shared by lifetime, laid out anew for each set of sizes."""

from collections.abc import Collection, Sequence

import pyopencl as cl

from clinfer.errors import DeviceError
from clinfer.ir import primitives as p
from clinfer.ir.expr import ceil_div
from clinfer.ir.value import Value
from clinfer.runtime.launch import Launch, stored_bytes
from clinfer.runtime.target import Limits

_ALIGNMENT = 256


def assign_slots(launches: Sequence[Launch], outputs: Collection[Value]) -> dict[Value, int]:
    """Gives each intermediate value a slot that no value alive at the same time has."""
    last_use = {value: step for step, launch in enumerate(launches) for value in launch.writes + launch.reads}
    slots: dict[Value, int] = {}
    capacities: list[int] = []
    free: list[int] = []
    for step, launch in enumerate(launches):
        for value in launch.writes:
            if value in outputs or value in slots or isinstance(value.op, p.Input):
                continue
            needed = stored_bytes(value)
            if not free:
                free.append(len(capacities))
                capacities.append(0)
            # Of those that fit, the one freed last is the likeliest to be in the cache still.
            fitting = [slot for slot in reversed(free) if capacities[slot] >= needed]
            slot = fitting[0] if fitting else max(free, key=capacities.__getitem__)
            free.remove(slot)
            slots[value], capacities[slot] = slot, max(capacities[slot], needed)
        free += [slots[v] for v in dict.fromkeys(launch.reads + launch.writes) if v in slots and last_use[v] == step]
    return slots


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
