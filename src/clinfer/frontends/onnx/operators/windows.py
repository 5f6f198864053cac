"""Convolution and pooling, in any number of dimensions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from clinfer.errors import InputError, ModelError
from clinfer.frontends.onnx.registry import operator
from clinfer.ir import build
from clinfer.ir.expr import Size, ceil_div
from clinfer.ir.primitives import Window
from clinfer.ir.value import Value
from clinfer.nn import windows as nn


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


@operator("MaxPool")
def max_pool(x: Value, *, ceil_mode: int = 0, storage_order: int = 0, **geometry: Any) -> Value:
    window = _window(x, **geometry)
    return nn.pool("max", x, nn.with_ceil_mode(window, x.shape[2:]) if ceil_mode else window)


@operator("AveragePool")
def average_pool(x: Value, *, ceil_mode: int = 0, count_include_pad: int = 0, **geometry: Any) -> Value:
    window = _window(x, **geometry)
    counted = (window.before, window.after) if count_include_pad else ((0,) * len(window.kernel),) * 2
    return nn.average_pool(x, nn.with_ceil_mode(window, x.shape[2:]) if ceil_mode else window, *counted)
