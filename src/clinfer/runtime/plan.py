"""A plan: the launches that compute a graph, as plain data. It holds nothing of a device, so it can be stored.

Sizes are entries of one table, each a Python expression in the symbols s0, s1 and so on.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from clinfer.ir.dtypes import DType
from clinfer.ir.value import Value
from clinfer.runtime.target import Code

# With these, work-groups find out which of them is the last to finish. A kernel finds zeros here, and leaves zeros.
COUNTERS, COUNTER_COUNT = "counters", 1024


class Operand(NamedTuple):
    """Where a buffer comes from. Ports count the inputs and then the outputs, and the workspace keeps residents."""

    kind: Literal["slot", "port", "weight", "resident"]
    place: int
    itemsize: int


class Check(NamedTuple):
    """What a raised flag means. The size of an axis, if there is one, ends the message."""

    message: str
    extent: int | None


class Output(NamedTuple):
    shape: tuple[int, ...]  # entries
    dtype: DType
    input: int | None  # whose memory it is, if it was written in place


@dataclass(frozen=True)
class Kernel:
    """What a profile says of a launch."""

    name: str
    code: Code
    schedule: str
    origins: tuple[str, ...]
    operations: str  # of each repeat; an expression, as is the next
    bytes_moved: str
    tuning_key: str | None


@dataclass(frozen=True)
class Dispatch:
    """One launch. Its arguments are a buffer and an offset for each operand and for any flags, and then the sizes."""

    kernel: Kernel
    operands: tuple[Operand, ...]
    first_check: int | None
    sizes: tuple[int, ...]  # entries, as are the next two
    groups: int
    repeats: int | None  # it is launched this often in a row, with the first of `sizes` counting from 0
    group_size: int
    index_type: DType
    links: tuple[Kernel, ...]  # a chain runs all of these if the first of `sizes` is 0, and else only that one


@dataclass(frozen=True)
class Plan:
    symbols: int
    guards: tuple[str, ...]  # it is right wherever these hold
    estimates: tuple[tuple[str, int], ...]  # the sizes that schedules were chosen for, and the values that they saw
    sizes: tuple[str, ...]
    inputs: int
    outputs: tuple[Output, ...]
    slots: tuple[tuple[int, ...], ...]  # for each slot of the arena, the bytes of the values that take turns in it
    weights: tuple[Value, ...]  # constants, as recipes
    residents: tuple[str, ...]
    checks: tuple[Check, ...]
    dispatches: tuple[Dispatch, ...]

    @property
    def kernels(self) -> list[Kernel]:
        """In the order in which they run, with a chain's one by one."""
        return [kernel for each in self.dispatches for kernel in each.links or [each.kernel]]
