"""What the compiler hands to the runtime: kernel launches, with sizes that may still be symbolic."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT16, INT32, DType, computed_as
from clinfer.ir.expr import Size
from clinfer.ir.sizes import current
from clinfer.ir.value import Value
from clinfer.ir.views import base_of

# With these, work-groups find out which of them is the last to finish. A kernel finds zeros here, and leaves zeros.
COUNTERS = Value(p.Input("counters"), [], [1024], INT32)

_CLEAR_GAIN = 0.97  # a smaller one may be noise


@dataclass(frozen=True)
class Choice:
    """The ways to compute one kernel's result, by the names of their parameters. The first is the default."""

    key: str  # of its class of kernel in the tuning results
    candidates: Mapping[str, Callable[[], "Launch"]]

    def best(self, shares: Mapping[str, float | None]) -> str:
        gains = {name: share for name in self.candidates if (share := shares.get(name)) and share < _CLEAR_GAIN}
        return min(gains, key=gains.__getitem__, default=next(iter(self.candidates)))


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
    choice: Choice | None = None
    # A chain runs all of these if the first of `sizes` is 0, and else only that one, counted from 1.
    links: tuple["Launch", ...] = ()

    def using(self, others: Mapping[Value, Value]) -> "Launch":
        """The same kernel on other memory."""
        assert all(stored_as(others[each]) == stored_as(each) for each in self.writes + self.reads if each in others)
        writes, reads = (tuple(others.get(each, each) for each in values) for values in (self.writes, self.reads))
        return replace(self, writes=writes, reads=reads)


def is_alias(value: Value) -> bool:
    """Whether it is its input's memory, read as another type."""
    return isinstance(value.op, p.Words) and not value.is_constant


def is_generated(value: Value) -> bool:
    """Whether kernels make it wherever they need it, so that it is never in memory."""
    return isinstance(value.op, p.Iota | p.Sizes | p.Dequantize | p.Pieces)


def is_plain(value: Value) -> bool:
    """Whether memory holds it in row-major order, and in the type that it is computed in."""
    while isinstance(value.op, p.Reshape):
        value = value.inputs[0]
    is_row_major = not (value.order or isinstance(value.op, p.Reindex) or is_generated(value))
    return is_row_major and stored_as(value) == computed_as(value.dtype)


def converted(value: Value, dtype: DType) -> Value:
    """So that a copy of it is stored in this type, which one that merely has the type need not be."""
    return value if stored_as(value) == dtype else Value(p.Cast(), [value], value.shape, dtype)


def stored_as(value: Value) -> DType:
    """The type in memory: half precision only where that loses nothing, or the caller has accepted it."""
    return FLOAT16 if base_of(value).is_halved else value.exact_type


def stored_bytes(value: Value) -> int:
    """At its present sizes."""
    return current(value.size) * stored_as(value).itemsize
