"""What the compiler hands to the runtime: kernel launches, with sizes that may still be symbolic."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from clinfer.ir import primitives as p
from clinfer.ir.dtypes import INT32, DType, computed_as
from clinfer.ir.expr import Size
from clinfer.ir.value import Value

# With these, work-groups find out which of them is the last to finish. A kernel finds zeros here, and leaves zeros.
COUNTERS = Value(p.Input("counters"), [], [1024], INT32)


@dataclass(frozen=True)
class Launch:
    """One launch over a one-dimensional grid.

    The kernel's arguments are a buffer and an element offset for each of `writes` and `reads`, the same pair for the
    fault flags if there are `checks`, and then `sizes`.
    """

    name: str
    source: str
    writes: tuple[Value, ...]
    reads: tuple[Value, ...]
    checks: tuple[Value, ...]  # gathers, scatters and requirements, each with a flag to raise
    sizes: tuple[Size, ...]
    index_type: DType
    groups: Size
    group_size: int
    schedule: str  # in words, for the profile
    origins: tuple[str, ...]
    operations: Size
    bytes_moved: Size  # each element once
    repeats: Size | None = None  # launched this often in a row, with the first of `sizes` counting from 0
    start: Size = 0  # the element of the first of `writes` that the kernel takes for its first, if that is an input

    def using(self, others: Mapping[Value, Value]) -> "Launch":
        """The same kernel on other memory."""
        writes, reads = (tuple(others.get(each, each) for each in values) for values in (self.writes, self.reads))
        return replace(self, writes=writes, reads=reads)


def stored_as(value: Value) -> DType:
    """The type in memory: half precision only where that loses nothing."""
    while isinstance(value.op, p.Reshape | p.Reindex | p.Copy | p.Overwrite):
        value = value.inputs[0]
    if isinstance(value.op, p.Constant):
        dtype: DType = value.op.array.dtype
        return dtype
    return value.dtype if isinstance(value.op, p.Input | p.Cast) else computed_as(value.dtype)
