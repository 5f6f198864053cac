"""Sums, norms and sorts. Unless they say otherwise, they work along each row."""

from clinfer.frontends.ggml.registry import operator
from clinfer.frontends.ggml.tensors import RANK, Tensor
from clinfer.ir import build
from clinfer.ir.expr import ceil_div
from clinfer.ir.value import Value, apply
from clinfer.ir.views import narrow, split_axis
from clinfer.nn import reductions, scans, sorting


@operator("SUM")
def sum_all(x: Value) -> Value:
    return build.reduce("add", x, range(RANK))


@operator("SUM_ROWS")
def sum_rows(x: Value) -> Value:
    return build.reduce("add", x, [3])


@operator("MEAN")
def mean(x: Value) -> Value:
    return reductions.mean(x, [3])


@operator("CUMSUM")
def cumsum(x: Value) -> Value:
    return scans.cumulative("add", x, 3)


@operator("NORM")
def norm(x: Value, *, epsilon: float) -> Value:
    return reductions.standardize(x, [3], epsilon)[0]


@operator("RMS_NORM")
def rms_norm(x: Value, *, epsilon: float) -> Value:
    return reductions.rms_norm(x, epsilon)


@operator("L2_NORM")
def l2_norm(x: Value, *, epsilon: float) -> Value:
    return x * (1 / apply("max", apply("sqrt", sum_rows(x * x)), epsilon))


@operator("GROUP_NORM")
def group_norm(x: Value, *, groups: int, epsilon: float) -> Value:
    """Over groups of planes. Their size is rounded up, so the last may be smaller."""

    def standardized(part: Value, size: int) -> Value:
        grouped = split_axis(part, 1, part.shape[1] // size, size)
        return reductions.standardize(grouped, [2, 3, 4], epsilon)[0].reshape(part.shape)

    planes = int(x.shape[1])
    size = ceil_div(planes, groups)
    rest = planes % size
    whole = standardized(narrow(x, 1, 0, planes - rest), size)
    return build.concat([whole, standardized(narrow(x, 1, planes - rest, rest), rest)], 1) if rest else whole


@operator("ARGMAX")
def argmax(x: Value) -> Value:
    return reductions.arg_extreme("max", x, 3, last=True)


@operator("ARGSORT")
def argsort(x: Value, *, is_descending: int) -> Value:
    return sorting.top_k(x, x.shape[3], 3, largest=bool(is_descending))[1]


@operator("TOP_K")
def top_k(x: Value, *, node: Tensor) -> Value:
    return sorting.top_k(x, node.shape[3], 3, largest=True)[1]
