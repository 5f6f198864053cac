"""Operators whose output's size depends on their input's contents."""

import math

from clinfer.errors import InputError
from clinfer.frontends.onnx.registry import Truncated, operator
from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import BOOL, FLOAT32, INT64
from clinfer.ir.expr import product
from clinfer.ir.sizes import equal
from clinfer.ir.value import Value, apply, full, iota, require_shape, where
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


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Value, scores: Value, most: Value | None = None, overlap: Value | None = None, least: Value | None = None,
    *, center_point_box: int = 0,
) -> Truncated:  # fmt: skip
    images, classes, count = scores.shape
    require_shape(boxes, [images, count, 4], "boxes")
    first, second = (narrow(boxes, 2, start, 2).cast(FLOAT32) for start in (0, 2))
    first, second = (first - second / 2, first + second / 2) if center_point_box else (first, second)
    corners = build.concat([apply(extreme, first, second) for extreme in ("min", "max")], 2)

    ranked, order = top_k(where(apply("equal", scores, scores), scores, -math.inf), count, 2, largest=True)
    spread = (images, classes, count, 4)
    corners = corners.reshape([images, 1, count, 4]).broadcast_to(spread)
    corners = build.gather(corners, order.reshape([*order.shape, 1]).broadcast_to(spread), 2)
    is_candidate = ranked > least.reshape([]) if least else full(ranked.shape, True, BOOL)
    inputs = [
        corners.reshape([images * classes, count, 4]),
        build.reduce("add", is_candidate.cast(INT64), [2]).reshape([images * classes]),
        most.reshape([]) if most else full((), 0, INT64),
        overlap.reshape([]).cast(FLOAT32) if overlap else full((), 0, FLOAT32),
    ]
    (is_kept,) = build.parts(Value(p.Suppress(), inputs, [images * classes, count], BOOL))

    places, total = true_first(is_kept.reshape([scores.size]))
    columns = (
        places / (classes * count),
        apply("rem", places / count, classes),
        take(order.reshape([scores.size]), places, 0),
    )
    return Truncated(build.concat([each.reshape([scores.size, 1]) for each in columns], 1), 0, total)
