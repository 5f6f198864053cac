"""The cells of recurrent layers, with their gates in ONNX's order."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from clinfer.ir.value import Value, where
from clinfer.nn.activations import clip
from clinfer.nn.recurrent import Cell, Terms

Function: TypeAlias = Callable[[Value], Value]


class Activations:
    """A cell's functions for each direction, and a limit on what goes into a gate."""

    def __init__(self, by_direction: Sequence[Sequence[Function]], limit: float | None) -> None:
        self._first, self._second, self._limit = by_direction[0], by_direction[-1], limit

    def gate(self, number: int, terms: Terms, x: Value) -> Value:
        return self.unlimited(number, terms, x if self._limit is None else clip(x, -self._limit, self._limit))

    def unlimited(self, number: int, terms: Terms, x: Value) -> Value:
        first, second = self._first[number], self._second[number]
        return first(x) if first is second else where(terms.is_second_direction, second(x), first(x))


def plain(functions: Activations) -> Cell:
    return Cell([(range(1), lambda terms: [functions.gate(0, terms, terms.inputs[0] + terms.products[0])])])


def lstm(functions: Activations, peepholes: Sequence[Value], *, is_coupled: bool) -> Cell:
    """Gates i, o, f and c; states h and c. If the gates are coupled, it forgets as much as it takes in."""

    def step(terms: Terms) -> list[Value]:
        def gate(name: str, memory: Value) -> Value:
            total = terms.inputs["iofc".index(name)] + terms.products["iofc".index(name)]
            total = total + terms.parameters[name] * memory if name in terms.parameters else total
            return functions.gate(name == "c", terms, total)

        memory = terms.states[1]
        taken = gate("i", memory)
        memory = (1 - taken if is_coupled else gate("f", memory)) * memory + taken * gate("c", memory)
        return [gate("o", memory) * functions.unlimited(2, terms, memory), memory]

    return Cell([(range(4), step)], dict(zip("iof", peepholes, strict=False)))


def gru_reset_after(functions: Activations, hidden_bias: Value) -> Cell:
    """Gates z, r and h. The reset gate scales the product and `hidden_bias`, as in PyTorch."""

    def step(terms: Terms) -> list[Value]:
        kept, reset = (functions.gate(0, terms, terms.inputs[n] + terms.products[n]) for n in (0, 1))
        new = functions.gate(1, terms, terms.inputs[2] + reset * (terms.products[2] + terms.parameters["bias"]))
        return [(1 - kept) * new + kept * terms.states[0]]

    return Cell([(range(3), step)], {"bias": hidden_bias})


def gru_reset_before(functions: Activations) -> Cell:
    """The reset gate scales the state before the last product, which so has to wait. Two more states bridge that."""

    def open_gates(terms: Terms) -> list[Value]:
        kept, reset = (functions.gate(0, terms, terms.inputs[n] + terms.products[n]) for n in (0, 1))
        return [reset * terms.states[0], terms.states[0], kept]

    def update(terms: Terms) -> list[Value]:
        _, old, kept = terms.states
        return [(1 - kept) * functions.gate(1, terms, terms.inputs[2] + terms.products[2]) + kept * old, old, kept]

    return Cell([(range(2), open_gates), (range(2, 3), update)])
