"""Symbolic sizes: the symbols of one trace, and the guards under which that trace stays right."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeAlias

from clinfer.ir.expr import Expr, Size, Symbol, evaluate, never_negative, scope_of, terms

Shape: TypeAlias = tuple[Size, ...]

# Sizes below this are traced as constants, since 0 and 1 change what broadcasting and reshaping mean.
LEAST_SYMBOL = 2


class Scope:
    """Owns symbols, and remembers every question that was answered from their present values."""

    def __init__(self) -> None:
        self.symbols: list[Symbol] = []
        self.guards: dict[str, None] = {}  # Python conditions, in order: a later one may rely on an earlier one
        self._signs: dict[Size, bool] = {}  # the answers so far, as are the next
        self._zeros: dict[Size, bool] = {}
        self.estimates: dict[Size, int] = {}  # sizes that a schedule was chosen for, with the value that it saw

    def symbol(self, value: int) -> Expr:
        symbol = Symbol(f"s{len(self.symbols)}", value, LEAST_SYMBOL, self)
        self.symbols.append(symbol)
        self.guards[f"{symbol} >= {LEAST_SYMBOL}"] = None
        return symbol.expr

    def assign(self, values: Iterable[int]) -> None:
        for symbol, value in zip(self.symbols, values, strict=True):
            symbol.value = value

    def not_negative(self, size: Size) -> bool:
        if size in self._signs:
            return self._signs[size]
        holds = self._signs[size] = current(size) >= 0
        fact = size if holds else -size - 1
        if not never_negative(fact):
            self.guards[f"{fact} >= 0"] = None
            match [term for term in terms(fact).items() if term[0]]:
                case [((atom,), 1)]:
                    atom.least = -terms(fact).get((), 0)
        return holds

    def is_zero(self, size: Size) -> bool:
        if size in self._zeros:
            return self._zeros[size]
        holds = self._zeros[size] = current(size) == 0
        if not never_negative(size - 1) and not never_negative(-size - 1):
            self.guards[f"{size} {'==' if holds else '!='} 0"] = None
        return holds

    def pin(self, size: Size) -> int:
        self.is_zero(size - current(size))
        return current(size)

    def checker(self) -> Callable[..., bool]:
        return checker(len(self.symbols), self.guards)


def checker(symbols: int, guards: Iterable[str]) -> Callable[..., bool]:
    """A fast function from the values of that many symbols to whether all the guards hold."""
    return _function(symbols, " and ".join(guards) or "True")


def evaluator(symbols: int, sizes: Iterable[Size | str]) -> Callable[..., list[int]]:
    """A fast function from the values of that many symbols to those of sizes, or of their texts."""
    return _function(symbols, f"[{', '.join(map(str, sizes))}]")


@lru_cache(256)
def _function(symbols: int, body: str) -> Callable[..., Any]:
    # The text holds only integers and the symbol names made above: nothing from a model reaches it.
    function: Callable[..., Any] = eval(f"lambda {', '.join(f's{n}' for n in range(symbols))}: {body}")
    return function


@contextmanager
def assuming(symbols: Sequence[Symbol], values: Sequence[int]) -> Iterator[None]:
    """Gives symbols other values for a while."""
    traced = [symbol.value for symbol in symbols]
    try:
        for symbol, value in zip(symbols, values, strict=True):
            symbol.value = value
        yield
    finally:
        for symbol, value in zip(symbols, traced, strict=True):
            symbol.value = value


def current(size: Size) -> int:
    """The present value, with no guard: for messages, and for choices that are right either way."""
    return int(evaluate(size, {}))


def estimate(size: Size) -> int:
    """The present value, for choosing a schedule. Far larger or smaller runs then get a plan of their own."""
    if scope := scope_of(size):
        scope.estimates[size] = current(size)
    return current(size)


def equal(a: Size, b: Size) -> bool:
    if a == b:
        return True
    scope = scope_of(a - b)
    return scope is not None and scope.is_zero(a - b)


def same_shape(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return len(a) == len(b) and all(map(equal, a, b))


def concrete(shape: Sequence[Size]) -> tuple[int, ...]:
    return tuple(map(current, shape))


def show(shape: Sequence[Size]) -> str:
    return str(list(concrete(shape)))
