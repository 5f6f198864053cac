"""Operators that arrange elements."""

from collections.abc import Sequence

from clinfer.errors import ModelError
from clinfer.frontends.ggml.registry import operator
from clinfer.frontends.ggml.tensors import RANK, Tensor
from clinfer.ir import build, views
from clinfer.ir.expr import Size
from clinfer.ir.indexing import axes_of
from clinfer.ir.sizes import show
from clinfer.ir.value import Value, full


def repeated(x: Value, shape: Sequence[Size]) -> Value:
    """ggml's broadcast: along each axis, the whole is repeated as often as it fits."""
    pairs = list(zip(x.shape, shape, strict=True))
    if all(own in (1, wanted) for own, wanted in pairs):
        return x.broadcast_to(shape)
    if any(not own or wanted % own for own, wanted in pairs):
        raise ModelError(f"cannot repeat {show(x.shape)} to {show(shape)}")
    split = [size for own, wanted in pairs for size in (wanted // own, own)]
    return x.reindex(split, axes_of(split)[1::2]).reshape(shape)


@operator("REPEAT")
def repeat(x: Value, *, node: Tensor) -> Value:
    return repeated(x, node.shape)


@operator("CONCAT", converts=True)
def concat(a: Value, b: Value, *, dimension: int) -> Value:
    return build.concat([a, b], RANK - 1 - dimension)


@operator("PAD")
def pad(
    x: Value, *, before0: int, after0: int, before1: int, after1: int, before2: int, after2: int, before3: int,
    after3: int, is_circular: int, node: Tensor,
) -> Value:  # fmt: skip
    before, after = (before3, before2, before1, before0), (after3, after2, after1, after0)
    if not is_circular:
        return views.pad(x, before, after)
    axes = zip(axes_of(node.shape), before, x.shape, strict=True)
    return x.reindex(node.shape, [(i + -low % size) % size for i, low, size in axes])


@operator("FILL")
def fill(x: Value, *, number: float) -> Value:
    return full(x.shape, number, x.dtype)
