"""The arguments of one kernel, gathered while its hooks are written, and the functions that they call."""

from typing import TypeVar

from clinfer.codegen import capabilities
from clinfer.codegen.capabilities import Capability
from clinfer.codegen.scalars import c_type, memory_type
from clinfer.errors import DeviceError, InputError
from clinfer.ir.dtypes import FLOAT64, INT32, INT64, DType
from clinfer.ir.expr import (
    Atom,
    Monomial,
    Quotient,
    Size,
    Variable,
    coefficients,
    magnitude,
    never_negative,
    render,
    variables,
)
from clinfer.ir.sizes import current
from clinfer.ir.storage import is_alias, is_plain, memory_of, stored_as
from clinfer.ir.value import Value
from clinfer.ir.views import base_of
from clinfer.runtime.target import Target

T = TypeVar("T")

# With room to spare, since tiles and windows reach a little past their tensors.
_LARGEST_32_BIT_SIZE = 2**31 - 2**24


class Signature:
    def __init__(self, target: Target, largest: list[Size]) -> None:
        self.target = target
        self.index_type: DType = INT32  # until a size or an index needs more
        self._spelled: dict[Size, str] = {}
        self.writes: dict[str, Value] = {}
        self.reads: dict[str, Value] = {}
        self.sizes: dict[str, Size] = {}
        self.checks: dict[Value, int] = {}
        self.helpers: dict[tuple[str, str, int], None] = {}  # macro in helpers.cl, element type, lanes
        self.capabilities: dict[tuple[Capability, int], None] = {}  # with the lanes that each is spelled for
        self.uses_float64 = False
        self.may_overlap = False  # whether two operands may be the same memory
        for size in largest:
            self._make_room_for(size)

    def buffer(self, value: Value) -> str:
        """The name of a stored value, which becomes an argument if it is not one yet."""
        if is_alias(value):
            return f"((global const int *){self.buffer(value.inputs[0])})"
        value = memory_of(value)
        known = (name for name, each in (self.writes | self.reads).items() if each is value)
        return next(known, None) or _add(self.reads, "x", value)

    def read_plainly(self, **values: Value) -> None:
        """Gives the template pointers of these names. With no hook between, the values must lie as it expects."""
        assert all(map(is_plain, values.values()))
        self.reads |= {name: memory_of(base_of(value)) for name, value in values.items()}

    def fault_flag(self, check: Value) -> str:
        return f"faults[{self.checks.setdefault(check, len(self.checks))}]"

    def use(self, capability: Capability | None, lanes: int | None = None) -> bool:
        """Includes its spelling, if the device has it."""
        if capability:
            self.capabilities[capability, lanes or self.target.lanes] = None
        return capability is not None

    def use_halves(self, lanes: int) -> None:
        for count in 1, lanes:
            self.use(capabilities.halves(self.target), count)

    def helper(self, macro: str, element: str, lanes: int) -> str:
        """The name of a function that the kernel will then include."""
        if element == "half" or macro == "to_half":
            self.use_halves(lanes)
        self.helpers[macro, element, lanes] = None
        return f"{macro}_{element}{lanes}"

    def type(self, dtype: DType, lanes: int = 1) -> str:
        if dtype == FLOAT64:
            if not self.target.limits.has_float64:
                raise DeviceError("the model computes in float64, which this device lacks")
            self.uses_float64 = True
        return c_type(dtype, lanes)

    def index(self, index: Size) -> str:
        """C for an index or a size. Whatever depends on symbols alone is worked out by the host."""
        if index not in self._spelled:
            self._make_room_for(index)
            self._spelled[index] = self._spell(index)
        return self._spelled[index]

    def _make_room_for(self, index: Size) -> None:
        """Widens the index type, under a guard, until no step of the arithmetic can overflow it."""
        reach = magnitude(index) if variables(index) else index
        if not -_LARGEST_32_BIT_SIZE <= reach <= _LARGEST_32_BIT_SIZE:
            self.index_type = INT64
            if not -(2**63) <= reach < 2**63:
                raise InputError(f"a stride or a pad reaches {current(reach):,} elements, far beyond its tensor")

    def _spell(self, index: Size) -> str:
        if isinstance(index, int):
            return str(index)
        parts: dict[Monomial, int] = {}
        for varying, coefficient in sorted(coefficients(index).items(), key=lambda part: part[0]):
            if isinstance(coefficient, int):
                parts[varying] = coefficient
            else:
                known = (name for name, size in self.sizes.items() if size == coefficient)
                parts[Atom(next(known, None) or _add(self.sizes, "size", coefficient)), *varying] = 1
        return render(parts, self._atom)

    def _atom(self, atom: Atom) -> str:
        if not isinstance(atom, Quotient):
            return atom.name if isinstance(atom, Variable) else str(atom)
        numerator, denominator = self.index(atom.numerator), self.index(atom.denominator)
        if never_negative(atom.numerator):
            return f"DIVIDE({numerator}, {denominator})"
        return f"floor_divide({numerator}, {denominator})"

    @property
    def pointers(self) -> dict[str, str]:
        """The declared type of each buffer, in the order that `Launch` lays down."""
        pointers = {name: f"global {self._element(value)}" for name, value in self.writes.items()}
        pointers |= {name: f"global const {self._element(value)}" for name, value in self.reads.items()}
        return pointers | ({"faults": "global int"} if self.checks else {})

    def _element(self, value: Value) -> str:
        self.type(value.dtype)
        return memory_type(stored_as(value))


def _add(arguments: dict[str, T], prefix: str, argument: T) -> str:
    name = f"{prefix}{len(arguments)}"
    arguments[name] = argument
    return name
