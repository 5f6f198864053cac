"""For `precision="fp16"` on a GPU: what products read is stored in half precision. All else stays float32."""

from collections.abc import Sequence

from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT32, computed_as
from clinfer.ir.graph import Graph
from clinfer.ir.storage import is_generated
from clinfer.ir.value import Value
from clinfer.ir.views import base_of
from clinfer.kernels import project
from clinfer.runtime.target import Target

_OPERANDS = {p.MatMul: 2, p.Attention: 3, p.Depthwise: 1}  # a bias may hold masks, which no half can


def run(graph: Graph, target: Target) -> Graph:
    read = {base_of(each) for value in graph.values for each in _multiplied(value, target)}
    fixed = {base_of(each) for value in graph.values if isinstance(value.op, p.Standalone) for each in value.inputs}
    halved = set(filter(_is_computed_float, read - fixed - set(map(base_of, graph.outputs))))
    return graph.rewrite(lambda value, original: value.laid_out(value.order, is_halved=original in halved))


def _multiplied(value: Value, target: Target) -> Sequence[Value]:
    return value.inputs[: 1 if project.is_tiled(value, target) else _OPERANDS.get(type(value.op), 0)]


def _is_computed_float(value: Value) -> bool:
    is_given = value.is_constant or is_generated(value) or isinstance(value.op, p.Input | p.Part | p.Write)
    return not is_given and computed_as(value.dtype) == FLOAT32
