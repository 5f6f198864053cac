"""Integer polynomials, which serve both as tensor sizes and as index maps.

There is no remainder atom: `x % n` is `x - n * (x // n)`. So an index that a reshape took apart cancels back to a
plain offset as soon as it is multiplied by contiguous strides, with no rewrite rules.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeAlias, overload

if TYPE_CHECKING:
    from clinfer.ir.sizes import Scope


class Atom(str):
    """A factor of a term. It is its own text, so that it hashes, compares and sorts at native speed."""

    variables: frozenset[Variable] = frozenset()
    scope: Scope | None = None
    least: int | None = None  # a known lower bound, for atoms free of variables

    @property
    def expr(self) -> Expr:
        return Expr({(self,): 1})


class Symbol(Atom):
    """A size that may differ from run to run. It carries the value that it has now."""

    value: int

    def __new__(cls, name: str, value: int, least: int, scope: Scope | None) -> Self:
        self = super().__new__(cls, name)
        self.value, self.least, self.scope = value, least, scope
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A stored size can be evaluated, but records no more guards."""
        return Symbol, (str(self), self.value, self.least, None)


class Variable(Atom):
    """An index that runs over `range(extent)`."""

    name: str
    extent: Size

    def __new__(cls, name: str, extent: Size) -> Self:
        self = super().__new__(cls, f"{name}<{extent}>")
        self.name, self.extent, self.variables = name, extent, frozenset([self])
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Variable, (self.name, self.extent)


