"""Constants on the device. Each is computed and uploaded once, however many plans use it."""

from collections.abc import Hashable

import numpy as np
import pyopencl as cl

from clinfer.ir import reference
from clinfer.ir.graph import in_order
from clinfer.ir.value import Value
from clinfer.runtime.arena import require_fit
from clinfer.runtime.launch import stored_as
from clinfer.runtime.target import Limits


class Weights:
    def __init__(self, context: cl.Context, limits: Limits) -> None:
        self._context, self._limits = context, limits
        self._recipes: dict[Hashable, int] = {}
        self.buffers: dict[int, cl.Buffer] = {}

    def buffer(self, value: Value) -> cl.Buffer:
        recipe = self._recipe(value)
        if recipe not in self.buffers:
            require_fit(int(value.size) * stored_as(value).itemsize, self._limits)
            (array,) = reference.evaluate([value])
            contents = np.ascontiguousarray(array, stored_as(value)) if array.size else np.zeros(1)
            flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
            self.buffers[recipe] = cl.Buffer(self._context, flags, hostbuf=contents)
        return self.buffers[recipe]

    def _recipe(self, value: Value) -> int:
        """A number shared by all constants that are made in the same way from the same arrays."""
        numbers: dict[Value, int] = {}
        for step in in_order([value]):
            key = step.op, step.shape, step.dtype, tuple(numbers[each] for each in step.inputs)
            numbers[step] = self._recipes.setdefault(key, len(self._recipes))
        return numbers[value]
