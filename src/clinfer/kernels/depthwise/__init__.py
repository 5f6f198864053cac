"""Depthwise convolution of any rank, with vectors of channels."""

from collections import defaultdict
from dataclasses import dataclass

from clinfer.codegen.hooks import Hook
from clinfer.ir import primitives as p
from clinfer.ir.expr import Size, ceil_div, product
from clinfer.ir.indexing import axes_of, unflatten
from clinfer.ir.sizes import current, estimate
from clinfer.ir.value import Value
from clinfer.kernels.choosing import tunable
from clinfer.kernels.group import Group
from clinfer.kernels.launch import Launch
from clinfer.kernels.vectors import lanes_for
from clinfer.runtime.target import Target

WIDEST_FILTER = 64  # the last axis of the filter is unrolled


@dataclass(frozen=True)
class _Strip:
    columns: int


def emit(group: Group, target: Target) -> Launch:
    """Long strips reuse more loads. A GPU gets them only while there are work-items to spare."""
    conv = group.anchor
    assert conv is not None and isinstance(conv.op, p.Depthwise)
    *lines, width, channels = conv.shape
    usual = 8 if target.is_cpu else 4 if estimate(conv.size) >= target.limits.compute_units * 8192 else 2
    lengths = (usual, usual // 2, 2 * usual)
    strips = [_Strip(ceil_div(width, ceil_div(width, most)) if isinstance(width, int) else most) for most in lengths]
    sizes = tuple(map(current, (product(lines), width, channels, product(conv.op.window.kernel))))
    return tunable(f"depthwise/{target.schedule}", sizes, strips, lambda x: _emit(group, target, x.columns), target)


def _emit(group: Group, target: Target, strip: int) -> Launch:
    conv, signature = group.anchor, group.signature(target)
    assert conv is not None and isinstance(conv.op, p.Depthwise)
    window, (x, weights) = conv.op.window, conv.inputs
    *line_shape, width, channels = conv.shape
    lines, filter_lines = product(line_shape), product(window.kernel[:-1])
    lanes = lanes_for(channels, target)
    vectors = ceil_div(channels, lanes)
    strips = ceil_div(width, strip)

    seen = _lines_under_filter(conv, strips * strip)
    axes = {"line": lines, "filter_line": filter_lines, "column": seen.shape[-2], "channel": channels}
    hook = Hook(signature, "load_input", axes, vector="channel", lanes=lanes)
    line, filter_line, *rest = hook.index
    hooks = [hook.load(seen, (*unflatten(line, line_shape), *unflatten(filter_line, window.kernel[:-1]), *rest))]

    axes = {"filter_line": filter_lines, "tap": window.kernel[-1], "channel": channels}
    hook = Hook(signature, "load_weight", axes, vector="channel", lanes=lanes)
    hooks.append(hook.load(weights, (*unflatten(hook.index[0], window.kernel[:-1]), *hook.index[1:])))

    axes = {"line": lines, "column": width, "channel": channels}
    hook = Hook(signature, "store", axes, vector="channel", lanes=lanes, computed=group.computed)
    hook.give(conv, "sum", lanes)
    hooks.append(group.store(hook, (*unflatten(hook.index[0], line_shape), *hook.index[1:])))

    uses = defaultdict(list)  # for each input column that a strip meets: (output column, tap)
    for column in range(strip):
        for tap in range(window.kernel[-1]):
            uses[column * window.strides[-1] + tap * window.dilations[-1]].append((column, tap))
    settings = {
        "VECTOR": signature.type(x.dtype, lanes),
        "LINES": lines,
        "WIDTH": width,
        "VECTORS": vectors,
        "STRIP": strip,
        "STRIDE": window.strides[-1],
        "FILTER_LINES": filter_lines,
        "TAPS": window.kernel[-1],
        "uses": sorted(uses.items()),
        "is_cpu": target.is_cpu,
    }
    return group.launch(
        signature, "depthwise/depthwise.cl", hooks, settings,
        groups=lines * strips if target.is_cpu else ceil_div(lines * strips * vectors, target.group_size),
        group_size=target.group_size, schedule=f"strips of {strip}, {lanes} lanes",
        operations=2 * conv.size * product(window.kernel),
    )  # fmt: skip


def _lines_under_filter(conv: Value, width: Size) -> Value:
    """The padded input as [N, *output lines, *filter lines, column, C], wide enough for `width` outputs."""
    assert isinstance(conv.op, p.Depthwise)
    window, outer = conv.op.window, conv.rank - 3
    shape = (*conv.shape[:-2], *window.kernel[:-1], (width - 1) * window.strides[-1] + window.spans[-1], conv.shape[-1])
    image, *index, column, channel = axes_of(shape)
    lines = [
        index[axis] * window.strides[axis] + index[outer + axis] * window.dilations[axis] - window.before[axis]
        for axis in range(outer)
    ]
    return conv.inputs[0].reindex(shape, [image, *lines, column - window.before[-1], channel], fill=0)
