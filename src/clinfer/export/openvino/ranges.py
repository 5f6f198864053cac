"""Which values OpenVINO's CPU device computes exactly.

It holds every integer as an int32 and every float as a float32, and takes some integers through floats. So each
integer gets a bound on its magnitude, and a value that might not fit is refused.
"""

import math

from clinfer.ir import primitives as p
from clinfer.ir import reference
from clinfer.ir.dtypes import FLOAT64, DType, highest
from clinfer.ir.expr import Size
from clinfer.ir.graph import in_order
from clinfer.ir.value import Value

LARGEST_INTEGER = 2**31 - 1  # a run fails if an input holds a larger one
_LARGEST_THROUGH_FLOATS = 2**24
_LARGEST_DYNAMIC_SIZE = 2**24


def is_wide(dtype: DType) -> bool:
    return dtype.kind in "iu" and highest(dtype) > LARGEST_INTEGER


class Ranges:
    def __init__(self) -> None:
        self._bounds: dict[Value, float] = {}

    def fault(self, value: Value) -> str | None:
        """What would be inexact in computing a value from its inputs, if anything."""
        if value.dtype == FLOAT64 and not isinstance(value.op, p.Input | p.Constant | p.Reshape | p.Reindex):
            return "float64 arithmetic"
        if value.dtype.kind not in "iu":
            return None
        if is_wide(value.dtype) and self._bound(value) > LARGEST_INTEGER:
            return f"{value.dtype} arithmetic that may need more than 32 bits"
        takes_floats = isinstance(value.op, p.Reduce | p.MatMul | p.Conv) or value.op in (p.Map("div"), p.Map("rem"))
        takes_floats |= isinstance(value.op, p.Scan) and value.op.function != "add"
        if takes_floats and max(map(self._bound, (value, *value.inputs))) > _LARGEST_THROUGH_FLOATS:
            return "a division, product or reduction of integers that may pass 2^24"
        return None

    def _bound(self, root: Value) -> float:
        for value in in_order([root], stop=lambda each: each in self._bounds or each.dtype.kind not in "iu"):
            whole_type = highest(value.dtype) + (value.dtype.kind == "i")
            self._bounds[value] = min(
                self._of(value, *(self._bounds.get(x, math.inf) for x in value.inputs)), whole_type
            )
        return self._bounds[root]

    def _of(self, value: Value, *inputs: float) -> float:
        match value.op:
            case p.Input():
                return LARGEST_INTEGER
            case _ if value.is_constant:
                (array,) = reference.evaluate([value])
                return max(int(array.max(initial=0)), -int(array.min(initial=0)))
            case p.Iota():
                return _of_size(value.size)
            case p.Sizes(sizes):
                return max(map(_of_size, sizes), default=0)
            case p.Reindex(_, fill):
                return max(inputs[0], abs(fill or 0))
            case p.Cast() if value.inputs[0].dtype.kind == "b":
                return 1
            case p.Cast() | p.Bitcast() if (value.inputs[0].dtype.kind, value.dtype.kind) == ("i", "u"):
                return math.inf  # a negative one wraps around
            case p.Part(1):
                return _of_size(value.inputs[0].inputs[0].shape[-1])
            case p.Cast() | p.Copy() | p.Inline() | p.Reshape() | p.Gather() | p.Require() | p.Part() | p.TopK():
                return inputs[0]
            case p.Map("div" | "rem" | "neg" | "abs") | p.Reduce("max" | "min") | p.Scan("max" | "min"):
                return inputs[0]
            case p.Map("shift_right") if value.dtype.itemsize < 8:
                return inputs[0]
            case p.Concat() | p.Map("max" | "min"):
                return max(inputs)
            case p.Map("where"):
                return max(inputs[1:])
            case p.Scatter(_, None | "max" | "min") | p.Write():
                return max(inputs[0], inputs[2])
            case p.Map("add" | "sub"):
                return sum(inputs)
            case p.Map("and" | "or" | "xor"):
                return 2 * max(inputs)
            case p.Map("mul"):
                return math.prod(inputs)
            case p.Reduce("add", axes):
                return inputs[0] * math.prod(_of_size(value.inputs[0].shape[axis]) for axis in axes)
            case p.Scan("add", axis):
                return inputs[0] * _of_size(value.shape[axis])
            case p.MatMul():
                return inputs[0] * inputs[1] * _of_size(value.inputs[0].shape[-1]) + sum(inputs[2:])
        return math.inf


def _of_size(size: Size) -> int:
    return abs(size) if isinstance(size, int) else _LARGEST_DYNAMIC_SIZE
