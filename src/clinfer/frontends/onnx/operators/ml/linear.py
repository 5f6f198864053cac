"""Linear models, and support vector machines."""

from collections.abc import Sequence

import numpy as np

from clinfer.frontends.onnx.operators.ml import DOMAIN
from clinfer.frontends.onnx.operators.ml.scores import as_rows, best_labels, labels_of, transformed
from clinfer.frontends.onnx.registry import operator
from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT32, INT32
from clinfer.ir.value import Value, apply, constant, iota, where
from clinfer.ir.views import narrow
from clinfer.nn.activations import clip, power, sigmoid
from clinfer.nn.indexing import take


def _affine(x: Value, coefficients: Sequence[float], count: int, intercepts: Sequence[float] = ()) -> Value:
    weights = constant(np.reshape(coefficients, (count, -1)).T, FLOAT32)
    return build.matmul(
        as_rows(x), weights, constant(intercepts, FLOAT32).broadcast_to([count]) if intercepts else None
    )


@operator("LinearRegressor", domain=DOMAIN)
def regress(
    x: Value, *, coefficients: list[float], intercepts: Sequence[float] = (), targets: int = 1,
    post_transform: str = "NONE",
) -> Value:  # fmt: skip
    return _finished(_affine(x, coefficients, targets, intercepts), post_transform)


def _finished(scores: Value, post_transform: str) -> Value:
    """As in onnxruntime, a lone score is transformed only by PROBIT."""
    return scores if scores.shape[1] == 1 and post_transform != "PROBIT" else transformed(scores, post_transform)


@operator("LinearClassifier", domain=DOMAIN)
def classify(
    x: Value, *, coefficients: list[float], classlabels_ints: list[int], intercepts: Sequence[float] = (),
    post_transform: str = "NONE", multi_class: int = 0,
) -> list[Value]:  # fmt: skip
    scores = _affine(x, coefficients, len(intercepts) or len(coefficients) // int(x.shape[-1]), intercepts)
    if scores.shape[1] != 1:
        return [best_labels(scores, classlabels_ints), transformed(scores, post_transform)]
    if len(classlabels_ints) != 2:
        return [labels_of(scores > 0, [0, 1]), _finished(scores, post_transform)]
    return [labels_of(scores > 0, classlabels_ints), _with_other_class(scores, 1 - scores, post_transform)]


def _with_other_class(scores: Value, other: Value, post_transform: str) -> Value:
    if post_transform == "LOGISTIC":
        return sigmoid(build.concat([-scores, scores], 1))
    return build.concat([other, scores], 1)


def _kernel(x: Value, vectors: Sequence[float], count: int, kind: str, parameters: Sequence[float]) -> Value:
    """[rows, support vectors]."""
    gamma, offset, degree = parameters or (0, 0, 0)
    if kind == "RBF":  # by differences, since expanding the square would cancel for near points
        rows = as_rows(x)
        gaps = rows.reshape([rows.shape[0], 1, rows.shape[1]]) - constant(np.reshape(vectors, (count, -1)), FLOAT32)
        return apply("exp", build.reduce("add", gaps * gaps, [2]).reshape(gaps.shape[:2]) * -gamma)
    products = _affine(x, vectors, count)
    shifted = products * gamma + offset
    kernels = {"LINEAR": products, "POLY": power(shifted, constant(degree, FLOAT32)), "SIGMOID": apply("tanh", shifted)}
    return kernels[kind]


@operator("SVMRegressor", domain=DOMAIN)
def regress_by_support_vectors(
    x: Value, *, coefficients: list[float], rho: list[float], support_vectors: Sequence[float] = (),
    n_supports: int = 0, kernel_type: str = "LINEAR", kernel_params: Sequence[float] = (), one_class: int = 0,
    post_transform: str = "NONE",
) -> Value:  # fmt: skip
    features = _kernel(x, support_vectors, n_supports, kernel_type, kernel_params) if n_supports else x
    scores = _affine(features, coefficients, 1, rho[:1])
    return (scores > 0).cast(FLOAT32) * 2 - 1 if one_class else _finished(scores, post_transform)


@operator("SVMClassifier", domain=DOMAIN)
def classify_by_support_vectors(
    x: Value, *, coefficients: list[float], rho: list[float], classlabels_ints: list[int],
    support_vectors: Sequence[float] = (), vectors_per_class: Sequence[int] = (), kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (), prob_a: Sequence[float] = (), prob_b: Sequence[float] = (),
    post_transform: str = "NONE",
) -> list[Value]:  # fmt: skip
    """Each pair of classes has a duel, and the class that wins most is the label."""
    classes, count = len(classlabels_ints), sum(vectors_per_class)
    if not count:
        scores = _affine(x, coefficients, classes, rho[:1])
        return [best_labels(scores, classlabels_ints), transformed(scores, post_transform)]
    kernel, ends = _kernel(x, support_vectors, count, kernel_type, kernel_params), np.cumsum(vectors_per_class).tolist()
    given = np.reshape(coefficients[: (classes - 1) * count], (classes - 1, count))
    halves = [  # of each class's duels, which its own vectors give
        build.matmul(narrow(kernel, 1, end - size, size), constant(given[:, end - size : end].T, FLOAT32))
        for size, end in zip(vectors_per_class, ends, strict=True)
    ]
    first, second = np.triu_indices(classes, 1)
    own, rivals = (
        constant(each, INT32) for each in (first * (classes - 1) + second - 1, second * (classes - 1) + first)
    )
    joined = build.concat(halves, 1)
    duels = (
        take(joined, own, 1, clamps=True) + take(joined, rivals, 1, clamps=True) + constant(rho[: len(first)], FLOAT32)
    )

    def by_class(chances: Value) -> Value:
        """[rows, classes, classes], from the first class's chances in each duel."""
        places = np.zeros((classes, classes), np.int32)
        places[first, second] = places[second, first] = np.arange(len(first))
        square = take(chances, constant(places), 1, clamps=True)
        order = iota(classes) - iota(classes).reshape([classes, 1])
        return where(order > 0, square, where(order < 0, 1 - square, 0))

    wins = build.reduce("add", by_class((duels > 0).cast(FLOAT32)), [2]).reshape([duels.shape[0], classes])
    if prob_a:
        chances = clip(sigmoid(-(duels * constant(prob_a, FLOAT32) + constant(prob_b, FLOAT32))), 1e-7, 1 - 1e-7)
        (shares,) = build.parts(Value(p.Coupling(), [by_class(chances).copy()], wins.shape, FLOAT32))
        scores = transformed(shares, post_transform)
    elif classes == 2:
        scores = _with_other_class(duels, -duels if post_transform == "NONE" else 1 - duels, post_transform)
    else:
        scores = transformed(duels, post_transform)
    return [best_labels(wins, classlabels_ints), scores]
