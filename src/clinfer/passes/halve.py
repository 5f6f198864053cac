"""For `precision="fp16"` on a GPU: what products read is stored in half precision. All else stays float32."""

from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT32, computed_as
from clinfer.ir.graph import Graph
from clinfer.ir.views import base_of
from clinfer.runtime.launch import is_generated

_OPERANDS = {p.MatMul: 2, p.Attention: 3, p.Depthwise: 1}  # a bias may hold masks, which no half can


def mark(graph: Graph) -> None:
    """It comes after the last rewrite."""
    read = {base_of(each) for value in graph.values for each in value.inputs[: _OPERANDS.get(type(value.op), 0)]}
    fixed = {base_of(each) for v in graph.values if isinstance(v.op, p.Standalone | p.Overwrite) for each in v.inputs}
    for value in read - fixed - set(map(base_of, graph.outputs)):
        is_given = value.is_constant or is_generated(value) or isinstance(value.op, p.Input | p.Part | p.Overwrite)
        value.is_halved = not is_given and computed_as(value.dtype) == FLOAT32
