"""What a trace assumed of its inputs, and whether others fit that."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from clinfer.errors import InputError
from clinfer.frontends.onnx.contents import numbers_of
from clinfer.ir import reference
from clinfer.ir.dtypes import Array, DType
from clinfer.ir.expr import Expr, Size
from clinfer.ir.recent import Recent
from clinfer.ir.sizes import LEAST_SYMBOL, Scope
from clinfer.ir.value import Value
from clinfer.running.data import Datum, holds_numbers, on_host
from clinfer.runtime.workspace import Tensor, Workspace

_MOST_REMEMBERED = 64  # sets of sizes whose derived ones are kept

Found = dict[Size, int]  # each symbol's value


class _Contents(NamedTuple):
    """Each number as a symbol for its magnitude, or else as the one that it must be."""

    form: str
    magnitudes: list[Size | float]
    signs: list[int]

    @property
    def numbers(self) -> list[Size | float]:
        return [each if sign > 0 else -each for each, sign in zip(self.magnitudes, self.signs, strict=True)]

    def match(self, array: Array, found: Found) -> bool:
        try:
            numbers = numbers_of(array, self.form)
        except InputError:
            return False  # a new trace will name the node
        signed = (sign * number for sign, number in zip(self.signs, numbers, strict=True))
        return len(numbers) == len(self.signs) and _agree(zip(self.magnitudes, signed, strict=True), found)


class _Derivation(NamedTuple):
    value: Value
    contents: _Contents
    earlier: int  # how many symbols there were before it
    is_defined: Callable[..., bool]  # for their values


class Pattern:
    """For each size or element that the trace looked at, a number or which symbol it is."""

    def __init__(self) -> None:
        self.scope = Scope()
        self.constants: dict[str, Value] = {}
        self.containers: set[str] = set()  # sequences, strings and empty optionals, which only the host looks into
        self.shapes: dict[str, tuple[DType, list[Size]]] = {}
        self._contents: dict[tuple[str, str], _Contents] = {}
        self._derivations: list[_Derivation] = []
        self._derived = Recent[Found | None](_MOST_REMEMBERED)
        self._symbols: dict[Hashable, Expr] = {}

    def size(self, number: int, identity: Hashable) -> Size:
        if number < LEAST_SYMBOL:
            return number
        if (identity, number) not in self._symbols:
            self._symbols[identity, number] = self.scope.symbol(number)
        return self._symbols[identity, number]

    def contents(self, name: str, array: Array, form: str) -> Sequence[Size | float]:
        self._contents[name, form] = self._as_symbols(name, array, form)
        return self._contents[name, form].numbers

    def derived(self, value: Value, form: str) -> Sequence[Size | float]:
        earlier, is_defined = len(self.scope.symbols), self.scope.checker()
        contents = self._as_symbols(value, reference.evaluate([value])[0], form)
        self._derivations.append(_Derivation(value, contents, earlier, is_defined))
        return contents.numbers

    def _as_symbols(self, source: Hashable, array: Array, form: str) -> _Contents:
        numbers = numbers_of(array, form)
        signs = [-1 if number < 0 else 1 for number in numbers]
        magnitudes = [
            self.size(sign * number, (source, place)) if isinstance(number, int) else sign * number
            for place, (sign, number) in enumerate(zip(signs, numbers, strict=True))
        ]
        return _Contents(form, magnitudes, signs)

    def match(self, data: dict[str, Datum], workspace: Workspace) -> tuple[int, ...] | None:
        """The symbols' values for these inputs, if they have this form."""
        given: Mapping[str, Any] = data
        if any(given.get(name) is not value for name, value in self.constants.items()):
            return None
        if any(holds_numbers(given[name]) for name in self.containers):
            return None
        found: Found = {}
        for name, (dtype, shape) in self.shapes.items():
            tensor: Any = given.get(name)
            if (
                not holds_numbers(tensor)
                or isinstance(tensor, Value)
                or (tensor.dtype, len(tensor.shape)) != (dtype, len(shape))
                or not _agree(zip(shape, tensor.shape, strict=True), found)
            ):
                return None
        for (name, _), contents in self._contents.items():
            array = on_host(given[name], workspace)
            if isinstance(given[name], Tensor):
                data[name] = array  # read back once, for all the variants
            if not contents.match(array, found):
                return None
        known = self._derived.get(tuple(found.values()), lambda: self._derive(found)) if self._derivations else found
        return None if known is None else tuple(known[symbol] for symbol in self._symbols.values())

    def _derive(self, found: Found) -> Found | None:
        for value, contents, earlier, is_defined in self._derivations:
            values = [found[symbol.expr] for symbol in self.scope.symbols[:earlier]]
            try:
                with self.scope.at(values):
                    if not (is_defined(*values) and contents.match(reference.evaluate([value])[0], found)):
                        return None
            except InputError:
                return None
        return found


def _agree(pairs: Iterable[tuple[Size | float, Any]], found: Found) -> bool:
    """Floats are compared as text, which tells zeros apart and takes NaNs for equal."""
    for expected, number in pairs:
        if isinstance(expected, Expr):
            agrees = isinstance(number, int) and found.setdefault(expected, number) == number
        else:
            agrees = expected == number if isinstance(expected, int) else repr(expected) == repr(number)
        if not agrees:
            return False
    return True
