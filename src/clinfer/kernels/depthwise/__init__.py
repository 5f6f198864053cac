"""Depthwise convolution of any rank, with vectors of channels."""

from collections import defaultdict
from dataclasses import dataclass

from clinfer.codegen.hooks import Hook
from clinfer.codegen.signature import Signature
from clinfer.ir import primitives as p
from clinfer.ir.expr import Size, ceil_div, never_negative, product
from clinfer.ir.indexing import unflatten
from clinfer.ir.sizes import current, estimate
from clinfer.ir.value import Value
from clinfer.ir.views import pad_axis
from clinfer.kernels.choosing import tunable
from clinfer.kernels.group import Group
from clinfer.kernels.launch import Launch
from clinfer.kernels.vectors import lanes_for
from clinfer.runtime.target import Target

WIDEST_FILTER = 64  # the last axis of the filter is unrolled
_LONGEST_STRIP = 16


@dataclass(frozen=True)
class _Strip:
    columns: int


def emit(group: Group, target: Target) -> Launch:
    """Long strips reuse more loads. A GPU gets them only while there are work-items to spare."""
    conv = group.anchor
    assert conv is not None and isinstance(conv.op, p.Depthwise)
    *lines, width, channels = conv.shape
    usual = 8 if target.is_cpu else 4 if estimate(conv.size) >= target.limits.compute_units * 8192 else 2
    if usual == 4 and target.architecture.is_fitted and _suits_whole_lines(conv.op.window, width):
        usual = _LONGEST_STRIP
    lengths = (usual, usual // 2, 2 * usual)
    strips = [_Strip(ceil_div(width, ceil_div(width, most)) if isinstance(width, int) else most) for most in lengths]
    sizes = tuple(map(current, (product(lines), width, channels, product(conv.op.window.kernel))))
    return tunable(f"depthwise/{target.schedule}", sizes, strips, lambda x: _emit(group, target, x.columns), target)


def _suits_whole_lines(window: p.Window, width: Size) -> bool:
    """A strip that is the whole line needs no test for padding, which matters most to a wide filter."""
    return isinstance(width, int) and width <= _LONGEST_STRIP and window.kernel[-1] >= 5


def _emit(group: Group, target: Target, strip: int) -> Launch:
    conv, signature = group.anchor, group.signature(target)
    assert conv is not None and isinstance(conv.op, p.Depthwise)
    window, (x, weights) = conv.op.window, conv.inputs
    *line_shape, width, channels = conv.shape
    lines, filter_lines = product(line_shape), product(window.kernel[:-1])
    lanes = lanes_for(channels, target)
    vectors = ceil_div(channels, lanes)
    strips = ceil_div(width, strip)

    hooks = _input_hooks(signature, conv, strips * strip, lanes)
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
    # In every strip, these columns lie within the image.
    before, last_start = window.before[-1], (strips - 1) * strip * window.strides[-1]
    inner = [each for each in uses if each >= before and never_negative(x.shape[-2] - 1 - last_start - each + before)]
    settings = {
        "VECTOR": signature.type(x.dtype, lanes),
        "LINES": lines,
        "WIDTH": width,
        "VECTORS": vectors,
        "STRIP": strip,
        "STRIDE": window.strides[-1],
        "FILTER_LINES": filter_lines,
        "TAPS": window.kernel[-1],
        "BEFORE": before,
        "inner": inner,
        "uses": sorted(uses.items()),
        "is_cpu": target.is_cpu,
    }
    return group.launch(
        signature, "depthwise/depthwise.cl", hooks, settings,
        groups=lines * strips if target.is_cpu else ceil_div(lines * strips * vectors, target.group_size),
        group_size=target.group_size, schedule=f"strips of {strip}, {lanes} lanes",
        operations=2 * conv.size * product(window.kernel),
    )  # fmt: skip


def _input_hooks(signature: Signature, conv: Value, width: Size, lanes: int) -> list[str]:
    """Padding takes one test for a whole line, and then none but for the columns that may lie beyond its ends."""
    assert isinstance(conv.op, p.Depthwise)
    window, x, line_shape = conv.op.window, conv.inputs[0], conv.shape[:-2]
    lines = {"line": product(line_shape), "filter_line": product(window.kernel[:-1])}

    def position(hook: Hook) -> list[Size]:
        image, *outputs = unflatten(hook.index[0], line_shape)
        taps = unflatten(hook.index[1], window.kernel[:-1])
        steps = zip(outputs, taps, window.strides, window.dilations, window.before, strict=False)
        return [image, *(at * stride + tap * dilation - before for at, tap, stride, dilation, before in steps)]

    hook = Hook(signature, "is_inside", lines)
    tests = [test for at, size in zip(position(hook), x.shape, strict=False) for test in (at, size - 1 - at)]
    spelled = [f"{signature.index(test)} >= 0" for test in tests if not never_negative(test)]
    hooks = [hook.function("bool", f"return {' && '.join(spelled) or 'true'};")]
    before, reach = window.before[-1], (width - 1) * window.strides[-1] + window.spans[-1]
    for name, seen in ("load_padded", pad_axis(x, x.rank - 2, before, reach - before - x.shape[-2])), ("load_inner", x):
        axes = {**lines, "column": seen.shape[-2], "channel": x.shape[-1]}
        hook = Hook(signature, name, axes, vector="channel", lanes=lanes)
        hooks.append(hook.load(seen, (*position(hook), *hook.index[2:])))
    return hooks
