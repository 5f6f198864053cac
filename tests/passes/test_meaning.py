"""No pass changes what a graph computes."""

from functools import partial

import pytest

from clinfer.passes import cut_views, fold, fold_affine, hoist_scales, layouts, merge_matmuls, share, split_reductions
from clinfer.runtime.target import Limits, Target
from tests import graphs


def target(schedule, lanes=16, units=64):
    return Target(schedule, Limits(units, 256, 2**15, 2**32, 2**30, lanes, has_float64=True))


PASSES = {
    "fold": fold.run,
    "cut_views": cut_views.run,
    "share": share.run,
    "fold_affine": fold_affine.run,
    "hoist_scales": hoist_scales.run,
    "merge_matmuls": merge_matmuls.run,
    "split_reductions": partial(split_reductions.run, target=target("gpu")),
    "layouts_gpu": partial(layouts.run, target=target("gpu")),
    "layouts_cpu_4_lanes": partial(layouts.run, target=target("cpu", 4)),
    "layouts_cpu_16_lanes": partial(layouts.run, target=target("cpu", 16)),
}


@pytest.mark.seeds(25)
@pytest.mark.parametrize("name", PASSES)
def test_random_graphs(case, name, monkeypatch):
    monkeypatch.setattr(split_reductions, "_SHORTEST_SPLIT", 8)
    monkeypatch.setattr(cut_views, "_LONGEST_CHAIN", 2)
    steps = graphs.ALL + 3 * [graphs.matmul, graphs.conv, graphs.scale, graphs.arithmetic]
    case.check_pass(PASSES[name], *graphs.random_graph(case, steps))
