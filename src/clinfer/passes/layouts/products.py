"""Brings matrix products into the form that their kernels take, with constant weights packed."""

from clinfer.codegen.multiply import matrix_type
from clinfer.ir import primitives as p
from clinfer.ir.blocking import stored_blocked
from clinfer.ir.build import reduce
from clinfer.ir.dtypes import FLOAT16, FLOAT32, computed_as
from clinfer.ir.expr import ceil_div, is_multiple, product
from clinfer.ir.sizes import estimate
from clinfer.ir.storage import converted, in_full_precision
from clinfer.ir.value import Value
from clinfer.ir.views import base_of, in_parts, move_axis, pad_axis
from clinfer.kernels.gemm import cpu, matrix, splitting
from clinfer.kernels.gemm.tiles import Problem
from clinfer.passes.layouts.orders import Orders
from clinfer.runtime.target import Target

_MOST_SCRATCH = 1 / 128  # of the device's memory
_LEAST_ROWS = {2: 128, 4: 384}  # by the bytes of a decoded weight


def lower(value: Value, op: p.MatMul, orders: Orders, target: Target) -> Value:
    a, b, *bias = value.inputs
    batch, rows = (1, product(a.shape[:-1])) if b.rank == 2 else (product(a.shape[:-2]), a.shape[-2])
    a, b = a.reshape([batch, rows, a.shape[-1]]), b.reshape([batch, *b.shape[-2:]])
    a = in_full_precision(a) if target.is_cpu else a
    if orders.step(a, 2) is None:
        a = a.copy()
    result = batched(a, b, op, orders, target)
    return (result + bias[0] if bias else result).reshape(value.shape)


def batched(a: Value, b: Value, op: p.MatMul, orders: Orders, target: Target) -> Value:
    """[batch, M, K] times [batch, K, N]."""
    (batch, rows, _), columns = a.shape, b.shape[2]
    if (parts := _parts_of_depth(a, b, op, target)) == 1:
        return _whole(a, b, op, orders, target)
    a, b = move_axis(in_parts(a, 2, parts, 0, 16), 2, 1), in_parts(b, 1, parts, 0, 16)
    a, b = (x.reshape([batch * parts, *x.shape[2:]]) for x in (a, b))
    each = _whole(a, b, op, orders, target).reshape([batch, parts, rows, columns])
    return reduce("add", each, [1]).reshape([batch, rows, columns])


def _whole(a: Value, b: Value, op: p.MatMul, orders: Orders, target: Target) -> Value:
    batch, depth, columns = b.shape
    if b.is_constant and target.precision == "fp16" and computed_as(b.dtype) == FLOAT32:
        b = converted(b, FLOAT16)
    if target.is_cpu:
        width = cpu.panel_width(columns, b.dtype, target, depth)
        # Packing pays once a panel is used by several tiles, unless it is the only one.
        is_read_once = columns == width or (isinstance(a.shape[1], int) and a.shape[1] <= 8)
        if b.is_constant or not (is_read_once and is_multiple(columns, width) and orders.step(b, 2) == 1):
            b = stored_blocked(b, f"aCb{width}c", [batch, depth, ceil_div(columns, width) * width])
    elif b.is_constant and (kind := matrix_type(a.dtype, op.of_bytes, target)):
        b = matrix.packed(b, kind)
    elif b.is_constant:
        b = pad_axis(b, 2, 0, -columns % target.lanes).copy()
    elif _is_decoded_first(a, b, target):
        b = converted(b, FLOAT16).copy() if target.precision == "fp16" else b.copy()
    return Value(op, [a, b], [batch, a.shape[1], columns], a.dtype)


def _parts_of_depth(a: Value, b: Value, op: p.MatMul, target: Target) -> int:
    (batch, depth, columns), rows = b.shape, a.shape[1]
    parts = splitting.parts_to_fill(batch * rows * columns, depth, target)
    if parts > 1 or target.is_cpu or batch != 1 or not b.is_constant or computed_as(a.dtype) != FLOAT32:
        return parts
    problem = Problem(1, estimate(rows), estimate(columns), int(depth))
    return splitting.parts_to_even_out(problem, matrix_type(a.dtype, op.of_bytes, target), target)


def _is_decoded_first(a: Value, b: Value, target: Target) -> bool:
    """Each band of rows would decode packed weights anew. For many rows, a trip through memory is cheaper."""
    itemsize = 2 if target.precision == "fp16" else 4
    return (
        target.architecture.is_fitted
        and isinstance(base_of(b).op, p.Dequantize)
        and estimate(a.shape[1]) >= _LEAST_ROWS[itemsize]
        and estimate(b.size) * itemsize <= min(target.limits.memory * _MOST_SCRATCH, target.limits.largest_buffer)
    )
