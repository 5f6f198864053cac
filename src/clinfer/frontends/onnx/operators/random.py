"""Random numbers. With a `seed`, a session draws the same ones on its n-th run; they are not onnxruntime's."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from clinfer.frontends.onnx.registry import Known, operator
from clinfer.frontends.onnx.tensors import element_type
from clinfer.ir import build
from clinfer.ir.dtypes import BOOL, FLOAT32, INT32
from clinfer.ir.expr import Size
from clinfer.ir.value import Value, full
from clinfer.nn import random as nn
from clinfer.nn.reductions import softmax
from clinfer.nn.scans import cumulative


def _uniform(shape: Sequence[Size], key: Value, *, low: float = 0, high: float = 1) -> Value:
    return nn.uniform(shape, key) * (high - low) + low


def _normal(shape: Sequence[Size], key: Value, *, mean: float = 0, scale: float = 1) -> Value:
    return nn.normal(shape, key) * scale + mean


def _draw(
    draw: Callable[..., Value], like: Value | None = None,
    *, shape: Sequence[Size] = (), dtype: int = 0, seed: float | None = None,
    entropy: Value, stream: int, **options: Any,
) -> Value:  # fmt: skip
    numbers = draw(like.shape if like else shape, nn.key(entropy, stream, seed), **options)
    return numbers.cast(element_type(dtype) if dtype else like.dtype if like else FLOAT32)


for _suffix in ("", "Like"):
    operator("RandomUniform" + _suffix)(partial(_draw, _uniform))
    operator("RandomNormal" + _suffix)(partial(_draw, _normal))


@operator("Bernoulli")
def bernoulli(x: Value, *, dtype: int = 0, seed: float | None = None, entropy: Value, stream: int) -> Value:
    is_hit = nn.uniform(x.shape, nn.key(entropy, stream, seed)).cast(x.dtype) < x
    return is_hit.cast(element_type(dtype) if dtype else x.dtype)


@operator("Multinomial")
def multinomial(
    logits: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None, entropy: Value, stream: int
) -> Value:
    rows, classes = logits.shape
    ends = cumulative("add", softmax(logits.cast(FLOAT32), 1), 1).reshape([rows, 1, classes])
    drawn = nn.uniform([rows, sample_size, 1], nn.key(entropy, stream, seed)) * build.reduce("max", ends, [2])
    return build.reduce("add", (ends <= drawn).cast(INT32), [2]).reshape([rows, sample_size]).cast(element_type(dtype))


@operator("Dropout", since=7)
def dropout(
    x: Value, ratio: Value | float | None = None, training_mode: Known | None = None,
    *, seed: int | None = None, entropy: Value, stream: int,
) -> list[Value]:  # fmt: skip
    if training_mode is None or not training_mode.any():
        return [x, full(x.shape, True, BOOL)]
    share = ratio.cast(FLOAT32) if isinstance(ratio, Value) else full((), 0.5, FLOAT32)
    is_kept = nn.uniform(x.shape, nn.key(entropy, stream, seed)) >= share
    return [x * (is_kept.cast(FLOAT32) / (1 - share)).cast(x.dtype), is_kept]
