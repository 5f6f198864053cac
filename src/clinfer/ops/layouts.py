"""Blocked layouts, and int8 weights for recurrent layers."""

from collections.abc import Sequence
from typing import Any

from clinfer.errors import InputError
from clinfer.ir.blocking import Layout
from clinfer.ir.dtypes import computed_as
from clinfer.ir.sizes import show
from clinfer.ir.value import Value
from clinfer.nn.quantized import quantize_weights
from clinfer.ops.arguments import integers
from clinfer.ops.calling import DeviceChoice, call


def reorder(x: Any, tag: str, *, device: DeviceChoice = None) -> Any:
    """A plain array in the layout that a tag such as "aBcd16b" or "nChw16c" names, padded with zeros."""
    return call(_reorder, {"x": x}, (_text("tag", tag),), device, {})[0]


def unreorder(y: Any, tag: str, shape: Sequence[int], *, device: DeviceChoice = None) -> Any:
    """The plain array of `shape` that `reorder` made `y` from."""
    sizes = integers("shape", shape, 0)
    return call(_unreorder, {"y": y}, (_text("tag", tag), sizes if isinstance(sizes, tuple) else (sizes,)), device, {})[
        0
    ]


def quantize_rnn_weights(w: Any, scales: Any, layout: str = "abcde", *, device: DeviceChoice = None) -> tuple[Any, Any]:
    """Floats [layers, directions, input, gates, output] times `scales`, as int8 in `layout`; and their compensation.

    `scales` is a scalar, [output] or [gates, output]. The compensation is the int32 sum over the input axis.
    """
    q, compensation = call(_quantize, {"w": w, "scales": scales}, (_text("layout", layout),), device, {})
    return q, compensation


def _text(name: str, tag: object) -> str:
    if not isinstance(tag, str):
        raise InputError(f"{name} is {tag!r}, but must be text such as 'aBcd16b'")
    return tag


def _reorder(x: Value, tag: str) -> list[Value]:
    return [Layout.parse(tag, x.rank).block(x)]


def _unreorder(y: Value, tag: str, shape: tuple[int, ...]) -> list[Value]:
    return [Layout.parse(tag, len(shape)).unblock(y, shape, "y")]


def _quantize(w: Value, scales: Value, tag: str) -> list[Value]:
    if w.rank != 5 or w.dtype.kind != "f":
        raise InputError(
            f"w is {w.dtype} {show(w.shape)}, but must be floats [layers, directions, input, gates, output]"
        )
    if scales.shape not in ((), w.shape[4:], w.shape[3:]):
        raise InputError(
            f"scales has shape {show(scales.shape)}, but must be a scalar, {show(w.shape[4:])} or {show(w.shape[3:])}"
        )
    layout, dtype = Layout.parse(tag, 5, "layout"), computed_as(w.dtype)
    q, compensation = quantize_weights(w.cast(dtype), scales.cast(dtype), 2)
    return [layout.block(q), compensation.reshape([*w.shape[:2], *w.shape[3:]])]
