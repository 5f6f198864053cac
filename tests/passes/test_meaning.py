"""No pass changes what a graph computes."""

from functools import partial

import numpy as np
import pytest

from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.expr import product
from clinfer.ir.value import apply, where
from clinfer.kernels.gemm import splitting
from clinfer.nn.reductions import softmax
from clinfer.passes import (
    attention,
    cut_views,
    fold,
    fold_affine,
    hoist_scales,
    layouts,
    merge_matmuls,
    share,
    split_reductions,
)
from clinfer.runtime.target import Limits, Target
from tests import graphs


def target(schedule, lanes=16, units=64):
    return Target(schedule, Limits(units, 256, 2**15, 2**32, 2**30, lanes, has_float64=True))


PASSES = {
    "fold": fold.run,
    "cut_views": cut_views.run,
    "share": share.run,
    "fold_affine": partial(fold_affine.run, target=target("gpu")),
    "hoist_scales": partial(hoist_scales.run, target=target("gpu")),
    "merge_matmuls": merge_matmuls.run,
    "split_reductions": partial(split_reductions.run, target=target("gpu")),
    "layouts_gpu": partial(layouts.run, target=target("gpu")),
    "layouts_cpu_4_lanes": partial(layouts.run, target=target("cpu", 4)),
    "layouts_cpu_16_lanes": partial(layouts.run, target=target("cpu", 16)),
}


@pytest.mark.seeds(200)
@pytest.mark.parametrize("name", PASSES)
def test_random_graphs(case, name, monkeypatch):
    monkeypatch.setattr(split_reductions, "_SHORTEST_SPLIT", 8)
    monkeypatch.setattr(splitting, "_LONG_SUM", 8)
    monkeypatch.setattr(cut_views, "_LONGEST_CHAIN", 2)
    steps = graphs.ALL + 3 * [graphs.matmul, graphs.conv, graphs.scale, graphs.arithmetic]
    case.check_pass(PASSES[name], *graphs.random_graph(case, steps))


@pytest.mark.seeds(192)
def test_attention_is_recognised_however_it_is_masked(case):
    batch = [case.size(3, empty=0) for _ in range(case.randint(0, 3))]
    queries, keys, size = case.size(empty=0), case.size(least=2, empty=0), case.fixed()
    logits = build.matmul(case.operand([*batch, queries, size]), case.input([*batch, size, keys]))
    logits = case.choice([logits, logits * 0.3, logits / 8])
    shape = logits.shape
    for _ in range(case.randint(0, 2)):
        logits = logits.reshape(case.choice([shape, [product(shape[:-1]), keys]]))
        is_seen, hidden = case.input(logits.shape[-2:], bool), case.choice([-np.inf, -3e38])
        logits = case.choice(
            [case.input([keys]) + logits, where(is_seen, logits, hidden), where(is_seen, hidden, logits)]
        )
    y = build.matmul(softmax(logits, -1).reshape(shape), case.input([*batch, keys, case.fixed()]))
    kinds = [type(value.op) for value in case.check_pass(attention.run, y).values]
    assert (p.Attention in kinds) == (p.MatMul not in kinds) == (y.inputs[1].rank == y.rank)


def test_grouped_queries_are_masked_head_by_head(case):
    logits = build.matmul(case.input([2, 3 * 5, 8]), case.input([2, 8, 7])).reshape([2 * 3, 5, 7])
    weights = softmax(logits + case.input([5, 7]), -1).reshape([2, 3 * 5, 7])
    graph = case.check_pass(attention.run, build.matmul(weights, case.input([2, 7, 8])))
    assert any(isinstance(value.op, p.Attention) for value in graph.values)


def test_a_row_that_two_masks_hide_between_them_weighs_its_keys_equally(case):
    logits = build.matmul(case.input([3, 8]), case.input([8, 3]))
    for is_seen in np.tri(3, dtype=bool), np.arange(3) > 1:  # causal, and padded on the left
        logits = where(case.fed(is_seen), logits, -3e38)
    graph = case.check_pass(attention.run, build.matmul(softmax(logits, -1), case.input([3, 8])))
    assert any(isinstance(value.op, p.Attention) for value in graph.values)


@pytest.mark.parametrize(
    "change",
    [lambda x: apply("tanh", x) * 30, lambda x: -x, lambda x: x * x, lambda x: 2 - x, lambda x: where(x < 0, 0.0, x)],
    ids=["capped", "negated", "squared", "subtracted", "clipped"],
)
def test_attention_whose_scores_are_changed_otherwise_stays_apart(case, change):
    weights = softmax(change(build.matmul(case.input([2, 5, 8]), case.input([2, 8, 6]))), -1)
    graph = case.check_pass(attention.run, build.matmul(weights, case.input([2, 6, 8])))
    assert not any(isinstance(value.op, p.Attention) for value in graph.values)


def test_attention_whose_weights_are_wanted_stays_apart(case):
    weights = softmax(build.matmul(case.input([2, 5, 8]), case.input([2, 8, 6])), -1)
    graph = case.check_pass(attention.run, build.matmul(weights, case.input([2, 6, 8])), weights)
    assert not any(isinstance(value.op, p.Attention) for value in graph.values)
