import numpy as np
import pytest

import clinfer
from clinfer.codegen import capabilities
from clinfer.ir import views
from clinfer.ir.graph import attribute
from clinfer.kernels.chain import gpu
from clinfer.nn import indexing, reductions
from clinfer.nn.linear import project
from clinfer.nn.sorting import top_k
from clinfer.runtime import pacing
from clinfer.runtime.devices import choose, target_for
from tests.kernels import models
from tests.kernels.test_chain import names, run_again_and_again
from tests.kernels.test_project import weights

pytestmark = pytest.mark.parametrize("schedule", ["gpu"], ids=["gpu_schedule"], indirect=True)

WIDTH = 1024  # for which a projection's work-groups are smaller than a chain's
FOLLOWERS = {
    "pointwise": lambda y: [y * views.narrow(y, 1, y.shape[1] - 1, y.shape[1], -1)],
    "rows": lambda y: [reductions.softmax(y.reshape([y.size // 48, 48]), 1)],
    "topk": lambda y: top_k(y, 5, 1, largest=True),
}


@pytest.fixture(autouse=True)
def has_chains(schedule, monkeypatch):
    models.emulate_chains(monkeypatch)
    return capabilities.fence(target_for(choose(None))) is not None


def projected(case, columns, x=None):
    return project(x or case.input([1, WIDTH]), weights(case, "Q8_0", columns, WIDTH))


@pytest.mark.parametrize("columns", [48, 576])
@pytest.mark.parametrize("follower", FOLLOWERS)
def test_a_projection_and_what_follows_are_one_launch(case, has_chains, follower, columns):
    plan = case.check(*FOLLOWERS[follower](projected(case, columns)))
    assert (names(plan) == ["chain"]) == has_chains and [each.name for each in plan.launches] == ["project", follower]


def test_links_see_what_was_last_stored_in_memory_that_they_reuse(case):
    x = case.input([1, 48]).reshape([1, 1, 48])
    for columns in 192, 384, 576:
        x = views.narrow(x.reshape([1, x.size]), 1, 0, 32).reshape([1, 1, 32]).broadcast_to([1, WIDTH // 32, 32])
        (x,) = FOLLOWERS["rows"](projected(case, columns, x.reshape([1, WIDTH]).copy()) * 3)
    plan = case.check(x)
    assert len(plan.plan.slots) <= 3 < len(plan.launches) - 1
    run_again_and_again(case, plan, [x], [None] * 5)


@pytest.mark.parametrize("limit", ["_SHORT_BYTES", "_MOST_WAVES"])
def test_long_kernels_keep_their_launches(case, monkeypatch, limit):
    monkeypatch.setattr(gpu, limit, 0)
    assert names(case.check(*FOLLOWERS["rows"](projected(case, 192)))) == ["project", "rows"]


def test_no_order_between_work_groups_means_no_chain(case, monkeypatch):
    monkeypatch.setattr(capabilities, "fence", lambda _: None)
    assert names(case.check(*FOLLOWERS["rows"](projected(case, 192)))) == ["project", "rows"]


def test_a_chain_may_be_launched_in_pieces_and_in_any_order(case, monkeypatch):
    monkeypatch.setattr(pacing, "pieces", lambda groups, ticks: [range(n, n + 1) for n in reversed(range(groups))])
    outputs = FOLLOWERS["rows"](projected(case, 192))
    run_again_and_again(case, case.check(*outputs), outputs, [None])


def test_a_profile_times_each_link(case):
    outputs, timings = FOLLOWERS["rows"](projected(case, 192)), []
    run_again_and_again(case, case.check(*outputs), outputs, [timings, None])
    assert [each.kernel.name for each in timings] == ["project", "rows"]


def test_a_bad_index_names_its_own_link(case):
    y = indexing.take(projected(case, 192), case.fed(np.array([3, 192])), 1)
    attribute([y], "gather")
    with pytest.raises(clinfer.Error, match="gather: an index is out of range"):
        case.run(y)
