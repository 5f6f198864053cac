"""What a kernel family emits: a launch over values, with sizes that may still be symbolic."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from clinfer.ir import primitives as p
from clinfer.ir.dtypes import INT32, DType
from clinfer.ir.expr import Size
from clinfer.ir.storage import stored_as
from clinfer.ir.value import Value
from clinfer.runtime import plan
from clinfer.runtime.target import Code

COUNTERS = Value(p.Input(plan.COUNTERS), [], [plan.COUNTER_COUNT], INT32)
COUNTER_GAP = 32  # keeps counters in cache lines of their own

_CLEAR_GAIN = 0.97  # a smaller one may be noise


@dataclass(frozen=True)
class Choice:
    """The ways to compute one kernel's result, by the names of their parameters. The first is the default."""

    key: str  # of its class of kernel in the tuning results
    candidates: Mapping[str, Callable[[], "Launch"]]

    def best(self, shares: Mapping[str, float | None]) -> str:
        """The fastest, or else the first that has not been ruled out."""
        default = next(iter(self.candidates))
        left = [name for name in self.candidates if shares.get(name, 1) is not None] or [default]
        most = _CLEAR_GAIN * (shares.get(left[0]) or 1)
        gains = {name: share for name in left if (share := shares.get(name)) and share < most}
        return min(gains, key=gains.__getitem__, default=left[0])


@dataclass(frozen=True)
class Launch:
    """One launch over a one-dimensional grid.

    The kernel's arguments are a buffer and an element offset for each of `writes` and `reads`, the same pair for the
    fault flags if there are `checks`, and then `sizes`.
    """

    name: str
    code: Code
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
    choice: Choice | None = None
    # Of a work-group, from a kernel that may be a link on a GPU. Such a one declares its local memory with LOCAL, and
    # stores nothing in work-groups past its last.
    local_bytes: int | None = None
    # A chain runs all of these if the first of `sizes` is 0, and else only that one, counted from 1.
    links: tuple["Launch", ...] = ()
    sequel: "Launch | None" = None  # a second launch, which finishes the result

    @property
    def with_sequel(self) -> list["Launch"]:
        return [replace(self, sequel=None), self.sequel] if self.sequel else [self]

    def using(self, others: Mapping[Value, Value]) -> "Launch":
        """The same kernel on other memory."""
        assert all(stored_as(others[each]) == stored_as(each) for each in self.writes + self.reads if each in others)
        writes, reads = (tuple(others.get(each, each) for each in values) for values in (self.writes, self.reads))
        return replace(self, writes=writes, reads=reads)
