"""Moves a constant factor from an operand of a matrix product to its result, where the epilogue applies it free.

Exporters scale attention's queries and keys before multiplying them, which would cost a kernel each.
"""

from clinfer.ir import primitives as p
from clinfer.ir.graph import Graph
from clinfer.ir.value import Value
from clinfer.ir.views import is_view
from clinfer.passes.patterns import number

# A factor far from 1 may be there to keep the products in range.
_SAFE_FACTORS = 2.0**-8, 2.0**8


def run(graph: Graph) -> Graph:
    return graph.rewrite(lambda value, _: _hoist(value))


def _hoist(value: Value) -> Value:
    if not isinstance(value.op, p.MatMul) or len(value.inputs) > 2 or value.dtype.kind != "f":
        return value
    (a, a_factor), (b, b_factor) = map(_unscaled, value.inputs)
    return value if (a, b) == value.inputs else value.with_inputs([a, b]) * (a_factor * b_factor)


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
