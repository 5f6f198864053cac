"""Gathering and scattering by whole coordinates, and masks made from positions."""

from clinfer.errors import InputError, ModelError
from clinfer.frontends.onnx.registry import Sizes, operator
from clinfer.frontends.onnx.tensors import element_type
from clinfer.ir import build
from clinfer.ir.dtypes import INT64
from clinfer.ir.expr import product
from clinfer.ir.sizes import same_shape, show
from clinfer.ir.value import Value, apply, common_type, full, iota, require_shape, where
from clinfer.ir.views import along_axis, narrow, replaced
from clinfer.nn.reductions import arg_extreme


def _positions_along(x: Value, axis: int) -> Value:
    return along_axis(iota(x.shape[axis]), x.axis(axis), x.rank)


def _as_rows(x: Value, indices: Value, batch: int) -> tuple[Value, Value, tuple[int, ...]]:
    """x as [batch, addressed, rest], each index's row for all of the rest, and the axes of the rest."""
    depth = int(indices.shape[-1])
    if batch + depth > x.rank or not same_shape(x.shape[:batch], indices.shape[:batch]):
        raise InputError(f"indices of shape {show(indices.shape)} do not fit data of shape {show(x.shape)}")
    rows = full(indices.shape[:-1], 0, INT64)
    for place, size in enumerate(x.shape[batch : batch + depth]):
        at = narrow(indices, indices.rank - 1, place, 1).reshape(rows.shape).cast(INT64)
        at = build.require(at, (at >= -size) & (at < size), "an index is out of range")
        rows = rows * size + where(at < 0, at + size, at)
    flat = x.reshape(
        [product(each) for each in (x.shape[:batch], x.shape[batch : batch + depth], x.shape[batch + depth :])]
    )
    rows = rows.reshape([flat.shape[0], product(indices.shape[batch:-1]), 1])
    return flat, rows.broadcast_to(replaced(rows.shape, 2, flat.shape[2])), tuple(range(batch + depth, x.rank))


@operator("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    flat, rows, rest = _as_rows(x, indices, batch_dims)
    return build.gather(flat, rows, 1).reshape([*indices.shape[:-1], *(x.shape[axis] for axis in rest)])


@operator("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    flat, rows, rest = _as_rows(x, indices, 0)
    require_shape(updates, [*indices.shape[:-1], *(x.shape[axis] for axis in rest)], "the updates")
    return scatter_elements(flat, rows, updates.reshape(rows.shape), axis=1, reduction=reduction).reshape(x.shape)


@operator("ScatterElements")
@operator("Scatter")
def scatter_elements(x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none") -> Value:
    if reduction in ("none", "add", "mul", "max", "min"):
        return build.scatter(x, indices, updates, axis, None if reduction == "none" else reduction)
    if reduction != "mean":
        raise ModelError(f"the reduction {reduction!r} is not known")
    wide = x.dtype if x.dtype.kind == "f" or x.dtype.itemsize == 8 else INT64
    sums = build.scatter(x.cast(wide), indices, updates.cast(wide), axis, "add")
    counts = build.scatter(full(x.shape, 1, INT64), indices, full(updates.shape, 1, INT64), axis, "add").cast(wide)
    mean = sums / counts
    return (mean if wide.kind == "f" else mean - (apply("rem", sums, counts) < 0).cast(wide)).cast(x.dtype)


@operator("TensorScatter")
def tensor_scatter(
    cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    at = _positions_along(update, axis) + (0 if starts is None else along_axis(starts, 0, cache.rank))
    at = apply("rem", at, cache.shape[axis]) if mode == "circular" else at
    common_type([cache, update])
    return build.write(cache, build.inline(at, *filter(None, [starts])), update, axis)


@operator("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    time, lengths = _positions_along(x, time_axis), along_axis(lengths, batch_axis, x.rank)
    return build.gather(x, where(time < lengths, lengths - 1 - time, time).broadcast_to(x.shape), time_axis)


@operator("OneHot")
def one_hot(indices: Value, depth: Sizes, values: Value, *, axis: int = -1) -> Value:
    count = int(depth[0]) if isinstance(depth[0], float) else depth[0]
    axis = axis + indices.rank + 1 if axis < 0 else axis
    at = indices.cast(INT64).reshape([*indices.shape[:axis], 1, *indices.shape[axis:]])
    is_hot = apply("equal", where(at < 0, at + count, at), along_axis(iota(count), at.axis(axis), at.rank))
    return where(is_hot, *(narrow(values, 0, place, 1).reshape([]) for place in (1, 0)))


@operator("Trilu")
def triangle(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    diagonal, first = _positions_along(x, -1) - _positions_along(x, -2), 0 if k is None else k.reshape([])
    return where(diagonal >= first if upper else diagonal <= first, x, 0)


@operator("EyeLike")
def eye_like(x: Value, *, dtype: int = 0, k: int = 0) -> Value:
    return apply("equal", _positions_along(x, 1) - _positions_along(x, 0), k).cast(
        element_type(dtype) if dtype else x.dtype
    )


@operator("Hardmax", since=13)
def hardmax(x: Value, *, axis: int = -1) -> Value:
    return apply("equal", arg_extreme("max", x, axis), _positions_along(x, axis)).cast(x.dtype)


@operator("Hardmax")
def hardmax_flattened(x: Value, *, axis: int = 1) -> Value:
    return hardmax(x.reshape([product(x.shape[: x.axis(axis)]), product(x.shape[x.axis(axis) :])])).reshape(x.shape)
