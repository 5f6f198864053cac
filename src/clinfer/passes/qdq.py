"""Computes a matrix product or a convolution of two dequantised operands in integers, and scales its result instead.

Constant weights then stay bytes.
"""

from dataclasses import dataclass

from clinfer.ir import primitives as p
from clinfer.ir import views
from clinfer.ir.dtypes import FLOAT32, FLOAT64, INT8, INT32, UINT8
from clinfer.ir.expr import depends_on, product
from clinfer.ir.graph import Graph
from clinfer.ir.indexing import axes_of
from clinfer.ir.value import Value, constant
from clinfer.nn import quantized

_LONGEST_EXACT_SUM = 2**31 // 255**2  # more products of bytes than this could overflow int32


@dataclass(frozen=True)
class _Quantized:
    """The scale and the zero have size 1 along each axis on which they do not vary."""

    codes: Value
    scale: Value
    zero: Value | None

    def is_uniform(self, *axes: int) -> bool:
        return all(each.shape[axis] == 1 for each in (self.scale, self.zero) if each for axis in axes)


def run(graph: Graph) -> Graph:
    return graph.rewrite(lambda value, _: _in_integers(value) or value)


def _in_integers(layer: Value) -> Value | None:
    if not isinstance(layer.op, p.MatMul | p.Conv) or layer.is_constant or layer.dtype == FLOAT64:
        return None
    a, b = (_quantized(each) for each in layer.inputs[:2])
    if a is None or b is None or 0 in a.codes.shape + b.codes.shape:
        return None
    if isinstance(layer.op, p.Conv):
        axis, depth = 1, product(b.codes.shape[1:])
        if depth > _LONGEST_EXACT_SUM or not (a.is_uniform(*range(layer.rank)) and b.is_uniform(*range(1, layer.rank))):
            return None
        sums = quantized.integer_conv(a.codes, a.zero, b.codes, b.zero, layer.op.window, layer.op.groups)
        scale = a.scale * views.along_axis(b.scale, 1, layer.rank)
    else:
        axis, depth = layer.rank - 1, a.codes.shape[-1]
        if depth > _LONGEST_EXACT_SUM or not (a.is_uniform(-1) and b.is_uniform(-2)):
            return None
        sums, scale = quantized.integer_product(a.codes, a.zero, b.codes, b.zero), a.scale * b.scale
    result = (sums.cast(FLOAT32) * scale).cast(layer.dtype)
    return result + views.along_axis(layer.inputs[2], axis, layer.rank) if layer.inputs[2:] else result


def _quantized(operand: Value) -> _Quantized | None:
    """The parts of a view of what `quantized.dequantize` made from bytes."""
    chain = []
    while views.is_view(operand) and getattr(operand.op, "fill", None) is None:
        chain.append(operand)
        operand = operand.inputs[0]
    if operand.op == p.Cast() and operand.dtype.itemsize == 2 and not quantized.is_integer(operand.dtype):
        operand = operand.inputs[0]
    if operand.op != p.Map("mul") or operand.dtype != FLOAT32 or operand.inputs[0].op != p.Cast():
        return None
    steps, scale = operand.inputs[0].inputs[0], operand.inputs[1]
    wide, zero = steps.inputs if steps.op == p.Map("sub") else (steps, None)
    if wide.op != p.Cast() or wide.dtype != INT32:
        return None
    codes = wide.inputs[0]
    if codes.dtype.itemsize != 1 or not quantized.is_integer(codes.dtype) or not _fits(zero, codes):
        return None

    def viewed(value: Value) -> Value:
        for view in reversed(chain):
            value = Value(view.op, [value], view.shape, value.dtype)
        return value

    codes = codes if codes.dtype == UINT8 else codes.cast(INT8)
    factors, zeros = _without_repeats(viewed(scale)), zero and _without_repeats(viewed(zero))
    return _Quantized(viewed(codes), factors, zeros)


def _fits(zero: Value | None, codes: Value) -> bool:
    """Whether the zero is a code itself, which arithmetic that only looks like a dequantisation need not have."""
    if zero is None:
        return True
    base = views.base_of(zero)
    if isinstance(base.op, p.Constant):
        return bool((base.op.array.astype(codes.dtype) == base.op.array).all())
    return base.op == p.Cast() and base.inputs[0].dtype == codes.dtype


def _without_repeats(value: Value) -> Value:
    """Undoes a broadcast."""
    found = views.access(value, axes_of(value.shape))
    base = found.base
    if found.conditions:
        return value
    if isinstance(base.op, p.Constant) and base.size and (base.op.array == base.op.array.flat[0]).all():
        return constant(base.op.array.flat[0], base.dtype).reshape([1] * value.rank)
    shape = [size if depends_on(found.offset, f"i{axis}") else 1 for axis, size in enumerate(value.shape)]
    return base.reshape([base.size]).reindex(shape, [found.offset])
