from dataclasses import replace

import numpy as np
import pytest

import clinfer
from clinfer.ir import build, reference, views
from clinfer.ir.graph import attribute
from clinfer.kernels import chain
from clinfer.nn import indexing, reductions
from clinfer.nn.activations import relu
from clinfer.runtime.devices import choose
from tests import graphs
from tests.cases import ExactWorkspace, assert_close


@pytest.fixture(autouse=True)
def _on_a_cpu(monkeypatch):
    monkeypatch.setenv("CLINFER_SCHEDULE", "cpu")
    monkeypatch.setattr(chain.cpu, "_MANY_CORES", 10**6)
    if choose(None).kind != "cpu":
        monkeypatch.setenv("CLINFER_DEVICE", "cpu")


def launches(plan):
    return [each.kernel for each in plan.plan.dispatches]


def names(plan):
    return [launch.name for launch in launches(plan)]


def run_again_and_again(case, plan, outputs, profiles):
    workspace = plan._workspace
    for profile in profiles:
        feeds = case.feeds()
        with workspace.timed():
            (found,) = plan.run((), list(map(workspace.upload, feeds.values())), profile)
        assert_close(workspace.download(found), *reference.evaluate(outputs, feeds))


def layers(case, x, count):
    for _ in range(count):
        hidden = relu(build.matmul(x, case.weights([24, 40])))
        x = build.matmul(hidden, case.weights([40, 24]))
        x = x / reductions.mean(x * x + 1, [1])
    return x


def softmaxes(x, count):
    """A kernel each, which reads other rows than the one before it wrote."""
    for _ in range(count):
        x = reductions.softmax(views.narrow(x, 0, x.shape[0] - 1, x.shape[0], -1) * 3, 1)
    return x


@pytest.mark.seeds(64)
def test_chains_of_random_kernels(case):
    case.check(*graphs.random_graph(case, [*graphs.VIEWS, *graphs.ELEMENTWISE, graphs.reduce, graphs.normalise], 12))


@pytest.mark.parametrize(("count", "wanted"), [(1, ["rows"]), (3, ["chain"]), (25, ["chain", "rows"])])
def test_neighbours_are_one_launch(case, count, wanted):
    assert names(case.check(softmaxes(case.input([5, 17]), count))) == wanted


def test_equal_layers_share_a_program(case):
    y = layers(case, reductions.softmax(case.input([5, 24]), 1), 4)
    first, *others, last = launches(case.check(reductions.mean(y.copy(), [0])))
    assert [each.schedule for each in others] == ["gemm, gemm, rows"] * 4
    assert len({each.code.source for each in others}) == 1 and first.name == last.name == "rows"


def test_many_cores_take_whole_layers_together(case, monkeypatch):
    monkeypatch.setattr(chain.cpu, "_MANY_CORES", 1)
    *equal, last = launches(case.check(layers(case, case.input([5, 24]), 17)))
    assert [each.schedule.count("rows") for each in [*equal, last]] == [8, 8, 1]
    assert len({each.code.source for each in equal}) == 1


@pytest.mark.parametrize("function", [None, "add"])
def test_a_scatter_is_a_link(case, function):
    positions = case.fed(np.array([[4, 0, 2]] * 5))
    y = build.scatter(softmaxes(case.input([5, 17]), 1), positions, case.input([5, 3]), 1, function)
    assert names(case.check(softmaxes(y, 1))) == ["chain"]


def test_links_reuse_each_others_memory(case):
    plan = case.check(softmaxes(case.input([5, 17]), 9))
    assert names(plan) == ["chain"] and len(plan.plan.slots) <= 3


@pytest.mark.parametrize("patience", [0, 10**6])
@pytest.mark.parametrize("cores", [1, 2, 7, 19])
def test_any_number_of_cores_share_the_work_and_may_leave(case, cores, patience, monkeypatch):
    """Beyond the runtime's cores, some start only when the others have ended. Nineteen outnumber the shares."""
    rows, workspace = case.scope.symbol(3), ExactWorkspace(choose(None))
    workspace.target = replace(workspace.target, limits=replace(workspace.limits, compute_units=cores))
    monkeypatch.setattr(chain.cpu, "_patience", lambda launches: patience)
    y = layers(case, case.input([rows, 24]), 2)
    plan = case.compiled([y], workspace)
    for size, sharers in [(5001, cores), (7, 1), (4000, cores)]:
        case.scope.symbols[0].value = size
        for _ in range(5):
            feeds = case.feeds()
            (found,) = plan.run((size,), list(map(workspace.upload, feeds.values())))
            assert_close(workspace.download(found), *reference.evaluate([y], feeds))
            assert [len(call.groups) for call in plan._calls] == [sharers] * 2


def test_a_profile_times_each_link(case):
    y = layers(case, case.input([5, 24]), 1)
    plan, timings = case.check(y), []
    run_again_and_again(case, plan, [y], [timings, None])
    assert [each.kernel.name for each in timings] == ["gemm", "gemm", "rows"]


def test_a_chain_has_no_more_arguments_than_any_device_takes(case):
    plan = case.check(*(sum(case.input([3]) for _ in range(20)) for _ in range(5)))
    assert "chain" in names(plan)
    assert max(16 * len(each.operands) for each in plan.plan.dispatches) <= 1024


@pytest.mark.parametrize("culprit", range(3))
def test_a_bad_index_names_its_own_link(case, culprit):
    table, outputs = case.input([4]), []
    for number in range(3):
        outputs.append(indexing.take(table, case.fed(np.full(2 + number, 4 if number == culprit else 3)), 0))
        attribute(outputs[-1:], f"gather {number}")
    with pytest.raises(clinfer.Error, match=f"gather {culprit}: an index is out of range"):
        case.run(*outputs)
