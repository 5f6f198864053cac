"""On a GPU, tiles of rows that each take a matrix are the batches of a `gemm`, whose loader gathers and decodes."""

from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT32
from clinfer.ir.indexing import axes_of
from clinfer.ir.value import Value
from clinfer.kernels import gemm
from clinfer.kernels.group import Group
from clinfer.kernels.launch import Launch
from clinfer.nn.indexing import take
from clinfer.runtime.target import Target


def emit(group: Group, target: Target) -> Launch:
    assert group.anchor is not None
    x, stack, tiles = group.anchor.inputs
    (count, _), (_, columns, depth) = tiles.shape, stack.shape
    matrices, used_rows = (tiles.reindex([count], [*axes_of([count]), column]) for column in (0, 1))
    a = x.reshape([count, x.shape[0] // count, depth])
    b = build.inline(take(stack, matrices, 0, clamps=True), stack, tiles).permute([0, 2, 1])
    product = Value(p.MatMul(), [a, b], [*a.shape[:2], columns], FLOAT32)
    product.origin = group.anchor.origin
    launch = gemm.emit(Group(product, {product}, product, used_rows=used_rows), target)
    return launch.using({product: group.result})
