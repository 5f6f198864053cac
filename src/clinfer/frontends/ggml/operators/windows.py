"""Convolution and im2col. ggml numbers the spatial axes from the innermost: width, height, depth."""

from clinfer.frontends.ggml.registry import operator
from clinfer.ir import build, views
from clinfer.ir.primitives import Window
from clinfer.ir.value import Value


def _window(filters: Value, strides: tuple[int, ...], pads: tuple[int, ...], dilations: tuple[int, ...]) -> Window:
    return Window(tuple(map(int, filters.shape[-len(strides) :])), strides, dilations, pads, pads)


def _columns(x: Value, window: Window) -> Value:
    return views.move_axis(views.windows(x, window), 1, 1 + len(window.kernel))


def _with_channels(x: Value, channels: int) -> Value:
    """Volumes have one axis too few, so their channels share the first."""
    return views.split_axis(x, 0, x.shape[0] // channels, channels)


@operator("IM2COL")
def im2col(filters: Value, x: Value, *, s0: int, s1: int, p0: int, p1: int, d0: int, d1: int, is_2d: int) -> Value:
    if is_2d:
        return _columns(x, _window(filters, (s1, s0), (p1, p0), (d1, d0)))
    return _columns(x.reshape(x.shape[1:]), _window(filters, (s0,), (p0,), (d0,)))


@operator("IM2COL_3D")
def im2col_3d(
    filters: Value, x: Value, *, s0: int, s1: int, s2: int, p0: int, p1: int, p2: int, d0: int, d1: int, d2: int,
    channels: int,
) -> Value:  # fmt: skip
    return _columns(_with_channels(x, channels), _window(filters, (s2, s1, s0), (p2, p1, p0), (d2, d1, d0)))


@operator("CONV_2D")
def conv_2d(filters: Value, x: Value, *, s0: int, s1: int, p0: int, p1: int, d0: int, d1: int) -> Value:
    return build.conv(x, filters, None, _window(filters, (s1, s0), (p1, p0), (d1, d0)))


@operator("CONV_3D")
def conv_3d(
    filters: Value, x: Value, *, s0: int, s1: int, s2: int, p0: int, p1: int, p2: int, d0: int, d1: int, d2: int,
    channels: int,
) -> Value:  # fmt: skip
    window = _window(filters, (s2, s1, s0), (p2, p1, p0), (d2, d1, d0))
    return build.conv(_with_channels(x, channels), _with_channels(filters, channels), None, window)
