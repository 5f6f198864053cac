"""What the tuner may choose must be right, and what is chosen without it must suit the device."""

from dataclasses import replace

import pytest

from clinfer import compiler
from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.graph import Graph
from clinfer.kernels.gemm import tiles
from clinfer.kernels.launch import Choice
from clinfer.nn.linear import project
from clinfer.nn.reductions import rms_norm
from clinfer.runtime.target import Architecture, Limits, Target
from tests.kernels.test_project import weights

WINDOW = p.Window((3, 3), (1, 1), (1, 1), (1, 1), (1, 1))
GRAPHS = {
    "rows": lambda case: rms_norm(case.input([5, 300]), 0.5),
    "depthwise": lambda case: build.conv(case.input([1, 8, 5, 19]), case.weights([8, 1, 3, 3]), None, WINDOW, 8),
    "conv": lambda case: build.conv(case.input([1, 16, 15, 18]), case.weights([70, 16, 3, 3]), None, WINDOW, 1),
    "project": lambda case: project(case.input([1, 32 * 70]), weights(case, "Q4_0", 40, 32 * 70)),
    "batch": lambda case: project(case.input([7, 32 * 70]), weights(case, "Q4_0", 40, 32 * 70)),
    "prompt": lambda case: project(case.input([70, 256]), weights(case, "Q4_0", 40, 256)),
    "query": lambda case: attention(case, 1, 300),
    "queries": lambda case: attention(case, 70, 70),
}
INTEGRATED = Target("gpu", Limits(24, 256, 32768, 2**32, 2**30, 1, has_float64=False))


def attention(case, queries, keys):
    q, k, v = (case.input([1, 2, count, 8]) for count in (queries, keys, keys))
    return build.attention(q, k, v, p.Attention(0.3))


@pytest.mark.slow
@pytest.mark.parametrize("name", GRAPHS)
def test_every_candidate(case, schedule, name, monkeypatch):
    y = GRAPHS[name](case)
    choice = next((each.choice for each in reversed(case.check(y).launches) if each.choice), None)
    assert choice or (name, schedule) == ("query", "cpu")
    for place in range(1, len(choice.candidates) if choice else 0):
        monkeypatch.setattr(Choice, "best", lambda x, _, place=place: list(x.candidates)[place % len(x.candidates)])
        case.check(y)


@pytest.mark.parametrize("name", GRAPHS)
def test_no_candidate_asks_too_much_of_a_small_gpu(case, name):
    _, launches = compiler.lower(Graph((GRAPHS[name](case),)), INTEGRATED)
    choice = [each.choice for each in launches if each.choice][-1]
    assert all(each().group_size <= 256 for each in choice.candidates.values())


@pytest.mark.parametrize("runs_on_cpu", [True, False])
def test_only_a_real_cpu_gets_the_compilers_own_prefetch(case, runs_on_cpu):
    target = replace(INTEGRATED, schedule="cpu", architecture=Architecture(runs_on_cpu=runs_on_cpu))
    _, launches = compiler.lower(Graph((GRAPHS["project"](case),)), target)
    assert ("__builtin_prefetch" in launches[-1].code.source) == runs_on_cpu


@pytest.mark.parametrize("sizes", [(3136, 64, 576), (49, 512, 4608), (128, 768, 768), (1, 1000, 2048), (4096,) * 3])
def test_default_tiles_fill_a_small_gpu_and_do_not_spill(sizes):
    tile = tiles.ranked(tiles.Problem(1, *sizes), 4, False, INTEGRATED)[0]
    assert -(-sizes[0] // tile.rows) * -(-sizes[1] // tile.columns) >= 0.9 * 24
    assert tile.item_rows * tile.item_columns <= 64
