"""What all classifiers and regressors do before and after their own work."""

import math
from collections.abc import Sequence

from clinfer.errors import InputError, ModelError
from clinfer.ir import build
from clinfer.ir.dtypes import FLOAT32, INT32, INT64, DType
from clinfer.ir.expr import product
from clinfer.ir.sizes import show
from clinfer.ir.value import Value, apply, constant, require_shape, where
from clinfer.nn.activations import relu, sigmoid
from clinfer.nn.indexing import take
from clinfer.nn.reductions import arg_extreme, softmax


def as_rows(x: Value, dtype: DType = FLOAT32) -> Value:
    if x.rank not in (1, 2):
        raise InputError(f"the input has shape {show(x.shape)}, but must be a row of features or a matrix of rows")
    return x.cast(dtype).reshape([product(x.shape[:-1]), x.shape[-1]])


def transformed(scores: Value, name: str) -> Value:
    match name:
        case "NONE":
            return scores
        case "LOGISTIC":
            return sigmoid(scores)
        case "SOFTMAX":
            return softmax(scores, 1)
        case "SOFTMAX_ZERO":
            powers = where(apply("abs", scores) > 1e-7, apply("exp", scores - build.reduce("max", scores, [1])), 0)
            return powers / build.reduce("add", powers, [1])
        case "PROBIT":  # by Winitzki's inverse of erf, as in onnxruntime and ONNX's reference
            centred = scores * 2 - 1
            log = apply("log", (1 - centred) * (1 + centred)) / 0.147
            middle = log * (0.147 / 2) + 2 / (math.pi * 0.147)
            return apply("copysign", apply("sqrt", relu(apply("sqrt", middle * middle - log) - middle) * 2), centred)
    raise ModelError(f"the post_transform {name!r} is not known")


def labels_of(choices: Value, labels: Sequence[int]) -> Value:
    return take(constant(labels, INT64), choices.reshape([choices.size]).cast(INT32), 0, clamps=True)


def best_labels(scores: Value, labels: Sequence[int]) -> Value:
    require_shape(scores, [scores.shape[0], len(labels)], "the classes' scores")
    return labels_of(arg_extreme("max", scores, 1), labels)
