"""What a trace assumed of its inputs, and whether others fit that."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from clinfer.errors import InputError
from clinfer.frontends.onnx.contents import numbers_of
from clinfer.frontends.onnx.running.data import Datum, Folded, holds_numbers, on_host
from clinfer.ir import reference
from clinfer.ir.dtypes import Array, DType
from clinfer.ir.expr import Expr, Size, Symbol
from clinfer.ir.recent import Recent
from clinfer.ir.sizes import assuming, checker
from clinfer.ir.value import Value
from clinfer.runtime.workspace import Tensor, Workspace

_MOST_REMEMBERED = 64  # sets of sizes whose derived ones are kept

Found = dict[Size, int]  # each symbol's value


class Contents(NamedTuple):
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


class Derivation(NamedTuple):
    """Symbols that come of arithmetic on earlier ones."""

    value: Value
    contents: Contents
    earlier: int  # how many symbols there were before it
    guards: tuple[str, ...]  # those since the derivation before it, without which it may not be defined


class Pattern:
    """For each size or element that the trace looked at, a number or which symbol it is."""

    def __init__(self) -> None:
        self.symbols: dict[Expr, Symbol] = {}
        self.constants: dict[str, bytes] = {}  # their digests
        self.containers: set[str] = set()  # sequences, strings and empty optionals, which only the host looks into
        self.shapes: dict[str, tuple[DType, list[Size]]] = {}
        self.contents: dict[tuple[str, str], Contents] = {}
        self.derivations: list[Derivation] = []
        self._derived = Recent[Found | None](_MOST_REMEMBERED)

    def match(self, data: dict[str, Datum], workspace: Workspace) -> tuple[int, ...] | None:
        """The symbols' values for these inputs, if they have this form."""
        given: Mapping[str, Any] = data
        if any(getattr(given.get(name), "digest", None) != digest for name, digest in self.constants.items()):
            return None
        if any(holds_numbers(given[name]) for name in self.containers):
            return None
        found: Found = {}
        for name, (dtype, shape) in self.shapes.items():
            tensor: Any = given.get(name)
            if (
                not holds_numbers(tensor)
                or isinstance(tensor, Folded)
                or (tensor.dtype, len(tensor.shape)) != (dtype, len(shape))
                or not _agree(zip(shape, tensor.shape, strict=True), found)
            ):
                return None
        for (name, _), contents in self.contents.items():
            array = on_host(given[name], workspace)
            if isinstance(given[name], Tensor):
                data[name] = array  # read back once, for all the variants
            if not contents.match(array, found):
                return None
        known = self._derived.get(tuple(found.values()), lambda: self._derive(found)) if self.derivations else found
        return None if known is None else tuple(known[symbol] for symbol in self.symbols)

    def _derive(self, found: Found) -> Found | None:
        sizes, symbols = list(self.symbols), list(self.symbols.values())
        for value, contents, earlier, guards in self.derivations:
            values = [found[size] for size in sizes[:earlier]]
            try:
                with assuming(symbols[:earlier], values):
                    if not (
                        checker(earlier, guards)(*values) and contents.match(reference.evaluate([value])[0], found)
                    ):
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
