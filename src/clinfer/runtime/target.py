"""What the compiler needs to know of a device."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, cast, get_args

from clinfer.errors import InputError

Precision: TypeAlias = Literal["fp32", "tf32", "fp16"]


def as_precision(name: str) -> Precision:
    if name not in get_args(Precision):
        raise InputError(f"precision is {name!r}, but must be one of {', '.join(get_args(Precision))}")
    return cast(Precision, name)


@dataclass(frozen=True)
class Limits:
    compute_units: int
    work_group_size: int
    local_memory: int  # bytes, as are the next two
    memory: int
    largest_buffer: int
    float_lanes: int  # in a native vector
    has_float64: bool


@dataclass(frozen=True)
class Target:
    schedule: Literal["cpu", "gpu"]
    limits: Limits
    register_bytes: int = 512  # what a GPU's work-item can hold without spilling
    runs_on_cpu: bool = False  # whichever the schedule; work-groups then see each other's stores within a launch
    # Whether a program's kernel `probe` builds and stores a 1.
    probe: Callable[[str], bool] = field(default=lambda source: False, repr=False)
    precision: Precision = "fp32"  # the least that the caller accepts for the operands of products
    tuned: Mapping[str, Mapping[str, float | None]] = field(default_factory=dict, compare=False)  # see tuning.py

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
