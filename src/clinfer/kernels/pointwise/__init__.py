"""Elementwise arithmetic, gathers and copies, in the order in which the result lies in memory."""

from clinfer.codegen.hooks import Hook
from clinfer.ir.expr import Size, ceil_div, product
from clinfer.ir.indexing import unflatten
from clinfer.ir.value import Value
from clinfer.kernels.group import Group
from clinfer.kernels.launch import Launch
from clinfer.kernels.vectors import lanes_for
from clinfer.runtime.target import Target

_CPU_VECTORS_PER_ITEM = 256  # enough to hide the runtime's cost of starting a work-item


def emit(group: Group, target: Target, destination: Value | None = None) -> Launch:
    """The result is stored as the `destination` is, if there is one."""
    result = destination or group.result
    order = [axis for axis in result.order or range(result.rank) if result.shape[axis] != 1]
    innermost = result.shape[order[-1]] if order else 1
    if len(order) > 1 and not (isinstance(innermost, int) and innermost % target.lanes == 0):
        # One long row has a single remainder, where many short ones have one each.
        launch, is_contiguous = _emit(group, target, result, [], order)
        if is_contiguous:
            return launch
    return _emit(group, target, result, order[:-1], order[-1:])[0]


def fill(destination: Value, contents: Value, target: Target) -> Launch:
    """Copies a stored value, or a view of one, into memory that a later launch goes on to change."""
    copy = contents.copy()
    copy.origin = destination.origin
    return emit(Group(copy, {copy}), target, destination)


def _emit(
    group: Group, target: Target, result: Value, row_axes: list[int], column_axes: list[int]
) -> tuple[Launch, bool]:
    shape, signature = result.shape, group.signature(target, result=result)
    row_shape, column_shape = [shape[axis] for axis in row_axes], [shape[axis] for axis in column_axes]
    rows, columns = product(row_shape), product(column_shape)
    lanes = lanes_for(columns, target)
    axes = {"row": rows, "column": columns}
    hook = Hook(signature, "compute", axes, vector="column", lanes=lanes, computed=group.computed)
    row, column = hook.index
    at = dict(zip(row_axes + column_axes, unflatten(row, row_shape) + unflatten(column, column_shape), strict=True))
    code = group.store(hook, tuple(at.get(axis, 0) for axis in range(len(shape))))

    vectors = ceil_div(columns, lanes)
    settings: dict[str, Size] = {"ROWS": rows, "VECTORS": vectors}
    if target.is_cpu:
        width = min(vectors, _CPU_VECTORS_PER_ITEM) if isinstance(vectors, int) else _CPU_VECTORS_PER_ITEM
        height = _CPU_VECTORS_PER_ITEM // width if isinstance(vectors, int) else 8
        settings |= {"BLOCK_ROWS": height, "BLOCK_VECTORS": width}
        groups = ceil_div(rows, height) * ceil_div(vectors, width)
    else:
        groups = ceil_div(rows * vectors, target.group_size)
    launch = group.launch(
        signature, f"pointwise/{target.schedule}.cl", [code], settings,
        groups=groups, group_size=target.group_size, schedule=f"{lanes} lanes", local_bytes=0,
    )  # fmt: skip
    return launch, not hook.body.lane_loops
