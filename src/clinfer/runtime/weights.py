"""Constants on the device. Each is computed and uploaded once, however many plans use it."""

import os
from collections.abc import Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakValueDictionary

import numpy as np
import pyopencl as cl

from clinfer.errors import InputError
from clinfer.ir import reference
from clinfer.ir.graph import in_order
from clinfer.ir.value import Value
from clinfer.runtime.arena import require_fit, require_room
from clinfer.runtime.launch import stored_as, stored_bytes
from clinfer.runtime.progress import track
from clinfer.runtime.target import Limits

_MOST_THREADS = 8  # each holds a copy of a tensor
_LEAST_FOR_THREADS = 2**27  # bytes; for less, the memory that threads leave behind outweighs the time saved


class _Buffer(cl.Buffer):
    """Unlike its base, it can be referred to weakly."""


class Weights:
    """A buffer lasts for as long as a plan holds it, so those of forgotten plans do not pile up."""

    def __init__(self, context: cl.Context, limits: Limits) -> None:
        self._context, self._limits = context, limits
        self.buffers: WeakValueDictionary[Hashable, _Buffer] = WeakValueDictionary()

    def load(self, values: Iterable[Value]) -> dict[Value, cl.Buffer]:
        """Several at a time. The caller holds the buffers for as long as it needs them."""
        recipes = {value: recipe(value) for value in values}
        held = {key: buffer for key in recipes.values() if (buffer := self.buffers.get(key)) is not None}
        missing = {key: value for value, key in recipes.items() if key not in held}
        sizes = [stored_bytes(value) for value in missing.values()]
        require_fit(max(sizes, default=0), self._limits)
        require_room(sum(sizes) + sum(each.size for each in self.buffers.values()), "the weights need", self._limits)
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
        try:
            uploads = (pool.map if sum(sizes) > _LEAST_FOR_THREADS else map)(self._upload, missing.values())
            held.update(zip(missing, track(uploads, "Loading weights", len(missing)), strict=True))
        finally:
            pool.shutdown(cancel_futures=True)
        self.buffers.update(held)
        return {value: held[key] for value, key in recipes.items()}

    def release(self) -> None:
        for buffer in self.buffers.values():
            buffer.release()
        self.buffers.clear()

    def _upload(self, value: Value) -> _Buffer:
        try:
            (array,) = reference.evaluate([value])
        except InputError as failure:
            raise InputError(f"{value.origin}: {failure}") from None
        contents = np.ascontiguousarray(array, stored_as(value)) if array.size else np.zeros(1)
        return _Buffer(self._context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=contents)


def recipe(value: Value) -> Hashable:
    """Equal for all constants that are made in the same way from the same arrays."""
    numbers: dict[Value, int] = {}
    steps: dict[Hashable, int] = {}
    for step in in_order([value]):
        key = step.op, step.shape, step.dtype, tuple(numbers[each] for each in step.inputs)
        numbers[step] = steps.setdefault(key, len(steps))
    return tuple(steps)
