"""Symbolic sizes and indices as integer arithmetic on the shapes of a model's inputs."""

from collections.abc import Mapping, Sequence
from functools import reduce

from clinfer.errors import ModelError
from clinfer.export.openvino.library import Node, integers, ops
from clinfer.ir.expr import Atom, Expr, Quotient, Size, Symbol, Variable, never_negative, terms, variables
from clinfer.ir.sizes import Shape


class SizeNodes:
    """Builds each size once, as an int64 vector of one element."""

    def __init__(self, inputs: Sequence[tuple[Shape, Node]]) -> None:
        self._built: dict[Size, Node] = {}
        self._vectors: dict[Shape, Node] = {}
        for shape, node in inputs:
            for axis, size in enumerate(shape):
                if isinstance(size, Expr) and size not in self._built:
                    self._built[size] = ops.gather(ops.shape_of(node), integers([axis]), integers(0))
        for size, node in list(self._built.items()):
            match [term for term in terms(size).items() if term[0]]:
                case [((Symbol() as symbol,), factor)] if symbol.expr not in self._built:
                    shifted = ops.subtract(node, integers([terms(size).get((), 0)]))
                    self._built[symbol.expr] = ops.divide(shifted, integers([factor]))

    def one(self, size: Size) -> Node:
        if size not in self._built:
            self._built[size] = self._sum(size, {})
        return self._built[size]

    def scalar(self, size: Size) -> Node:
        return integers(size) if isinstance(size, int) else ops.squeeze(self.one(size), integers([0]))

    def vector(self, sizes: Sequence[Size]) -> Node:
        key = tuple(sizes)
        if all(isinstance(size, int) for size in key):
            return integers(key)
        if key not in self._vectors:
            self._vectors[key] = ops.concat([self.one(size) for size in key], 0)
        return self._vectors[key]

    def range(self, length: Size) -> Node:
        return ops.range(integers(0), self.scalar(length), integers(1), "i64")

    def reshape(self, x: Node, shape: Sequence[Size]) -> Node:
        return ops.reshape(x, self.vector(shape), special_zero=False)

    def index(self, index: Size, rank: int) -> Node:
        """An index at each position of a shape of this rank. It has size 1 along axes that it does not depend on."""
        grid = {}
        for each in sorted(variables(index)):
            shape = [each.extent if each.name == f"i{axis}" else 1 for axis in range(rank)]
            grid[each] = self.reshape(self.range(each.extent), shape)
        return self._sum(index, grid) if grid else self.reshape(self.one(index), [1] * rank)

    def _sum(self, size: Size, grid: Mapping[Variable, Node]) -> Node:
        products = []
        for monomial, coefficient in terms(size).items():
            factors = [self._atom(atom, grid) for atom in monomial]
            factors += [integers([coefficient])] if coefficient != 1 or not factors else []
            products.append(reduce(ops.multiply, factors))
        return reduce(ops.add, products)

    def _atom(self, atom: Atom, grid: Mapping[Variable, Node]) -> Node:
        if isinstance(atom, Variable):
            return grid[atom]
        if atom.expr in self._built:
            return self._built[atom.expr]
        if isinstance(atom, Quotient):
            numerator, denominator = self._sum(atom.numerator, grid), self.one(atom.denominator)
            if not never_negative(atom.numerator):  # the CPU plugin rounds a negative quotient either way
                numerator = ops.subtract(numerator, ops.floor_mod(numerator, denominator))
            return ops.divide(numerator, denominator)
        raise ModelError(f"the size {atom} cannot be exported, since it is not a dimension of any input")
