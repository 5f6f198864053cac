"""Recognises atan2, which ONNX lacks, in the form that PyTorch exports it.

That form gives -pi on the negative real axis, where the function that the model was trained with gives +pi. The first
bin of a real signal's spectrum lies exactly there whenever it is negative, so a vocoder's phase would flip.
"""

import math

from clinfer.ir import primitives as p
from clinfer.ir.graph import Graph
from clinfer.ir.value import Value, apply
from clinfer.passes.patterns import Step, number


def run(graph: Graph) -> Graph:
    return graph.rewrite(lambda value, _: (_as_atan2(value) if value.op == p.Map("where") else None) or value)


def _as_atan2(value: Value) -> Value | None:
    match Step(value):
        case Step("where", [Step("less", [x, zero]), Step("where", [Step("less", [other_zero, y]), up, down]), atan]):
            is_turned = _is_half_turn(up, "add", atan) and _is_half_turn(down, "sub", atan)
            match atan:
                case Step("atan", [Step("div", [above, below])]) if (above.value, below.value) == (y.value, x.value):
                    if is_turned and number(zero.seen) == number(other_zero.seen) == 0:
                        return apply("atan2", y.value, x.value).broadcast_to(value.shape)
    return None


def _is_half_turn(step: Step, function: str, start: Step) -> bool:
    if step.function != function or step.operands[0].value is not start.value:
        return False
    return math.isclose(
        number(step.operands[1].seen) or 0, math.pi, rel_tol=1e-3 if start.value.dtype.itemsize < 4 else 1e-7
    )
