import numpy as np
import pytest

import clinfer
from clinfer.ir import reference, views
from clinfer.ir.graph import attribute
from clinfer.nn import indexing, reductions
from tests import graphs
from tests.cases import assert_close


@pytest.fixture(autouse=True)
def _on_a_cpu(monkeypatch):
    monkeypatch.setenv("CLINFER_SCHEDULE", "cpu")


def names(plan):
    return [launch.name for launch in plan.launches]


def softmaxes(x, count):
    """A kernel each, which reads other rows than the one before it wrote."""
    for _ in range(count):
        x = reductions.softmax(views.narrow(x, 0, x.shape[0] - 1, x.shape[0], -1) * 3, 1)
    return x


@pytest.mark.seeds(64)
def test_chains_of_random_kernels(case):
    case.check(*graphs.random_graph(case, [*graphs.VIEWS, *graphs.ELEMENTWISE, graphs.reduce, graphs.normalise], 12))


@pytest.mark.parametrize(("count", "launches"), [(1, ["rows"]), (3, ["chain"]), (9, ["chain", "rows"])])
def test_small_neighbours_are_one_launch(case, count, launches):
    assert names(case.check(softmaxes(case.input([5, 17]), count))) == launches


def test_large_neighbours_keep_their_launches(case):
    assert names(case.check(*(reductions.softmax(case.input([300, 400]), 1) for _ in range(2)))) == ["rows", "rows"]


def test_a_chain_shares_out_its_links_at_large_sizes(case):
    rows = case.scope.symbol(3)
    y = softmaxes(case.input([rows, 40]), 3)
    plan = case.check(y)
    workspace = plan._workspace
    for size, launches in [(5001, 3), (7, 1), (4000, 3)]:
        case.scope.symbols[0].value = size
        feeds = case.feeds()
        for _ in range(2):  # the second is a replay
            (found,) = plan.run((size,), list(map(workspace.upload, feeds.values())))
            assert_close(workspace.download(found), *reference.evaluate([y], feeds))
            assert plan.launch_count == launches


def test_a_chain_has_no_more_arguments_than_any_device_takes(case):
    plan = case.check(*(sum(case.input([3]) for _ in range(20)) for _ in range(5)))
    assert "chain" in names(plan)
    assert max(16 * len(launch.writes + launch.reads) for launch in plan.launches) <= 1024


@pytest.mark.parametrize("culprit", range(3))
def test_a_bad_index_names_its_own_link(case, culprit):
    table, outputs = case.input([4]), []
    for number in range(3):
        outputs.append(indexing.take(table, case.fed(np.full(2 + number, 4 if number == culprit else 3)), 0))
        attribute(outputs[-1:], f"gather {number}")
    with pytest.raises(clinfer.Error, match=f"gather {culprit}: an index is out of range"):
        case.run(*outputs)
