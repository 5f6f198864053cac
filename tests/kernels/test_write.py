import numpy as np
import pytest

from clinfer.ir import build, reference
from clinfer.ir.views import along_axis, narrow
from clinfer.nn.reductions import rms_norm

pytestmark = pytest.mark.usefixtures("schedule")


def distinct_slots(case, count, extent):
    return case.input([count], "int32", lambda shape: np.int32(case.sample(range(-extent, 0), *shape)))


@pytest.mark.seeds(96)
def test_any_rows_along_any_axis(case):
    shape, axis = [case.size(9, empty=0), case.size(empty=0), case.fixed()], case.randrange(3)
    dtype, count = case.choice(["float32", "float16", "int64"]), case.randint(1, 5)
    shape[axis] = count + case.fixed()
    target = case.choice([case.operand(shape, dtype), case.input(shape, dtype, is_state=True)])
    rows = case.operand([*shape[:axis], count, *shape[axis + 1 :]], dtype)
    slots = along_axis(distinct_slots(case, count, shape[axis]), axis, 3)
    written = build.write(target, slots, case.choice([rows, rows + rows]), axis)
    case.check(*case.choice([[written], [written + written], [written, target + target]]))


@pytest.mark.parametrize("kind", ["pointwise", "rows", "gemm"])
def test_a_write_in_place_is_the_epilogue_of_its_rows(case, kind):
    cache, x = case.input([20, 8], "float16", is_state=True), case.input([3, 8])
    rows = {"pointwise": x * 2, "rows": rms_norm(x, 0.1), "gemm": build.matmul(x, case.weights([8, 8]))}[kind]
    plan = case.check(build.write(cache, along_axis(distinct_slots(case, 3, 20), 0, 2), rows, 0))
    assert [(each.name, each.writes) for each in plan.launches] == [(kind, (cache,))]


@pytest.mark.parametrize("size", [3, 16])
def test_a_copy_also_writes_its_first_part(case, size):
    cache, heads = case.input([20, 2, size], is_state=True), (case.input([3, 6, size]) * 2).copy()
    written = build.write(cache, along_axis(distinct_slots(case, 3, 20), 0, 3), narrow(heads, 1, 0, 2), 0)
    assert len(case.check(written, heads).launches) == 1


def test_writes_follow_each_other_in_one_memory(case):
    cache = case.input([20, 8])
    for _ in range(3):
        cache = build.write(cache, along_axis(distinct_slots(case, 9, 20), 0, 2), case.input([9, 8]), 0)
    assert len(case.check(cache).launches) == 4


def test_slots_outside_may_drop_their_rows(case):
    slots = case.fed(np.int32([[-1], [2], [5], [2**31 - 1]]))
    case.check(build.write(case.input([5, 8], is_state=True), slots, case.input([4, 8]), 0, drops=True))


def test_the_reference_leaves_its_input_as_it_was(case):
    old = np.zeros(3, np.float32)
    y = build.write(case.fed(old), case.fed(np.int64([-1])), case.fed(np.float32([7])), 0)
    assert reference.evaluate([y], case.feeds())[0].tolist() == [0, 0, 7] and not old.any()
