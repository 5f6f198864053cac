"""Moves a constant factor from an operand of a matrix product to its weights, or else to its epilogue.

Exporters scale attention's queries and keys before multiplying them, which would cost a kernel each.
"""

from clinfer.ir import primitives as p
from clinfer.ir.graph import Graph
from clinfer.ir.value import Value, scalar
from clinfer.ir.views import is_view
from clinfer.passes.fold_affine import scaled_within_range
from clinfer.passes.patterns import number
from clinfer.runtime.target import Target

# A factor far from 1 may be there to keep the products in range.
_SAFE_FACTORS = 2.0**-8, 2.0**8


def run(graph: Graph, target: Target) -> Graph:
    return graph.rewrite(lambda value, _: _hoist(value, target))


def _hoist(value: Value, target: Target) -> Value:
    if not isinstance(value.op, p.MatMul) or len(value.inputs) > 2 or value.dtype.kind != "f":
        return value
    (a, a_factor), (b, b_factor) = map(_unscaled, value.inputs)
    if (a, b) == value.inputs:
        return value
    if not b.is_constant:
        return value.with_inputs([a, b]) * (a_factor * b_factor)
    # Weights take it for nothing, and then no sum is larger than the model's own. Only fp16 must hold the operand.
    scaled = target.precision != "fp16" and scaled_within_range(b, "mul", scalar(a_factor, b.dtype), target)
    return value.with_inputs([a, scaled]) if scaled else value


def _unscaled(operand: Value) -> tuple[Value, float]:
    views, base = _through_views(operand)
    if not operand.is_constant and base.op in (p.Map("mul"), p.Map("div")):
        for side in (0, 1) if base.op == p.Map("mul") else (0,):
            factor = number(base.inputs[1 - side])
            if factor and _SAFE_FACTORS[0] <= abs(factor) <= _SAFE_FACTORS[1]:
                unscaled = base.inputs[side]
                for view in reversed(views):
                    unscaled = view.with_inputs([unscaled])
                return unscaled, factor if base.op == p.Map("mul") else 1 / factor
    return operand, 1.0


def _through_views(value: Value) -> tuple[list[Value], Value]:
    views = []
    while is_view(value) and getattr(value.op, "fill", None) is None:
        views.append(value)
        value = value.inputs[0]
    return views, value
