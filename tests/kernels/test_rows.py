import numpy as np
import pytest

import clinfer
from clinfer.ir import build
from clinfer.ir.views import narrow
from clinfer.nn import reductions
from clinfer.nn.activations import silu
from tests.models import of_node


@pytest.mark.seeds(128)
def test_reductions(case, schedule):
    dtype, rank = case.choice(["float32"] * 3 + ["float16", "float64", "int32", "int64", "uint8"]), case.randint(1, 3)
    x = case.operand([case.size(33 if rank < 3 else 17) for _ in range(rank)], dtype)
    axes = case.sample(range(rank), case.randint(1, rank))
    case.check(build.reduce(case.choice(["add", "max", "min"]), x, axes))


@pytest.mark.seeds(24)
@pytest.mark.parametrize("layer", ["softmax", "log_softmax", "norm"])
def test_softmax_and_norms_are_one_kernel(case, schedule, layer):
    x, axis = case.input([case.size(9, least=2, empty=0) for _ in range(3)]), case.randrange(3)
    if layer == "norm":
        y = reductions.standardize(x, [axis], 1e-2)[0] * case.input(x.shape[-1:])
    else:
        y = getattr(reductions, layer)(x * 3, axis)
    assert [launch.name for launch in case.check(y).launches] == ["rows"]


@pytest.mark.parametrize("shape", [(3, 1001), (1001, 3), (1, 20000), (300, 20)])
@pytest.mark.parametrize("axis", [0, 1])
def test_long_rows_and_many_rows(case, schedule, shape, axis):
    case.check(reductions.softmax(case.input(shape), axis))


@pytest.mark.parametrize("function", ["max", "min"])
def test_nan_and_infinity_in_extremes(case, schedule, function):
    rows = case.array([4, 37])
    rows[0, 36], rows[1], rows[2, 5] = np.nan, -np.inf, np.inf
    x = case.fed(rows)
    case.check(build.reduce(function, x, [1]), reductions.arg_extreme(function, x, 1))


@pytest.mark.parametrize("length", [160, 176, 192, 211])
@pytest.mark.parametrize("extreme", [9, np.nan])
def test_an_extreme_is_found_in_each_vector_of_a_long_row(case, schedule, length, extreme):
    rows = case.array([length // 15, length])
    rows[np.arange(len(rows)), length - 1 - 15 * np.arange(len(rows))] = extreme
    case.check(build.reduce("max", case.fed(rows), [1]), build.reduce("min", case.fed(-rows), [1]))


def test_products_and_logic(case, schedule):
    flags = case.input([5, 3], "bool")
    case.check(
        build.reduce("mul", case.input([5, 6]), [1]), build.reduce("max", flags, [1]), build.reduce("min", flags, [0])
    )


def test_a_long_sum_of_equal_terms_does_not_drift(schedule):
    feeds = {"x": np.full((2000, 8), 0.1, np.float32)}
    (total,) = clinfer.InferenceSession(of_node("y = ReduceSum(x, axes)", feeds, axes=[0])).run(None, feeds)
    assert total == pytest.approx(200, rel=1e-6)


def test_a_gated_norm_reads_its_operands_on_both_sides_of_a_barrier(case, schedule):
    y, x, gate = (narrow(case.input([96, width]), 1, 0, 128).reshape([96, 8, 16]) for width in (128, 160, 296))
    gated = ((y + x * case.weights([8, 1])) * silu(gate)).reshape([96, 128])
    case.check(reductions.rms_norm(gated, 1e-6) * case.weights([128]))
