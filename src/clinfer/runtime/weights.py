"""Constants on the device. Each is computed and uploaded once, however many plans use it."""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar
from weakref import WeakValueDictionary

import numpy as np
import pyopencl as cl

from clinfer.errors import InputError
from clinfer.ir import reference
from clinfer.ir.dtypes import Array
from clinfer.ir.graph import in_order
from clinfer.ir.storage import stored_as, stored_bytes
from clinfer.ir.value import Value
from clinfer.runtime import cores
from clinfer.runtime.arena import require_fit, require_room
from clinfer.runtime.progress import track
from clinfer.runtime.target import Limits

_MOST_THREADS = 8  # each holds a copy of a tensor
_LEAST_FOR_THREADS = 2**27  # bytes; for less, the memory that threads leave behind outweighs the time saved

T = TypeVar("T")
Loaded = TypeVar("Loaded")


class _Buffer(cl.Buffer):
    """Unlike its base, it can be referred to weakly."""


class Weights:
    """A buffer lasts for as long as a plan holds it, so those of forgotten plans do not pile up."""

    def __init__(self, context: cl.Context, limits: Limits) -> None:
        self._context, self._limits = context, limits
        self.buffers: WeakValueDictionary[Hashable, _Buffer] = WeakValueDictionary()

    def load(self, values: Sequence[Value]) -> list[cl.Buffer]:
        """The caller holds the buffers for as long as it needs them."""
        recipes = list(map(recipe, values))
        held = {key: buffer for key in recipes if (buffer := self.buffers.get(key)) is not None}
        missing = {key: value for key, value in zip(recipes, values, strict=True) if key not in held}
        sizes = [stored_bytes(value) for value in missing.values()]
        require_fit(max(sizes, default=0), self._limits)
        require_room(sum(sizes) + sum(each.size for each in self.buffers.values()), "the weights need", self._limits)
        held.update(zip(missing, loading(self.compute, list(missing.values()), sum(sizes)), strict=True))
        self.buffers.update(held)
        return [held[key] for key in recipes]

    def compute(self, value: Value) -> _Buffer:
        """A constant in a buffer that nothing else shares."""
        try:
            (array,) = reference.evaluate([value])
        except InputError as failure:
            raise InputError(f"{value.origin}: {failure}") from None
        return self.upload(np.ascontiguousarray(array, stored_as(value)) if array.size else np.zeros(1))

    def upload(self, array: Array, *, is_state: bool = False) -> _Buffer:
        require_fit(array.nbytes, self._limits)
        access = cl.mem_flags.READ_WRITE if is_state else cl.mem_flags.READ_ONLY
        return _Buffer(self._context, access | cl.mem_flags.COPY_HOST_PTR, hostbuf=array)

    def release(self) -> None:
        for buffer in self.buffers.values():
            buffer.release()
        self.buffers.clear()


def loading(load: Callable[[T], Loaded], things: Sequence[T], size: int) -> list[Loaded]:
    """Loads things of this many bytes in all, several at a time, with a progress bar."""
    with cores.threads(_MOST_THREADS) as pool:
        loaded = (pool.map if size > _LEAST_FOR_THREADS else map)(load, things)
        return list(track(loaded, "Loading weights", len(things)))


def recipe(value: Value) -> Hashable:
    """Equal for all constants that are made in the same way from the same arrays."""
    numbers: dict[Value, int] = {}
    steps: dict[Hashable, int] = {}
    for step in in_order([value]):
        key = step.op, step.shape, step.dtype, tuple(numbers[each] for each in step.inputs)
        numbers[step] = steps.setdefault(key, len(steps))
    return tuple(steps)
