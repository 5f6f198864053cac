"""The arguments of one kernel, gathered while its hooks are written, and the helper functions that they call."""

from clinfer.codegen.scalars import c_type, memory_type
from clinfer.errors import DeviceError
from clinfer.ir.dtypes import FLOAT64, INT32, INT64, DType
from clinfer.ir.expr import Atom, Monomial, Quotient, Size, Variable, coefficients, never_negative, render
from clinfer.ir.value import Value
from clinfer.runtime.launch import stored_as
from clinfer.runtime.target import Target

# With room to spare, since tiles and windows reach a little past their tensors.
_LARGEST_32_BIT_SIZE = 2**31 - 2**24


class Signature:
    def __init__(self, target: Target, result: Value, largest: list[Size]) -> None:
        self.target, self.result = target, result
        self.index_type = INT32 if all(size <= _LARGEST_32_BIT_SIZE for size in largest) else INT64
        self.reads: dict[Value, str] = {}
        self.sizes: dict[Size, str] = {}
        self.checks: dict[Value, int] = {}
        self.helpers: dict[tuple[str, str, int], None] = {}  # macro in helpers.cl, element type, lanes
        self.uses_float64 = False

    def buffer(self, value: Value) -> str:
        self.type(value.dtype)
        return "result" if value is self.result else self.reads.setdefault(value, f"x{len(self.reads)}")

    def fault_flag(self, gather: Value) -> str:
        return f"faults[{self.checks.setdefault(gather, len(self.checks))}]"

    def helper(self, macro: str, element: str, lanes: int) -> str:
        """The name of a function that the kernel will then include."""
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
        if isinstance(index, int):
            return str(index)
        parts: dict[Monomial, int] = {}
        for varying, coefficient in sorted(coefficients(index).items(), key=lambda part: part[0]):
            if isinstance(coefficient, int):
                parts[varying] = coefficient
            else:
                parts[Atom(self.sizes.setdefault(coefficient, f"size{len(self.sizes)}")), *varying] = 1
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
        pointers = {"result": f"global {memory_type(stored_as(self.result))}"}
        pointers |= {name: f"global const {memory_type(stored_as(value))}" for value, name in self.reads.items()}
        return pointers | ({"faults": "global int"} if self.checks else {})
