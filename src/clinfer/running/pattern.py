"""What a trace assumed of its inputs, and whether others fit that."""

from collections.abc import Hashable, Mapping
from typing import Any

from clinfer.ir.dtypes import DType
from clinfer.ir.expr import Expr, Size
from clinfer.ir.sizes import LEAST_SYMBOL, Scope
from clinfer.ir.value import Value
from clinfer.running.data import Datum, holds_numbers, on_host
from clinfer.runtime.workspace import Tensor, Workspace


class Pattern:
    """For each size or element that the trace looked at, a number or which symbol it is."""

    def __init__(self) -> None:
        self.scope = Scope()
        self.constants: dict[str, Value] = {}
        self.containers: set[str] = set()  # sequences, strings and empty optionals, which only the host looks into
        self.shapes: dict[str, tuple[DType, list[Size]]] = {}
        self.contents: dict[str, list[Size] | bytes] = {}
        self._symbols: dict[Hashable, Expr] = {}

    def size(self, number: int, identity: Hashable) -> Size:
        if number < LEAST_SYMBOL:
            return number
        if (identity, number) not in self._symbols:
            self._symbols[identity, number] = self.scope.symbol(number)
        return self._symbols[identity, number]

    def match(self, data: dict[str, Datum], workspace: Workspace) -> tuple[int, ...] | None:
        """The symbols' values for these inputs, if they have this form."""
        given: Mapping[str, Any] = data
        if any(given.get(name) is not value for name, value in self.constants.items()):
            return None
        if any(holds_numbers(given[name]) for name in self.containers):
            return None
        pairs: list[tuple[Size, int]] = []
        for name, (dtype, shape) in self.shapes.items():
            tensor: Any = given.get(name)
            if (
                not holds_numbers(tensor)
                or isinstance(tensor, Value)
                or (tensor.dtype, len(tensor.shape)) != (dtype, len(shape))
            ):
                return None
            pairs += zip(shape, tensor.shape, strict=True)
        for name, contents in self.contents.items():
            array = on_host(given[name], workspace)
            if isinstance(given[name], Tensor):
                data[name] = array  # read back once, for all the variants
            if array.tobytes() != contents if isinstance(contents, bytes) else array.size != len(contents):
                return None
            pairs += [] if isinstance(contents, bytes) else zip(contents, array.ravel().tolist(), strict=True)
        found: dict[Size, int] = {}
        if any(found.setdefault(size, size if isinstance(size, int) else number) != number for size, number in pairs):
            return None
        return tuple(found[symbol] for symbol in self._symbols.values())
