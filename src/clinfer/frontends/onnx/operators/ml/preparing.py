"""Preparing features."""

import math
from collections.abc import Sequence

from clinfer.frontends.onnx.operators.ml import DOMAIN
from clinfer.frontends.onnx.operators.ml.scores import as_rows
from clinfer.frontends.onnx.registry import operator
from clinfer.ir import build
from clinfer.ir.dtypes import FLOAT32, FLOAT64
from clinfer.ir.expr import product
from clinfer.ir.value import Value, apply, constant, where
from clinfer.ir.views import pad_axis
from clinfer.nn.indexing import take


@operator("ArrayFeatureExtractor", domain=DOMAIN)
def extract(x: Value, columns: Value) -> Value:
    rows = x.reshape([1, *x.shape]) if x.rank == 1 else x
    return take(rows, build.require(columns, columns >= 0, "an index is negative").reshape([columns.size]), -1)


@operator("Binarizer", domain=DOMAIN)
def binarize(x: Value, *, threshold: float = 0) -> Value:
    real = x if x.dtype.kind == "f" else x.cast(FLOAT32)
    return build.require((real > threshold).cast(x.dtype), apply("equal", x, x), "the input holds a NaN")


@operator("FeatureVectorizer", domain=DOMAIN)
def vectorize(*inputs: Value, inputdimensions: list[int]) -> Value:
    def fitted(x: Value, width: int) -> Value:
        rows = x.cast(FLOAT32).reshape([x.shape[0], product(x.shape[1:])] if x.rank > 1 else [1, x.size])
        return pad_axis(rows, 1, 0, width - rows.shape[1])

    return build.concat([fitted(*pair) for pair in zip(inputs, inputdimensions, strict=True)], 1)


@operator("Imputer", domain=DOMAIN)
def impute(
    x: Value, *, imputed_value_floats: Sequence[float] = (), imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0, replaced_value_int64: int = 0,
) -> Value:  # fmt: skip
    missing = replaced_value_float if imputed_value_floats else replaced_value_int64
    is_missing = ~apply("equal", x, x) if math.isnan(missing) else apply("equal", x, missing)
    return where(is_missing, constant(imputed_value_floats or imputed_value_int64s, x.dtype).broadcast_to(x.shape), x)


@operator("Normalizer", domain=DOMAIN)
def normalize(x: Value, *, norm: str = "MAX") -> Value:
    rows = as_rows(x)
    terms = {"MAX": rows, "L1": apply("abs", rows), "L2": rows * rows}[norm]
    size = build.reduce("max" if norm == "MAX" else "add", terms, [1])
    return where(apply("equal", size, 0), rows, rows / (apply("sqrt", size) if norm == "L2" else size)).reshape(x.shape)


@operator("Scaler", domain=DOMAIN)
def rescale(x: Value, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Value:
    dtype = FLOAT64 if x.dtype == FLOAT64 else FLOAT32
    offsets, scales = (constant(each, dtype).broadcast_to(x.shape) for each in (offset, scale))
    return ((x.cast(dtype) - offsets) * scales).cast(FLOAT32)
