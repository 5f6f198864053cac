"""Stores a value in the middle of a chain of views, since an index grows with each view that it passes.

A reshape after a permutation nests one division in another, and multiplies the coefficients.
"""

from collections.abc import Sequence

from clinfer.ir import primitives as p
from clinfer.ir.expr import divisions, magnitude, variable
from clinfer.ir.graph import Graph
from clinfer.ir.indexing import axes_of, flatten
from clinfer.ir.sizes import current
from clinfer.ir.value import Value
from clinfer.ir.views import chain_of, is_view, source_index

_LONGEST_CHAIN = 16
_MOST_DIVISIONS = 64


def run(graph: Graph) -> Graph:
    def rule(value: Value, _: Value) -> Value:
        chain = chain_of(value)
        if len(chain) > _LONGEST_CHAIN or (len(chain) > 1 and is_costly(chain)):
            return value.with_inputs([value.inputs[0].copy()])
        return value

    return graph.rewrite(rule)


def is_costly(path: Sequence[Value]) -> bool:
    """Whether an index that follows these steps, outermost first, takes long to compute or may outgrow 64 bits."""
    dividing = sum(map(_divides, path))
    if not dividing or (dividing == 1 and current(path[0].size) < 2**20):
        return False
    index = axes_of(path[0].shape)
    for step in path:
        if is_view(step):
            index = source_index(step, index)
        elif isinstance(step.op, p.Reduce):
            pairs = enumerate(zip(index, step.inputs[0].shape, strict=True))
            index = tuple(variable(f"reduced{n}", extent) if n in step.op.axes else at for n, (at, extent) in pairs)
    offset, size = flatten(index, path[-1].inputs[0].shape), current(path[0].size)
    # A kernel takes its own position apart too, which can multiply the terms by the size once more.
    limit = max(2**60 // max(size, 1), 16 * current(path[-1].inputs[0].size))
    return divisions(offset) > _MOST_DIVISIONS or current(magnitude(offset)) > limit


def _divides(step: Value) -> bool:
    if isinstance(step.op, p.Reshape):
        return [size for size in step.shape if size != 1] != [size for size in step.inputs[0].shape if size != 1]
    return isinstance(step.op, p.Reindex) and any(map(divisions, step.op.index))
