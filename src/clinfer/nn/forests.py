"""Decision trees, in the form that the `Forest` primitive takes.

Features become integers that order as they do. Every kind of comparison is then one `>`, exactly, whatever the device
makes of NaNs and subnormals: a NaN becomes the least or the greatest integer, according to where it must go.
"""

from typing import NamedTuple

import numpy as np

from clinfer.errors import InputError, ModelError
from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import INT32, INT64, Array, DType, highest, lowest
from clinfer.ir.expr import ceil_div
from clinfer.ir.functions import FUNCTIONS, identity
from clinfer.ir.value import Value, apply, constant, where
from clinfer.nn.casts import bitcast
from clinfer.nn.indexing import take

LESS_EQUAL, LESS, GREATER_EQUAL, GREATER, EQUAL, NOT_EQUAL = range(6)  # as ONNX numbers them
_TREES_A_GROVE, _MOST_GROVES, _MANY_ROWS = 32, 16, 2**16


class Branches(NamedTuple):
    """An array each. A child is a branch's number, or the complement of a leaf's."""

    features: Array
    modes: Array
    thresholds: Array
    is_nan_true: Array
    if_true: Array
    if_false: Array


class Votes(NamedTuple):
    """What each leaf gives to which targets."""

    leaves: Array
    targets: Array
    weights: Array


def predict(x: Value, roots: Array, branches: Branches, votes: Votes, targets: int, function: str) -> Value:
    """[rows, targets]: the votes folded by `function`, which gives its identity where there are none."""
    if ((branches.features < 0) | (branches.features >= int(x.shape[1]))).any():
        raise InputError(f"the trees read feature {branches.features.max()}, but the input has {int(x.shape[1])}")
    if ((votes.targets < 0) | (votes.targets >= targets)).any():
        raise ModelError(f"a leaf names a target that is not among the {targets}")
    none = max(~int(np.concatenate([roots, *branches[-2:]]).min(initial=-1)), votes.leaves.max(initial=0)) + 1
    least, most = _target_ranges(roots, branches, votes, none)
    is_narrow = (least >= most).all()  # in boosting, each tree has one target
    leaves = np.full((none + 1, 1 if is_narrow else targets), identity(function, x.dtype), x.dtype)
    fold = FUNCTIONS[function].reference
    fold.at(leaves, (votes.leaves, 0 if is_narrow else votes.targets), votes.weights)  # type: ignore[attr-defined]

    columns, nodes = _table(_in_keys(branches, x.dtype), np.append(roots, ~none))
    places = len(nodes) - 1 - len(roots) + np.arange(len(roots))
    teams = [places[most == target] for target in range(targets)] if is_narrow else [places]
    trees = max(1, *map(len, teams))
    groves = 1 if x.shape[0] > _MANY_ROWS else min(ceil_div(trees, _TREES_A_GROVE), _MOST_GROVES)
    length = groves * ceil_div(ceil_div(trees, groves), 4) * 4
    padded = np.array([np.pad(each, (0, length - len(each)), constant_values=len(nodes) - 1) for each in teams])

    tables = nodes, padded.reshape(len(teams) * groves, -1).astype(np.int32), leaves
    inputs = [_keys(x, columns).copy(), *map(constant, tables)]
    (parts,) = build.parts(Value(p.Forest(function), inputs, [x.shape[0], len(tables[1]), leaves.shape[1]], x.dtype))
    by_team = parts.reshape([x.shape[0], len(teams), groves, leaves.shape[1]])
    return build.reduce(function, by_team, [2]).reshape([x.shape[0], targets])


def _target_ranges(roots: Array, branches: Branches, votes: Votes, leaves: int) -> tuple[Array, Array]:
    """The least and the greatest target of each tree. It goes from the leaves up, and so finds any cycle."""
    children, count = np.stack(branches[-2:], 1), len(branches.features)
    if max(children.max(initial=-1), roots.max(initial=-1)) >= count:
        raise ModelError("a tree names a node that is not there")
    least, most = np.full(count + leaves, 2**31), np.full(count + leaves, -1)  # a leaf's place counts from the end
    np.minimum.at(least, ~votes.leaves, votes.targets)
    np.maximum.at(most, ~votes.leaves, votes.targets)
    unseen, levels = np.bincount(children[children >= 0], minlength=count), []
    level = np.flatnonzero(unseen == 0)
    while level.size:
        levels.append(level)
        below = children[level][children[level] >= 0]
        np.subtract.at(unseen, below, 1)
        level = np.unique(below[unseen[below] == 0])
    if unseen.any():
        raise ModelError("a tree has a cycle")
    for level in reversed(levels):
        least[level], most[level] = least[children[level]].min(1), most[children[level]].max(1)
    return least[roots], most[roots]


def _in_keys(branches: Branches, dtype: DType) -> Branches:
    """The same trees with LESS_EQUAL alone. A test for equality takes two branches."""
    features, modes, thresholds, is_nan_true, if_true, if_false = branches
    with np.errstate(over="ignore"):
        rounded = thresholds.astype(dtype)
    bits = (rounded + 0).view(f"i{dtype.itemsize}")
    keys, top = np.where(bits < 0, bits ^ highest(bits.dtype), bits), highest(bits.dtype)
    below, at_most = keys - (rounded >= thresholds), keys - (rounded > thresholds)
    is_flipped = np.isin(modes, (GREATER_EQUAL, GREATER, EQUAL))
    bounds = np.where(np.isin(modes, (LESS_EQUAL, GREATER)), at_most, below)
    bounds = np.where(np.isnan(thresholds), np.where(modes < GREATER_EQUAL, -top, top - 1), bounds)
    left, right = np.where(is_flipped, if_false, if_true), np.where(is_flipped, if_true, if_false)
    is_nan_left = (is_nan_true | (modes == NOT_EQUAL)) != is_flipped

    twice = np.flatnonzero(modes >= EQUAL)
    seconds = features[twice], modes[twice], at_most[twice], ~is_nan_left[twice], right[twice], left[twice]
    right[twice] = len(features) + np.arange(len(twice))
    firsts = features, modes, bounds, is_nan_left, left, right
    joined = Branches(*map(np.concatenate, zip(firsts, seconds, strict=True)))
    return joined._replace(thresholds=joined.thresholds.astype(bits.dtype))


def _table(branches: Branches, roots: Array) -> tuple[Array, Array]:
    """The columns of keys, each 2 * feature + whether a NaN is least; and all children in pairs, then the roots."""
    columns, column_of = np.unique(np.append(2 * branches.features + branches.is_nan_true, 0), return_inverse=True)
    named, dtype = np.append(np.stack(branches[-2:], 1), roots), branches.thresholds.dtype
    own, is_leaf = np.maximum(named, 0), named < 0
    as_branch = np.append(branches.thresholds, 0)[own], column_of[own], 2 * own, 0
    as_leaf = highest(dtype), 0, np.arange(len(named)), ~named
    fields = [np.where(is_leaf, *pair) for pair in zip(as_leaf, as_branch, strict=True)]
    return columns, np.stack(fields, 1).astype(dtype)


def _keys(x: Value, columns: Array) -> Value:
    dtype = INT32 if x.dtype.itemsize == 4 else INT64
    bits, top = bitcast(take(x, constant(columns // 2, INT32), 1, clamps=True), dtype), highest(dtype)
    size, infinity = bits & top, int(np.array(np.inf, x.dtype).view(dtype))
    ordered = where(size > 0, where(bits < 0, apply("xor", bits, top), bits), 0)
    return where(size > infinity, constant(np.where(columns % 2, lowest(dtype), top), dtype), ordered)
