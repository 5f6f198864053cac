"""Operators whose output's size depends on their input's contents."""

from clinfer.errors import InputError
from clinfer.frontends.onnx.registry import Truncated, operator
from clinfer.ir import build
from clinfer.ir.dtypes import BOOL, INT64
from clinfer.ir.expr import product
from clinfer.ir.sizes import equal
from clinfer.ir.value import Value, apply, full, iota
from clinfer.ir.views import move_axis, narrow, pad_axis
from clinfer.nn.indexing import take
from clinfer.nn.scans import cumulative, true_first
from clinfer.nn.sorting import top_k


@operator("NonZero")
def non_zero(x: Value) -> Truncated:
    shape = x.shape or (1,)
    places, count = true_first(x.cast(BOOL).reshape([x.size]))
    coordinates = [apply("rem", places / product(shape[axis + 1 :]), size) for axis, size in enumerate(shape)]
    return Truncated(build.concat([each.reshape([1, x.size]) for each in coordinates], 0), 1, count)


@operator("Compress")
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Truncated:
    x, axis = (x.reshape([x.size]), 0) if axis is None else (x, x.axis(axis))
    places, count = true_first(narrow(condition, 0, 0, min(condition.size, x.shape[axis])))
    return Truncated(take(x, places, axis), axis, count)


@operator("Unique")
def unique(x: Value, *, axis: int | None = None, sorted: int = 1) -> list[Truncated | Value]:
    x, axis = (x.reshape([x.size]), 0) if axis is None else (x, x.axis(axis))
    length = x.shape[axis]
    rows = move_axis(x, axis, 0).reshape([length, product(move_axis(x, axis, 0).shape[1:])])
    if equal(rows.shape[1], 0):
        raise InputError("the slices are empty")
    order = iota(length)
    for column in reversed(range(int(rows.shape[1]))):  # stable sorts, from the last column to the first
        keys = take(narrow(rows, 1, column, 1).reshape([length]), order, 0)
        order = take(order, top_k(keys, length, 0, largest=False)[1], 0)

    def shifted(y: Value, fill: int) -> Value:
        return pad_axis(y, 0, 1, -1, fill)

    ordered = take(rows, order, 0)
    differs = build.reduce("max", ~apply("equal", ordered, shifted(ordered, 0)), [1]).reshape([length])
    is_first = differs | apply("equal", iota(length), 0)
    starts, count = true_first(is_first)
    groups, zeros = cumulative("add", is_first.cast(INT64), 0) - 1, full([length], 0, INT64)
    firsts, counts = take(order, starts, 0), build.scatter(zeros, groups, zeros + 1, 0, "add")
    if not sorted:  # by first appearance; the places past `count` stay last
        arrangement = top_k(firsts + (iota(length) >= count).cast(INT64) * length, length, 0, largest=False)[1]
        firsts, counts = take(firsts, arrangement, 0), take(counts, arrangement, 0)
        groups = take(build.scatter(zeros, arrangement, iota(length), 0), groups, 0)
    inverse = build.scatter(zeros, order, groups, 0)
    return [
        Truncated(take(x, firsts, axis), axis, count),
        Truncated(firsts, 0, count),
        inverse,
        Truncated(counts, 0, count),
    ]
