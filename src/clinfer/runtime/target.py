"""What the compiler needs to know of a device."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias, cast, get_args

from clinfer.errors import InputError

Precision: TypeAlias = Literal["fp32", "tf32", "fp16"]


def as_precision(name: str) -> Precision:
    if name not in get_args(Precision):
        raise InputError(f"precision is {name!r}, but must be one of {', '.join(get_args(Precision))}")
    return cast(Precision, name)


class Code(NamedTuple):
    """A program before it is built."""

    source: str
    options: str = "-cl-std=CL1.2"
    ptx_target: str = ""  # with one, its PTX is built again for that, and with the lines that start "//later "


class Probe(NamedTuple):
    """A device passes if it lists the extension, and the kernel `probe` builds and turns a 0 into a 1."""

    name: str
    extension: str | None
    code: Code
    is_portable: bool  # whether CLINFER_PORTABLE allows it


@dataclass(frozen=True)
class Limits:
    compute_units: int  # cores, each with local memory of its own
    work_group_size: int
    local_memory: int  # bytes, as are the next two
    memory: int
    largest_buffer: int
    float_lanes: int  # in a native vector
    has_float64: bool


@dataclass(frozen=True)
class Architecture:
    """What OpenCL has no query for."""

    register_bytes: int = 512  # what a GPU's work-item should hold, so that its compiler spills nothing
    runs_on_cpu: bool = False  # whichever the schedule: work-groups are native code, on threads of this process
    is_imitation: bool = False  # of a GPU by a CPU
    is_fitted: bool = False  # whether the costs that choose tiles were measured on its like

    @property
    def is_cramped(self) -> bool:
        return self.register_bytes < 512


@dataclass(frozen=True)
class Target:
    schedule: Literal["cpu", "gpu"]
    limits: Limits
    architecture: Architecture = Architecture()
    passes: Callable[[Probe], bool] = field(default=lambda probe: False, repr=False)
    precision: Precision = "fp32"  # the least that the caller accepts for the operands of products
    # See tuning.py.
    tuned: Mapping[str, Mapping[str, float | None]] = field(default_factory=dict, repr=False, hash=False)
    is_confined: bool = False  # to `limits.compute_units` of a CPU's cores, though its runtime has threads for more

    @property
    def is_cpu(self) -> bool:
        return self.schedule == "cpu"

    @property
    def lanes(self) -> int:
        """The width of the vectors that kernels use: a register on a CPU, a 16-byte access on a GPU."""
        return min(max(self.limits.float_lanes, 4), 16) if self.is_cpu else 4

    @property
    def group_size(self) -> int:
        """The largest work-group that kernels use; a power of two."""
        return 1 if self.is_cpu else min(256, 1 << (self.limits.work_group_size.bit_length() - 1))
