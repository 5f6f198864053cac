"""Ensembles of decision trees. A step down a tree waits for two loads, so a work-item takes several walks at once."""

import math

from clinfer.codegen import scalars
from clinfer.ir import primitives as p
from clinfer.ir.expr import ceil_div
from clinfer.ir.functions import identity
from clinfer.kernels.group import Group
from clinfer.kernels.launch import Launch
from clinfer.runtime.target import Target

_WIDEST = 16  # of a leaf's values that one work-item folds
_TYPICAL_DEPTH = 12


def emit(group: Group, target: Target) -> Launch:
    op, (keys, nodes, roots, leaves), (result,) = group.result.op, group.result.inputs, group.parts
    assert isinstance(op, p.Forest)
    signature = group.signature(target, result=result)
    signature.read_plainly(keys=keys, nodes=nodes, roots=roots, leaves=leaves)
    (rows, groves, _), trees, width = result.shape, int(roots.shape[1]), int(leaves.shape[1])
    walks = 8 if target.is_cpu else 4
    own_rows = walks if target.is_cpu and rows != 1 else 1
    own_width, row_blocks = min(width, _WIDEST), ceil_div(rows, own_rows)
    terms = [scalars.Term(name, leaves.dtype) for name in ("(a)", "(b)")]
    settings = {
        "KEY": signature.type(keys.dtype), "SCALAR": signature.type(leaves.dtype), "ROWS": rows, "GROVES": groves,
        "COLUMNS": keys.shape[1], "TREES": trees, "WIDTH": width, "ROW_BLOCKS": row_blocks, "OWN_ROWS": own_rows,
        "OWN_TREES": math.gcd(trees, walks // own_rows), "OWN_WIDTH": own_width,
        "IDENTITY": scalars.literal(identity(op.function, leaves.dtype), leaves.dtype).code,
        "COMBINE(a, b)": f"({scalars.call(op.function, terms)})",
    }  # fmt: skip
    return group.launch(
        signature, "forest/forest.cl", [], settings,
        groups=ceil_div(row_blocks * groves * ceil_div(width, own_width), target.group_size),
        group_size=target.group_size, schedule=f"{walks} walks at once",
        operations=rows * groves * trees * (_TYPICAL_DEPTH * 16 + width),
    )  # fmt: skip
