"""Constants on the device. Each is computed and uploaded once, however many plans use it."""

import os
from collections.abc import Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl

from clinfer.ir import reference
from clinfer.ir.graph import in_order
from clinfer.ir.value import Value
from clinfer.runtime.arena import require_fit
from clinfer.runtime.launch import stored_as
from clinfer.runtime.progress import track
from clinfer.runtime.target import Limits

_MOST_THREADS = 8  # each holds a copy of a tensor


class Weights:
    def __init__(self, context: cl.Context, limits: Limits) -> None:
        self._context, self._limits = context, limits
        self._recipes: dict[Hashable, int] = {}
        self.buffers: dict[int, cl.Buffer] = {}

    def buffer(self, value: Value) -> cl.Buffer:
        recipe = self.recipe(value)
        if recipe not in self.buffers:
            self.buffers[recipe] = self._upload(value)
        return self.buffers[recipe]

    def load(self, values: Iterable[Value]) -> None:
        """Ahead of their use, and several at a time."""
        missing = {recipe: value for value in values if (recipe := self.recipe(value)) not in self.buffers}
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
        try:
            buffers = track(pool.map(self._upload, missing.values()), "Loading weights", len(missing))
            self.buffers.update(zip(missing, buffers, strict=True))
        finally:
            pool.shutdown(cancel_futures=True)

    def _upload(self, value: Value) -> cl.Buffer:
        require_fit(int(value.size) * stored_as(value).itemsize, self._limits)
        (array,) = reference.evaluate([value])
        contents = np.ascontiguousarray(array, stored_as(value)) if array.size else np.zeros(1)
        return cl.Buffer(self._context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=contents)

    def recipe(self, value: Value) -> int:
        """A number shared by all constants that are made in the same way from the same arrays."""
        numbers: dict[Value, int] = {}
        for step in in_order([value]):
            key = step.op, step.shape, step.dtype, tuple(numbers[each] for each in step.inputs)
            numbers[step] = self._recipes.setdefault(key, len(self._recipes))
        return numbers[value]
