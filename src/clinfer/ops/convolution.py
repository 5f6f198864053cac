"""Convolution and im2col, in one to three dimensions."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from clinfer.errors import InputError
from clinfer.ir import build, views
from clinfer.ir.expr import product
from clinfer.ir.primitives import Window
from clinfer.ir.sizes import equal, show
from clinfer.ir.value import Value, require_shape
from clinfer.ops.arguments import integer, integers, require_one_type, spread
from clinfer.ops.calling import DeviceChoice, call

PerAxis: TypeAlias = Sequence[int] | int
_Checked: TypeAlias = tuple[int, ...] | int
_FREE = {"x": lambda rank: (0, *range(2, rank))}


def im2col(
    x: Any, kernel_shape: PerAxis, *, strides: PerAxis = 1, pads: PerAxis = 0, dilations: PerAxis = 1,
    device: DeviceChoice = None,
) -> Any:  # fmt: skip
    """The windows of x [N, C, *spatial] as [N, *positions, C * taps], with zeros for the pads.

    `pads` holds the leading pad of each axis and then the trailing ones, as in ONNX.
    """
    options = integers("kernel_shape", kernel_shape, 1), *_geometry(strides, pads, dilations)
    return call(_im2col, {"x": x}, options, device, _FREE)[0]


def conv(
    x: Any, w: Any, bias: Any = None, *, strides: PerAxis = 1, pads: PerAxis = 0, dilations: PerAxis = 1,
    groups: int = 1, device: DeviceChoice = None,
) -> Any:  # fmt: skip
    """x [N, C, *spatial] filtered by w [M, C / groups, *taps], as ONNX's Conv. The columns are never stored."""
    arrays = {"x": x, "w": w} | ({} if bias is None else {"bias": bias})
    options = _geometry(strides, pads, dilations), integer("groups", groups, 1)
    return call(_conv_alone if bias is None else _conv, arrays, options, device, _FREE)[0]


def _geometry(strides: PerAxis, pads: PerAxis, dilations: PerAxis) -> tuple[_Checked, ...]:
    return integers("strides", strides, 1), integers("pads", pads, 0), integers("dilations", dilations, 1)


def _window(x: Value, name: str, kernel: _Checked, strides: _Checked, pads: _Checked, dilations: _Checked) -> Window:
    if x.rank < 3:
        raise InputError(f"x has shape {show(x.shape)}, but must be [N, C, *spatial]")
    rank, ends = x.rank - 2, spread("pads", pads, 2 * (x.rank - 2))
    steps = spread("strides", strides, rank), spread("dilations", dilations, rank)
    window = Window(spread(name, kernel, rank), *steps, ends[:rank], ends[rank:])
    if any(count < 1 for count in window.positions(x.shape[2:])):
        raise InputError(
            f"{name} spans {list(window.spans)}, which is larger than x's {show(x.shape[2:])} with its pads"
        )
    return window


def _im2col(x: Value, kernel: _Checked, *geometry: _Checked) -> list[Value]:
    window, rank = _window(x, "kernel_shape", kernel, *geometry), x.rank - 2
    patches = views.move_axis(views.windows(x, window), 1, 1 + rank)
    return [patches.reshape([*patches.shape[: 1 + rank], product(patches.shape[1 + rank :])])]


def _conv(x: Value, w: Value, bias: Value | None, geometry: tuple[_Checked, ...], groups: int) -> list[Value]:
    require_one_type(x=x, w=w, **{"bias": bias} if bias else {})
    if w.rank != x.rank or w.rank < 3 or 0 in w.shape[2:] or not equal(w.shape[1] * groups, x.shape[1]):
        raise InputError(
            f"w has shape {show(w.shape)}, which does not fit x of shape {show(x.shape)} with groups={groups}"
        )
    if w.shape[0] % groups:
        raise InputError(f"groups is {groups}, but must divide the {w.shape[0]} filters of w")
    if bias:
        require_shape(bias, w.shape[:1], "bias")
    return [build.conv(x, w, bias, _window(x, "w", tuple(map(int, w.shape[2:])), *geometry), groups)]


def _conv_alone(x: Value, w: Value, geometry: tuple[_Checked, ...], groups: int) -> list[Value]:
    return _conv(x, w, None, geometry, groups)
