"""Convolution and pooling, in any number of dimensions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from clinfer.errors import InputError, ModelError
from clinfer.frontends.onnx.registry import Ints, Sizes, operator
from clinfer.ir import build
from clinfer.ir.expr import Size, ceil_div, product
from clinfer.ir.primitives import Window
from clinfer.ir.sizes import show
from clinfer.ir.value import Value, apply, full, require_shape, scalar
from clinfer.nn import sampling
from clinfer.nn import windows as nn
from clinfer.nn.activations import power
from clinfer.nn.interpolation import working_type


def _window(
    x: Value,
    *,
    kernel_shape: Sequence[Size],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
) -> Window:
    rank = len(kernel_shape)
    if x.rank != rank + 2:
        raise InputError(f"a filter of {rank} dimensions needs an input of rank {rank + 2}")
    pads = pads if pads and auto_pad in ("NOTSET", "") else [0] * 2 * rank
    kernel, ones = tuple(map(int, kernel_shape)), (1,) * rank
    window = Window(kernel, tuple(strides) or ones, tuple(dilations) or ones, tuple(pads[:rank]), tuple(pads[rank:]))
    if {len(window.strides), len(window.dilations), len(window.after)} != {rank} or not rank:
        raise ModelError(f"the strides, dilations or pads do not fit a filter of {rank} dimensions")
    if min(kernel + window.strides + window.dilations) < 1:
        raise ModelError("the filter's sizes, strides and dilations must be positive")
    if auto_pad not in ("SAME_UPPER", "SAME_LOWER"):
        return window
    axes = zip(x.shape[2:], window.strides, window.spans, strict=True)
    totals = [(ceil_div(size, step) - 1) * step + span - size for size, step, span in axes]
    # A window at least as long as its stride always needs pads, which spares a guard.
    totals = [
        total if span >= step else max(total, 0)
        for total, span, step in zip(totals, window.spans, window.strides, strict=True)
    ]
    return _with_pads(window, totals, auto_pad)


def _with_pads(window: Window, totals: Sequence[Size], auto_pad: str) -> Window:
    smaller = tuple(total // 2 for total in totals)
    larger = tuple(total - half for total, half in zip(totals, smaller, strict=True))
    before, after = (smaller, larger) if auto_pad == "SAME_UPPER" else (larger, smaller)
    return replace(window, before=before, after=after)


@operator("Conv")
def conv(x: Value, weights: Value, bias: Value | None = None, *, group: int = 1, **geometry: Any) -> Value:
    geometry.setdefault("kernel_shape", weights.shape[2:])
    return build.conv(x, weights, bias, _window(x, **geometry), group)


@operator("ConvTranspose")
def conv_transpose(
    x: Value, weights: Value, bias: Value | None = None,
    *, group: int = 1, output_padding: Sequence[int] = (), output_shape: Sequence[Size] = (), auto_pad: str = "NOTSET",
    **geometry: Any,
) -> Value:  # fmt: skip
    geometry.setdefault("kernel_shape", weights.shape[2:])
    window = _window(x, **geometry)
    spatial, extra = x.shape[2:], output_padding or [0] * (x.rank - 2)
    if auto_pad.startswith("SAME") and not output_shape:
        output_shape = [size * step for size, step in zip(spatial, window.strides, strict=True)]
    if output_shape:
        axes = zip(spatial, window.strides, extra, window.spans, output_shape[-len(spatial) :], strict=True)
        totals = [step * (size - 1) + more + span - wanted for size, step, more, span, wanted in axes]
        window = _with_pads(window, [max(total, 0) for total in totals], auto_pad)
        extra = [more - int(min(total, 0)) for more, total in zip(extra, totals, strict=True)]
    window = replace(window, after=tuple(high - more for high, more in zip(window.after, extra, strict=True)))
    return nn.conv_transpose(x, weights, bias, window, group)


@operator("DeformConv", since=19)
def deform_conv(
    x: Value, weights: Value, offset: Value, bias: Value | None = None, mask: Value | None = None,
    *, group: int = 1, offset_group: int = 1, **geometry: Any,
) -> Value:  # fmt: skip
    geometry.setdefault("kernel_shape", weights.shape[2:])
    return sampling.deformed_conv(x, weights, offset, bias, mask, _window(x, **geometry), group, offset_group)


@operator("Col2Im", since=18)
def col2im(x: Value, image_shape: Sizes, block_shape: Ints, **geometry: Any) -> Value:
    image = full([1, 1, *image_shape], 0, x.dtype)
    return nn.overlap_add(x, _window(image, kernel_shape=block_shape, **geometry), image_shape)


@operator("MaxPool")
def max_pool(x: Value, *, ceil_mode: int = 0, storage_order: int = 0, outputs: int, **geometry: Any) -> list[Value]:
    window = _window(x, **geometry)
    window = nn.with_ceil_mode(window, x.shape[2:]) if ceil_mode else window
    y = nn.pool("max", x, window)
    return [y] if outputs < 2 else [y, nn.max_pool_positions(x, window, y, is_column_major=bool(storage_order))]


@operator("MaxUnpool", since=9)
def max_unpool(x: Value, indices: Value, output_shape: Sizes | None = None, **geometry: Any) -> Value:
    window = _window(x, **geometry)
    require_shape(indices, x.shape, "the indices")
    axes = zip(x.shape[2:], window.strides, window.spans, window.before, window.after, strict=True)
    shape = output_shape or [*x.shape[:2], *((n - 1) * step + span - low - high for n, step, span, low, high in axes)]
    if len(shape) != x.rank or any(size < 0 for size in shape):
        raise InputError(f"an input of shape {show(x.shape)} cannot be unpooled to shape {show(shape)}")
    zeros = full([product(shape)], 0, x.dtype)
    return build.scatter(zeros, indices.reshape([x.size]), x.reshape([x.size]), 0).reshape(shape)


@operator("AveragePool")
def average_pool(x: Value, *, ceil_mode: int = 0, count_include_pad: int = 0, **geometry: Any) -> Value:
    window = _window(x, **geometry)
    counted = (window.before, window.after) if count_include_pad else ((0,) * len(window.kernel),) * 2
    return nn.average_pool(x, nn.with_ceil_mode(window, x.shape[2:]) if ceil_mode else window, *counted)


@operator("LpPool", since=2)
def lp_pool(x: Value, *, p: int = 2, ceil_mode: int = 0, **geometry: Any) -> Value:
    window = _window(x, **geometry)
    window = nn.with_ceil_mode(window, x.shape[2:]) if ceil_mode else window
    return _lp_norm(x, p, lambda powers: nn.pool("add", powers, window))


@operator("GlobalLpPool", since=2)
def global_lp_pool(x: Value, *, p: int = 2) -> Value:
    return _lp_norm(x, p, lambda powers: build.reduce("add", powers, range(2, x.rank)))


def _lp_norm(x: Value, p: int, add_up: Callable[[Value], Value]) -> Value:
    if p < 1:
        raise ModelError(f"p must be positive, but is {p}")
    real = working_type(x.dtype)  # the powers would overflow half precision
    total = add_up(power(apply("abs", x.cast(real)), scalar(p, real)))
    return (total if p == 1 else apply("sqrt", total) if p == 2 else apply("pow", total, 1 / p)).cast(x.dtype)