class Quotient(Atom):
    """A floor division, by a positive size, that does not simplify."""

    numerator: Size
    denominator: Size

    def __new__(cls, numerator: Size, denominator: Size) -> Self:
        self = super().__new__(cls, f"({_bracket(numerator)}//{_bracket(denominator)})")
        self.numerator, self.denominator, self.variables = numerator, denominator, variables(numerator)
        self.scope = scope_of(numerator) or scope_of(denominator)
        if not self.variables and (least := _least(numerator)) is not None:
            self.least = least // denominator if isinstance(denominator, int) else min(least, 0)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Quotient, (self.numerator, self.denominator)

    @cached_property
    def bounds(self) -> tuple[Size, Size] | None:
        ends = bounds(self.numerator)
        return ends and (ends[0] // self.denominator, ends[1] // self.denominator)

    @cached_property
    def magnitude(self) -> Size:
        if self.least is not None and self.least >= 0:
            return self.expr
        return magnitude(self.numerator) // self.denominator + 1


Monomial: TypeAlias = tuple[Atom, ...]


class Expr:
    """A sum of products of atoms; never a bare constant, which is an `int`.

    `==` compares form, and so proves equality but does not refute it: `sizes.equal` does both. The orderings and
    `int()` answer for the present values and record a guard.
    """

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms

    @cached_property
    def variables(self) -> frozenset[Variable]:
        return frozenset().union(*(atom.variables for monomial in self.terms for atom in monomial))

    @cached_property
    def _hash(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.terms == other.terms

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr, (self.terms,)  # without its hash, which differs between processes

    def __repr__(self) -> str:
        return render(self.terms, str)

    def __add__(self, other: Size) -> Size:
        if not isinstance(other, int | Expr):
            return NotImplemented
        return total((self, other)) if other != 0 else self

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, int):
            return self if other == 1 else _collect((monomial, c * other) for monomial, c in self.terms.items())
        if not isinstance(other, Expr):
            return NotImplemented
        return _collect(
            (tuple(sorted(left + right)), a * b) for left, a in self.terms.items() for right, b in other.terms.items()
        )

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other if isinstance(other, int | Expr) else NotImplemented

    def __rsub__(self, other: int) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: int) -> Size:
        return _floor_divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - other * (self // other)

    def __rmod__(self, other: int) -> Size:
        return other - self * (other // self)

    def __ge__(self, other: Size) -> bool:
        return _not_negative(self - other)

    def __gt__(self, other: Size) -> bool:
        return _not_negative(self - other - 1)

    def __le__(self, other: Size) -> bool:
        return _not_negative(other - self)

    def __lt__(self, other: Size) -> bool:
        return _not_negative(other - self - 1)

    def __bool__(self) -> bool:
        return self > 0 or self < 0

    def __int__(self) -> int:
        scope = scope_of(self)
        assert scope is not None
        return scope.pin(self)


Size: TypeAlias = int | Expr


def variable(name: str, extent: Size) -> Size:
    return 0 if extent in (0, 1) else Variable(name, extent).expr


def variables(size: Size) -> frozenset[Variable]:
    return frozenset() if isinstance(size, int) else size.variables


def depends_on(size: Size, name: str) -> bool:
    return any(each.name == name for each in variables(size))


def terms(size: Size) -> Mapping[Monomial, int]:
    return {(): size} if isinstance(size, int) else size.terms


def scope_of(size: Size) -> Scope | None:
    return next((atom.scope for monomial in terms(size) for atom in monomial if atom.scope), None)


def total(sizes: Iterable[Size]) -> Size:
    return _collect(term for size in sizes for term in terms(size).items())


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)


@overload
def ceil_div(numerator: int, denominator: int) -> int: ...
@overload
def ceil_div(numerator: Size, denominator: Size) -> Size: ...
def ceil_div(numerator: Size, denominator: Size) -> Size:
    return (numerator + denominator - 1) // denominator


def render(parts: Mapping[Monomial, int], spell: Callable[[Atom], str]) -> str:
    """The sum as infix text, in a fixed order with the constant last."""
    text = ""
    for monomial in sorted(parts, key=lambda monomial: (not monomial, parts[monomial] < 0, monomial)):
        coefficient = parts[monomial]
        factors = [str(abs(coefficient))] * (abs(coefficient) != 1 or not monomial) + [*map(spell, monomial)]
        text += (" - " if coefficient < 0 else " + ") + "*".join(factors)
    return text[3:] if text.startswith(" + ") else "-" + text[3:]


def evaluate(size: Size, indices: Mapping[str, Any]) -> Any:
    """The value for the symbols as they are now. A variable is a number or an array, and 0 unless given."""
    if isinstance(size, int):
        return size

    def value(atom: Atom) -> Any:
        if isinstance(atom, Quotient):
            return evaluate(atom.numerator, indices) // evaluate(atom.denominator, indices)
        return atom.value if isinstance(atom, Symbol) else indices.get(atom.name, 0)  # type: ignore[attr-defined]

    return sum(math.prod(map(value, monomial), start=c) for monomial, c in size.terms.items())


def substitute(size: Size, indices: Mapping[str, Size]) -> Size:
    """Replaces the named variables, all at once."""
    if isinstance(size, int) or not size.variables:
        return size

    def value(atom: Atom) -> Size:
        if isinstance(atom, Variable) and atom.name in indices:
            return indices[atom.name]
        if isinstance(atom, Quotient) and any(each.name in indices for each in atom.variables):
            return substitute(atom.numerator, indices) // atom.denominator
        return atom.expr

    return _collect(
        (inner, c * factor)
        for monomial, c in size.terms.items()
        for inner, factor in terms(product(map(value, monomial))).items()
    )


def coefficients(size: Size) -> dict[Monomial, Size]:
    """Regroups an index as a sum of (part that holds variables) * (size)."""
    groups: dict[Monomial, list[tuple[Monomial, int]]] = {}
    for monomial, c in terms(size).items():
        varying = tuple(atom for atom in monomial if atom.variables)
        groups.setdefault(varying, []).append((tuple(atom for atom in monomial if not atom.variables), c))
    return {varying: _collect(parts) for varying, parts in groups.items()}


def stride(index: Size, name: str) -> Size | None:
    """How far the index moves for each step of a variable, if that is always the same."""
    step: Size = 0
    for varying, coefficient in coefficients(index).items():
        if any(each.name == name for atom in varying for each in atom.variables):
            if len(varying) > 1 or not isinstance(varying[0], Variable):
                return None
            step = coefficient
    return step


def is_multiple(size: Size, divisor: int) -> bool:
    """Whether it is a multiple for all values."""
    return all(c % divisor == 0 for c in terms(size).values())


def bounds(index: Size) -> tuple[Size, Size] | None:
    """Sizes that the index stays between, inclusive, as its variables run."""
    low: Size = 0
    high: Size = 0
    for varying, coefficient in coefficients(index).items():
        ends: tuple[Size, Size] | None = (1, 1)
        if varying:
            atom = varying[0]
            ends = atom.bounds if isinstance(atom, Quotient) else (0, atom.extent - 1)  # type: ignore[attr-defined]
        if ends is None or len(varying) > 1:
            return None
        if varying and not never_negative(coefficient):
            if not never_negative(-coefficient):
                return None
            ends = ends[1], ends[0]
        low, high = low + coefficient * ends[0], high + coefficient * ends[1]
    return low, high


def magnitude(index: Size) -> Size:
    """A size that bounds its terms and all their partial sums. Terms cancel, so the index may stay far below it."""

    def of_atom(atom: Atom) -> Size:
        return (
            atom.extent if isinstance(atom, Variable) else atom.magnitude if isinstance(atom, Quotient) else atom.expr
        )

    return total(product(map(of_atom, monomial)) * abs(c) for monomial, c in terms(index).items())


def divisions(index: Size) -> int:
    """How many a kernel spells out to compute it."""
    quotients = (atom for monomial in terms(index) for atom in monomial if isinstance(atom, Quotient))
    return sum(1 + divisions(each.numerator) for each in quotients if each.variables)


def never_negative(size: Size) -> bool:
    """Whether it is provably at least zero, for all values."""
    if variables(size):
        ends = bounds(size)
        return ends is not None and never_negative(ends[0])
    least = _least(size)
    return least is not None and least >= 0


def _least(size: Size) -> int | None:
    if isinstance(size, int):
        return size
    if any(atom.least is None for monomial in size.terms for atom in monomial):
        return None
    if size.terms[max(size.terms, key=len)] < 0:
        return None
    # With each atom counted from its own lower bound, positive coefficients leave the constant as the minimum.
    shifted = terms(total(product(atom.expr + (atom.least or 0) for atom in m) * c for m, c in size.terms.items()))
    return shifted.get((), 0) if all(c >= 0 for monomial, c in shifted.items() if monomial) else None


def _not_negative(size: Size) -> bool:
    scope = scope_of(size)
    return scope.not_negative(size) if scope else size >= 0


def _collect(parts: Iterable[tuple[Monomial, int]]) -> Size:
    summed: dict[Monomial, int] = {}
    for monomial, c in parts:
        summed[monomial] = summed.get(monomial, 0) + c
    if not all(summed.values()):
        summed = {monomial: c for monomial, c in summed.items() if c}
    return Expr(summed) if any(summed) else summed.get((), 0)


def _bracket(size: Size) -> str:
    return str(size) if isinstance(size, int) or str(size).isalnum() else f"({size})"


def _exact_quotient(numerator: Size, denominator: Size) -> Size | None:
    def leading(size: Size) -> tuple[Monomial, int]:
        return max(terms(size).items(), key=lambda term: (len(term[0]), term[0]))

    divisor, scale = leading(denominator)
    quotient: Size = 0
    while numerator != 0:
        monomial, c = leading(numerator)
        if c % scale or Counter(divisor) - Counter(monomial):
            return None
        step = _collect([(tuple(sorted((Counter(monomial) - Counter(divisor)).elements())), c // scale)])
        quotient, numerator = quotient + step, numerator - step * denominator
    return quotient


def _split(numerator: Size, denominator: Size) -> tuple[Size, Size]:
    """Takes out the plain multiples of the denominator: (quotient, what is left)."""
    if isinstance(denominator, int):
        whole = _collect((m, c // denominator) for m, c in terms(numerator).items() if not m or c % denominator == 0)
    else:
        parts = ((varying, _exact_quotient(c, denominator)) for varying, c in coefficients(numerator).items())
        whole = total(_collect([(varying, 1)]) * c for varying, c in parts if c is not None)
    return whole, numerator - whole * denominator


def _below(index: Size, limit: Size) -> bool:
    ends = bounds(index)
    return ends is not None and never_negative(ends[0]) and never_negative(limit - 1 - ends[1])


def _floor_divide(numerator: Size, denominator: Size) -> Size:
    if denominator == 1:
        return numerator
    if isinstance(denominator, int) and denominator < 0:
        return -numerator // -denominator
    whole, rest = _split(numerator, denominator)
    if _below(rest, denominator):
        return whole

    # (g*a + b) // (g*d) is a // d when 0 <= b < g.
    content = math.gcd(*terms(denominator).values())
    for varying, coefficient in coefficients(rest).items():
        common = math.gcd(content, *(c for monomial, c in terms(coefficient).items() if monomial or varying))
        for factor in (coefficient, common) if varying and isinstance(coefficient, Expr) else (common,):
            smaller = _exact_quotient(denominator, factor)
            if factor != 1 and smaller not in (None, 1) and never_negative(factor):
                coarse, fine = _split(rest, factor)
                if _below(fine, factor):
                    return whole + coarse // smaller

    # (a // e + c) // d is (a + c*e) // (e*d).
    match [term for term in terms(rest).items() if term[0]]:
        case [((Quotient() as inner,), 1)]:
            offset = terms(rest).get((), 0) * inner.denominator
            return whole + (inner.numerator + offset) // (inner.denominator * denominator)
    return whole + Quotient(rest, denominator).expr
