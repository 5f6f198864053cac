"""Recurrent layers. The input's product is one matrix product for all steps; the rest is a `Recurrent` primitive.

D counts directions, T steps, B rows, G gates and H units.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import INT8, INT32
from clinfer.ir.value import Value, apply, full, iota, placeholder, where
from clinfer.ir.views import narrow, pad_axis
from clinfer.nn import quantized
from clinfer.nn.activations import clip

_WIDEST_VECTOR = 16  # units are padded to a multiple of this, so that kernels have no ragged edge


@dataclass(frozen=True)
class Weights:
    """[D, K, G, H]: floats, or int8 whose real values are (values - zero) * scale, with those two as [D, 1, G, H]."""

    values: Value
    scale: Value | None = None
    zero: Value | None = None
    sums: Value | None = None  # of int8 values, over K

    def quantized(self) -> "Weights":
        """With a scale for each column, and no zero."""
        largest = build.reduce("max", apply("abs", self.values), [1])
        scale = where(largest > 0, largest / 127, 1)
        values, sums = quantized.quantize_weights(self.values, 1 / scale, 1)
        return Weights(values, scale, None, sums)


@dataclass
class Terms:
    """The scalars that a cell computes with, for one unit of one row."""

    inputs: list[Value]  # for each gate, the input's product plus the bias
    products: Mapping[int, Value]  # for each gate of this stage, state 0's product
    states: list[Value]
    parameters: Mapping[str, Value]
    is_second_direction: Value


@dataclass(frozen=True)
class Cell:
    """For each stage, the gates that it multiplies by and its new states; and values [D, H] that those need."""

    stages: Sequence[tuple[range, Callable[[Terms], Sequence[Value]]]]
    parameters: Mapping[str, Value] = field(default_factory=dict)


def run_layer(
    x: Value, weights: Weights, recurrence: Weights, bias: Value, cell: Cell,
    initial: Sequence[Value], lengths: Value | None, is_reversed: Sequence[bool],
) -> tuple[Value, list[Value]]:  # fmt: skip
    """From x [T, B, K], bias [D, G, H] and states [D, B, H]: state 0 at each step [T, D, B, H], and the last states."""
    (steps, rows, _), (directions, _, units) = x.shape, bias.shape
    if 0 in (steps, rows, units):
        return full([steps, directions, rows, units], 0, x.dtype), list(initial)
    if lengths is not None:
        lengths = build.require(lengths, (lengths >= 0) & (lengths <= steps), "a sequence length is out of range")
    stages, matrices, parameters = _recurrence(cell, recurrence, len(initial), x)
    inputs = [
        _project(x, weights) + _padded(bias),
        _padded(matrices.values),
        _padded(parameters),
        _padded(build.concat([state.reshape([1, *state.shape]) for state in initial], 0)),
        full([rows], steps, INT32) if lengths is None else clip(lengths, 0, steps).cast(INT32),
        *([_padded(matrices.sums)] if matrices.sums else []),
    ]
    op = p.Recurrent(stages, tuple(is_reversed), int(units))
    whole = Value(op, inputs, [steps, directions, rows, inputs[0].shape[-1]], x.dtype)
    sequence, last = (narrow(part, 3, 0, units) for part in build.parts(whole))
    return sequence, [narrow(last, 0, n, 1).reshape(last.shape[1:]) for n in range(len(initial))]


def _padded(value: Value) -> Value:
    return pad_axis(value, value.rank - 1, 0, -value.shape[-1] % _WIDEST_VECTOR)


def _project(x: Value, weights: Weights) -> Value:
    """[T, B, D, G, H]"""
    directions, _, gates, units = _padded(weights.values).shape

    def columns(value: Value) -> Value:
        return _padded(value).permute([1, 0, 2, 3]).reshape([value.shape[1], directions * gates * units])

    if weights.scale is None:
        y = build.matmul(x, columns(weights.values))
    else:
        bytes_, scale, zero = quantized.quantize_by_range(x, range(x.rank))
        zeros, sums = (each and columns(each) for each in (weights.zero, weights.sums))
        whole = quantized.integer_product(bytes_, zero, columns(weights.values), zeros, sums)
        y = whole.cast(x.dtype) * scale * columns(weights.scale)
    return y.reshape([*x.shape[:2], directions, gates, units])


def _recurrence(cell: Cell, weights: Weights, states: int, x: Value) -> tuple[tuple[p.Stage, ...], Weights, Value]:
    """The cell as the primitive takes it: its stages, weights [D, G, K, H] with their sums, and parameters."""
    directions, depth, gates, units = weights.values.shape
    table: list[Value] = []

    def scalars(name: str, number: int) -> list[Value]:
        return [placeholder(f"{name}[{n}]", (), x.dtype) for n in range(number)]

    def parameter(value: Value) -> Value:
        table.append(value.cast(x.dtype).broadcast_to([directions, units]).reshape([directions, 1, units]))
        return scalars("parameter", len(table))[-1]

    def of_gate(value: Value, gate: int) -> Value:
        return parameter(narrow(value, 2, gate, 1).reshape([directions, units]))

    has_zero = weights.zero is not None and not quantized.is_known_zero(weights.zero)
    if has_zero:  # one more gate, of ones, gives the sum of the state, by which the zero is taken out
        assert len(cell.stages) == 1
        ones = full([directions, depth, 1, units], 1, INT8)
        weights = replace(weights, values=build.concat([weights.values, ones], 2), sums=None)

    named = {name: parameter(value) for name, value in cell.parameters.items()}
    is_second = parameter(iota(directions).reshape([directions, 1])) > 0
    stages = []
    for used, compute in cell.stages:
        raw = scalars("product", len(used) + has_zero)
        products = dict(zip(count(used.start), raw))
        for gate in used:
            if has_zero and weights.zero:
                products[gate] -= raw[-1] * of_gate(weights.zero, gate)
            if weights.scale:
                products[gate] *= of_gate(weights.scale, gate)
        terms = Terms(scalars("input", int(gates)), products, scalars("state", states), named, is_second)
        stages.append(p.Stage(range(used.start, used.stop + has_zero), tuple(compute(terms))))

    values, sums = weights.values, None
    if weights.scale:
        sums = (weights.sums or build.reduce("add", values.cast(INT32), [1])).reshape(
            [directions, values.shape[2], units]
        )
        values = quantized.as_words(values, 1)
    return tuple(stages), Weights(values.permute([0, 2, 1, 3]), sums=sums), build.concat(table, 1)
