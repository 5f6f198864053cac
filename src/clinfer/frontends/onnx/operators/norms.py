"""Softmax and the normalisation layers."""

from clinfer.frontends.onnx.operators.shapes import flatten
from clinfer.frontends.onnx.registry import operator
from clinfer.ir import primitives as p
from clinfer.ir.build import reduce
from clinfer.ir.dtypes import FLOAT32
from clinfer.ir.value import Value, apply, where
from clinfer.ir.views import along_axis
from clinfer.nn import reductions as nn


@operator("Softmax", since=13)
def softmax(x: Value, *, axis: int = -1) -> Value:
    return nn.softmax(x, axis)


@operator("LogSoftmax", since=13)
def log_softmax(x: Value, *, axis: int = -1) -> Value:
    return nn.log_softmax(x, axis)


def _as_rows(x: Value, axis: int) -> Value:
    """Before opset 13, all axes from `axis` on count as one."""
    return x if x.axis(axis) == x.rank - 1 else flatten(x, axis=axis)


@operator("Softmax")
def softmax_flattened(x: Value, *, axis: int = 1) -> Value:
    return nn.softmax(_as_rows(x, axis), -1).reshape(x.shape)


@operator("LogSoftmax")
def log_softmax_flattened(x: Value, *, axis: int = 1) -> Value:
    return nn.log_softmax(_as_rows(x, axis), -1).reshape(x.shape)


@operator("BatchNormalization", since=7)
def batch_norm(
    x: Value, scale: Value, bias: Value, mean: Value, variance: Value,
    *, epsilon: float = 1e-5, momentum: float = 0.9, spatial: int = 1, training_mode: int = 0,
) -> list[Value]:  # fmt: skip
    scale, bias, centre, spread = (each.cast(x.dtype) for each in (scale, bias, mean, variance))
    running = []
    if training_mode:
        others = [0, *range(2, x.rank)]
        centre = nn.mean(x, others)
        centre, spread = (each.reshape(mean.shape) for each in (centre, nn.mean((x - centre) * (x - centre), others)))
        running = [
            old * momentum + new.cast(old.dtype) * (1 - momentum) for old, new in ((mean, centre), (variance, spread))
        ]
    factor = scale / apply("sqrt", spread + epsilon)
    shape = (*factor.shape, *[1] * (x.rank - 1 - factor.rank))
    return [x * factor.reshape(shape) + (bias - centre * factor).reshape(shape), *running]


@operator("LpNormalization")
def lp_norm(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    norm = reduce("add", apply("abs", x), [axis]) if p == 1 else apply("sqrt", reduce("add", x * x, [axis]))
    return where(apply("equal", norm, 0), 0, x / norm)


@operator("LayerNormalization")
def layer_norm(
    x: Value, scale: Value, bias: Value | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Value]:
    y, mean, inverse_deviation = nn.standardize(x, range(x.axis(axis), x.rank), epsilon)
    return [y * scale if bias is None else y * scale + bias, mean.cast(FLOAT32), inverse_deviation.cast(FLOAT32)]


@operator("InstanceNormalization", since=6)
def instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    if not _is_grouping(x):
        y, _, _ = nn.standardize(x, range(2, x.rank), epsilon)
        return y * along_axis(scale, 1, x.rank) + along_axis(bias, 1, x.rank)
    (image,), groups = x.inputs, int(x.shape[1])
    repeated = (each.reshape([groups, 1]).broadcast_to([groups, image.shape[1] // groups]) for each in (scale, bias))
    scale, bias = (along_axis(each.copy(), 1, image.rank) for each in repeated)
    return (nn.standardize_groups(image, groups, epsilon) * scale + bias).reshape(x.shape)


def _is_grouping(x: Value) -> bool:
    """Whether it merges an image's channels into groups, which is how PyTorch exports a group norm."""
    if not isinstance(x.op, p.Reshape) or min(x.rank, x.inputs[0].rank) < 3 or x.shape[0] != x.inputs[0].shape[0]:
        return False
    groups, channels = x.shape[1], x.inputs[0].shape[1]
    return isinstance(groups, int) and isinstance(channels, int) and 0 < groups < channels and channels % groups == 0
