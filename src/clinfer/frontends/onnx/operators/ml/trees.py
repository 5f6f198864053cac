"""Ensembles of trees, in ONNX's two encodings of them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.onnx.operators.ml import DOMAIN
from clinfer.frontends.onnx.operators.ml.scores import as_rows, best_labels, labels_of, transformed
from clinfer.frontends.onnx.registry import operator
from clinfer.ir import build
from clinfer.ir.dtypes import FLOAT32, FLOAT64, INT64, Array
from clinfer.ir.value import Value, apply, constant, where
from clinfer.nn import forests
from clinfer.nn.forests import Branches, Votes

_MODES = {f"BRANCH_{name}": number for number, name in enumerate(("LEQ", "LT", "GTE", "GT", "EQ", "NEQ"))}
_LEAF, _MEMBER = -1, 6
_AGGREGATES = "AVERAGE", "SUM", "MIN", "MAX"
_TRANSFORMS = "NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"


def _aggregate(x: Value, roots: Array, branches: Branches, votes: Votes, targets: int, name: str) -> Value:
    function = {"AVERAGE": "add", "SUM": "add", "MIN": "min", "MAX": "max"}[name]
    rows = as_rows(x, FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
    y = forests.predict(rows, roots, branches, votes, targets, function)
    if function != "add":
        return where(apply("equal", y, math.inf if function == "min" else -math.inf), 0, y)
    return y / len(roots) if name == "AVERAGE" else y


@operator("TreeEnsemble", since=5, domain=DOMAIN)
def ensemble(
    x: Value, *, tree_roots: list[int], nodes_featureids: list[int], nodes_modes: Array, nodes_splits: Array,
    nodes_truenodeids: list[int], nodes_trueleafs: list[int], nodes_falsenodeids: list[int],
    nodes_falseleafs: list[int], leaf_targetids: list[int], leaf_weights: Array, n_targets: int = 0,
    aggregate_function: int = 1, post_transform: int = 0, nodes_missing_value_tracks_true: Sequence[int] = (),
    membership_values: Array | None = None, nodes_hitrates: Array | None = None,
) -> Value:  # fmt: skip
    ids = np.array([nodes_truenodeids, nodes_falsenodeids], INT64)
    is_leaf = np.array([nodes_trueleafs, nodes_falseleafs], bool)
    if (ids < 0).any() or (ids[is_leaf] >= len(leaf_targetids)).any() or nodes_modes.max(initial=0) > _MEMBER:
        raise ModelError("a node's mode or child is not there")
    is_nan_true = np.array(nodes_missing_value_tracks_true or [0] * len(nodes_modes), bool)
    features, splits = np.array(nodes_featureids, INT64), nodes_splits.astype(FLOAT64)
    branches = Branches(features, nodes_modes.astype(INT64), splits, is_nan_true, *np.where(is_leaf, ~ids, ids))
    if membership_values is not None:
        branches = _without_sets(branches, membership_values)
    if (branches.modes == _MEMBER).any():
        raise ModelError("a node tests for membership, but has no set")
    votes = Votes(np.arange(len(leaf_targetids)), np.array(leaf_targetids, INT64), leaf_weights)
    targets, name = n_targets or max(leaf_targetids) + 1, _AGGREGATES[aggregate_function]
    y = _aggregate(x, np.array(tree_roots, INT64), branches, votes, targets, name)
    return transformed(y, _TRANSFORMS[post_transform]).cast(x.dtype)


def _without_sets(branches: Branches, members: Array) -> Branches:
    """Each set, which a NaN ends, becomes a chain of tests for equality."""
    is_end, nodes = np.isnan(members), np.flatnonzero(branches.modes == _MEMBER)
    owners = nodes[np.cumsum(is_end) - is_end]
    chains = Branches(*(each[owners] for each in branches))
    following = len(branches.modes) + np.arange(len(members)) + 1
    chains = chains._replace(thresholds=members, if_false=np.where(is_end, chains.if_false, following))
    starts = np.flatnonzero(np.append(True, is_end[:-1]))
    joined = Branches(*map(np.concatenate, zip(branches, chains, strict=True)))
    joined.thresholds[nodes], joined.if_false[nodes] = np.nan, len(branches.modes) + starts
    joined.modes[joined.modes == _MEMBER] = forests.EQUAL
    return joined


def _numbers(attributes: Mapping[str, Any], name: str) -> Array:
    return np.ravel(attributes.get(f"{name}_as_tensor", attributes.get(name, ()))).astype(FLOAT64)


def _by_ids(attributes: Mapping[str, Any], role: str) -> tuple[Array, Branches, Votes]:
    """The older operators list leaves among the nodes, and name each by its tree and its number there."""

    def integers(name: str) -> Array:
        return np.array(attributes[name], INT64)

    trees, numbers = integers("nodes_treeids"), integers("nodes_nodeids")
    modes = np.array([_LEAF if name == "LEAF" else _MODES[name] for name in attributes["nodes_modes"]], INT64)
    is_leaf, names = modes == _LEAF, trees << 32 | numbers
    order, places = np.argsort(names), np.where(is_leaf, -np.cumsum(is_leaf), np.cumsum(~is_leaf) - 1)

    def find(own_trees: Array, own_numbers: Array) -> Array:
        sought = own_trees << 32 | own_numbers
        found = order[np.minimum(np.searchsorted(names[order], sought), len(names) - 1)]
        if (names[found] != sought).any():
            raise ModelError("a tree names a node that is not there")
        return np.asarray(places[found])

    children = (find(trees[~is_leaf], integers(f"nodes_{side}nodeids")[~is_leaf]) for side in ("true", "false"))
    is_nan_true = np.array(attributes.get("nodes_missing_value_tracks_true") or [0] * len(modes), bool)
    fields = integers("nodes_featureids"), modes, _numbers(attributes, "nodes_values"), is_nan_true
    branches = Branches(*(each[~is_leaf] for each in fields), *children)
    voters = find(integers(f"{role}_treeids"), integers(f"{role}_nodeids"))
    votes = ~voters, integers(f"{role}_ids"), _numbers(attributes, f"{role}_weights")
    return places[np.unique(trees, return_index=True)[1]], branches, Votes(*(each[voters < 0] for each in votes))


@operator("TreeEnsembleRegressor", domain=DOMAIN)
def regress(
    x: Value, *, n_targets: int = 1, aggregate_function: str = "SUM", post_transform: str = "NONE", **trees: Any
) -> Value:
    y = _aggregate(x, *_by_ids(trees, "target"), n_targets, aggregate_function)
    y = y + constant(base, y.dtype) if (base := _numbers(trees, "base_values")).size else y
    return (y if n_targets == 1 and post_transform != "PROBIT" else transformed(y, post_transform)).cast(FLOAT32)


@operator("TreeEnsembleClassifier", domain=DOMAIN)
def classify(x: Value, *, classlabels_int64s: list[int], post_transform: str = "NONE", **trees: Any) -> list[Value]:
    (roots, branches, votes), base = _by_ids(trees, "class"), _numbers(trees, "base_values")
    if len(classlabels_int64s) != 2 or len(np.unique(votes.targets)) != 1:
        scores = _aggregate(x, roots, branches, votes, len(classlabels_int64s), "SUM")
        scores = scores + constant(base, scores.dtype) if base.size else scores
        return [best_labels(scores, classlabels_int64s), transformed(scores, post_transform).cast(FLOAT32)]
    # Exporters give two classes one score: the second's probability if no weight is negative, and else its margin.
    score = _aggregate(x, roots, branches, votes._replace(targets=0 * votes.targets), 1, "SUM")
    score = score + float(base[votes.targets[0] % base.size]) if base.size else score
    is_probability = (votes.weights >= 0).all() and post_transform in ("NONE", "PROBIT")
    both = build.concat([1 - score if is_probability else -score, score], 1)
    labels = labels_of(score > (0.5 if is_probability else 0), classlabels_int64s)
    return [labels, transformed(both, post_transform).cast(FLOAT32)]
