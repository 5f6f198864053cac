"""Quantisation, and products and convolutions of bytes."""

from typing import Any

from clinfer.errors import InputError, ModelError
from clinfer.frontends.onnx import tensors
from clinfer.frontends.onnx.operators.windows import _window
from clinfer.frontends.onnx.registry import operator
from clinfer.ir import build
from clinfer.ir.dtypes import FLOAT32, UINT8
from clinfer.ir.expr import ceil_div
from clinfer.ir.indexing import axes_of
from clinfer.ir.sizes import show
from clinfer.ir.value import Value, common_type, require_shape
from clinfer.ir.views import along_axis, replaced
from clinfer.nn import quantized as nn
from clinfer.nn.linear import as_matrices


def _spread(parameter: Value, x: Value, axis: int, block_size: int, role: str) -> Value:
    """A scale or zero point for the whole tensor, each position on an axis or each block, shaped to broadcast to x."""
    if block_size < 0:
        raise ModelError(f"block_size is {block_size}, but must not be negative")
    if parameter.size == 1 and (parameter.rank <= 1 or not block_size):
        return parameter.reshape([])
    axis = x.axis(axis)
    if not block_size:
        require_shape(parameter, [x.shape[axis]], role)
        return along_axis(parameter, axis, x.rank)
    require_shape(parameter, replaced(x.shape, axis, ceil_div(x.shape[axis], block_size)), role)
    index = axes_of(x.shape)
    return parameter.reindex(x.shape, replaced(index, axis, index[axis] // block_size))


@operator("QuantizeLinear", since=10)
@operator("QuantizeLinear", domain="com.microsoft")
def quantize_linear(
    x: Value, scale: Value, zero: Value | None = None,
    *, axis: int = 1, block_size: int = 0, output_dtype: int = 0, saturate: int = 1, precision: int = 0,
) -> Value:  # fmt: skip
    dtype = tensors.element_type(output_dtype) if output_dtype else zero.dtype if zero else UINT8
    if zero and zero.dtype != dtype:
        raise ModelError(f"output_dtype is {dtype}, but the zero point is {zero.dtype}")
    if dtype.itemsize > (2 if nn.is_integer(dtype) else 1):
        raise ModelError(f"{dtype} is not a quantised type")

    def rounded(value: Value) -> Value:
        return (value.cast(tensors.element_type(precision)) if precision else value).cast(FLOAT32)

    steps = rounded(rounded(x) / _spread(rounded(scale), x, axis, block_size, "the scale"))
    zero = zero and _spread(zero, x, axis, block_size, "the zero point")
    return nn.to_codes(steps, zero, dtype, saturate=bool(saturate))


@operator("DequantizeLinear", since=10)
@operator("DequantizeLinear", domain="com.microsoft")
def dequantize_linear(
    x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Value:
    if zero:
        common_type([x, zero])
        zero = _spread(zero, x, axis, block_size, "the zero point")
    y = nn.dequantize(x, _spread(scale, x, axis, block_size, "the scale"), zero)
    return y.cast(tensors.element_type(output_dtype) if output_dtype else scale.dtype)


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Value) -> list[Value]:
    y, scale, zero = nn.quantize_by_range(x, range(x.rank))
    return [y, scale.reshape([]), zero.cast(UINT8).reshape([])]


def _per_row(parameter: Value) -> Value:
    return parameter.reshape([parameter.size, 1]) if parameter.rank == 1 else parameter


def single(parameter: Value, role: str) -> Value:
    if parameter.size != 1:
        raise InputError(f"{role} has shape {show(parameter.shape)}, but must be one number")
    return parameter.reshape([])


@operator("MatMulInteger")
def matmul_integer(a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    return as_matrices(lambda a, b: nn.integer_product(a, a_zero and _per_row(a_zero), b, b_zero), a, b)


def _scaled_product(a: Value, a_zero: Value | None, b: Value, b_zero: Value | None, scale: Value) -> Value:
    """The product of the codes less their zeros, times a float32 scale."""

    def multiply(a: Value, b: Value) -> Value:
        row_zero = a_zero and _per_row(a_zero)
        if nn.is_integer(a.dtype) and nn.is_integer(b.dtype):
            sums = nn.integer_product(a, row_zero, b, b_zero).cast(FLOAT32)
        else:
            sums = build.matmul(nn.from_codes(a, row_zero), nn.from_codes(b, b_zero))
        return sums * scale.broadcast_to(sums.shape)

    return as_matrices(multiply, a, b)


@operator("QLinearMatMul", since=10)
def qlinear_matmul(
    a: Value, a_scale: Value, a_zero: Value, b: Value, b_scale: Value, b_zero: Value, y_scale: Value, y_zero: Value
) -> Value:
    scale = _per_row(a_scale).cast(FLOAT32) * b_scale.cast(FLOAT32) / single(y_scale, "y_scale").cast(FLOAT32)
    return nn.to_codes(_scaled_product(a, a_zero, b, b_zero, scale), single(y_zero, "y_zero_point"), y_zero.dtype)


@operator("MatMulIntegerToFloat", domain="com.microsoft")
def matmul_integer_to_float(
    a: Value, b: Value, a_scale: Value, b_scale: Value,
    a_zero: Value | None = None, b_zero: Value | None = None, bias: Value | None = None,
) -> Value:  # fmt: skip
    # onnxruntime's fusion may take the two scales in either order, so a vector is always one for each column.
    y = _scaled_product(a, a_zero, b, b_zero, a_scale.cast(FLOAT32) * b_scale.cast(FLOAT32))
    return (y + bias.cast(FLOAT32) if bias else y).cast(a_scale.dtype)


@operator("DynamicQuantizeMatMul", domain="com.microsoft")
def dynamic_quantize_matmul(
    a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    codes, a_scale, a_zero = dynamic_quantize_linear(a)
    return matmul_integer_to_float(codes, b, a_scale, b_scale, a_zero, b_zero, bias)


@operator("ConvInteger", since=10)
def conv_integer(
    x: Value, weights: Value, x_zero: Value | None = None, weights_zero: Value | None = None,
    *, group: int = 1, **geometry: Any,
) -> Value:  # fmt: skip
    geometry.setdefault("kernel_shape", weights.shape[2:])
    return nn.integer_conv(x, x_zero, weights, weights_zero, _window(x, **geometry), group)


@operator("QLinearConv", since=10)
def qlinear_conv(
    x: Value, x_scale: Value, x_zero: Value, weights: Value, weights_scale: Value, weights_zero: Value,
    y_scale: Value, y_zero: Value, bias: Value | None = None, **attributes: Any,
) -> Value:  # fmt: skip
    sums = conv_integer(x, weights, x_zero, weights_zero, **attributes)
    if bias:
        require_shape(bias, weights.shape[:1], "the bias")
        sums = sums + along_axis(bias, 1, x.rank)
    scale = single(x_scale, "x_scale") * _spread(weights_scale, sums, 1, 0, "w_scale") / single(y_scale, "y_scale")
    return nn.to_codes(sums.cast(FLOAT32) * scale, single(y_zero, "y_zero_point"), y_zero.dtype)
