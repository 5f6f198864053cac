from dataclasses import replace

import numpy as np
import pytest

from benchmarks.weights import random_stored
from clinfer.frontends.checkpoints.formats import TYPES
from clinfer.ir import build
from clinfer.ir.dtypes import FLOAT32
from clinfer.kernels.project import schedules
from clinfer.nn.activations import silu
from clinfer.nn.linear import project, project_chosen
from clinfer.nn.reductions import rms_norm

pytestmark = pytest.mark.usefixtures("schedule")

ALIKE = "IQ1_S", "IQ2_XXS", "IQ2_S", "IQ3_XXS", "IQ3_S", "TQ2_0"  # decoded as some other format is


def weights(case, name, rows, depth):
    return random_stored(case.generator, name, rows, depth, depth**-0.5).value()


@pytest.mark.parametrize(
    "name", [pytest.param(each, marks=pytest.mark.slow) if each in ALIKE else each for each in TYPES]
)
@pytest.mark.parametrize("rows", [1, 4, pytest.param(33, marks=pytest.mark.slow)])
@pytest.mark.sampled
def test_each_format(case, name, rows):
    launch = case.check(project(case.input([rows, 512]), weights(case, name, 21, 512))).launches[-1]
    assert launch.name == "gemm" or "load_part" not in launch.code.source  # which would take minutes to compile


@pytest.mark.parametrize("exponent", [-116, -33, 100])
def test_rows_near_the_ends_of_the_range(case, exponent):
    x = case.fed(np.ldexp(case.generator.uniform(1, 2, [1, 256]), exponent).astype(np.float32))
    case.check(project(x, *(weights(case, name, 16, 256) for name in ("Q4_0", "Q4_1", "Q8_0"))) * 2.0**-exponent)


@pytest.mark.parametrize("name", ["Q4_0", "Q6_K"])
def test_an_infinity_keeps_its_sign(case, name):
    x = np.ones([1, 256], np.float32)
    x[0, 3] = np.inf
    case.check(project(case.fed(x), weights(case, name, 16, 256)))


@pytest.mark.seeds(48)
def test_matrices_side_by_side(case):
    depth = case.choice([32, 40, 96, 160, 256, 768])
    names = [name for name, kind in TYPES.items() if depth % kind.format.length == 0]
    matrices = [
        weights(case, case.choice(names), case.choice([5, 16, 48, 80]), depth) for _ in range(case.randint(1, 3))
    ]
    y = project(case.operand([case.size(3), case.size(9), depth]), *matrices)
    case.check(y + case.weights(y.shape[-1:]))


@pytest.mark.parametrize("schedule", ["cpu"], ids=["cpu_schedule"], indirect=True)
@pytest.mark.parametrize("name", ["Q4_K", *(pytest.param(x, marks=pytest.mark.slow) for x in TYPES if x != "Q4_K")])
def test_strips_that_cross_into_a_format_with_long_runs(case, monkeypatch, name):
    monkeypatch.setattr(schedules, "strip_of", lambda *_: 3)
    y = project(case.input([2, 512]), weights(case, name, 112, 512), weights(case, "Q2_K", 101, 512))
    assert len(case.check(y).launches) == 1


@pytest.mark.parametrize("schedule", ["cpu"], ids=["cpu_schedule"], indirect=True)
@pytest.mark.parametrize("rows", [7, 8, 9, 11, 13, 14, 16])
@pytest.mark.sampled
def test_the_last_rows_of_a_block(case, rows):
    case.check(project(case.input([case.scope.symbol(rows), 256]), weights(case, "Q8_0", 16, 256)))


def test_more_rows_than_a_block(case):
    case.check(project(case.input([case.scope.symbol(137), 64]), weights(case, "Q8_0", 16, 64)))


def test_more_runs_than_slices(case):
    case.check(project(case.input([1, 32 * 67]), weights(case, "Q4_0", 16, 32 * 67)))


def test_a_row_too_long_for_a_stack_is_a_plain_product(case):
    x, matrix = case.input([1, 2**17 + 32]), weights(case, "Q4_0", 2, 2**17 + 32)
    assert "project" not in [each.name for each in case.check(project(x, matrix)).launches]


def test_a_norm_and_mixed_formats_are_one_launch(case):
    x = rms_norm(case.input([1, 256]), 0.5) * case.weights([256])
    y = project(x, weights(case, "Q4_K", 48, 256), weights(case, "Q6_K", 16, 256), weights(case, "Q4_K", 7, 256))
    assert len(case.check(y).launches) == 1


def test_a_norm_and_a_gate_are_one_launch(case):
    x = rms_norm(case.input([1, 96]), 1e-5) * case.weights([96])
    y = silu(project(x, weights(case, "Q8_0", 40, 96))) * project(x, weights(case, "Q4_1", 40, 96))
    assert len(case.check(y).launches) == 1


def test_a_gate_over_many_rows(case):
    x = case.input([case.scope.symbol(9), 96])
    case.check(silu(project(x, weights(case, "Q8_0", 40, 96))) * project(x, weights(case, "F16", 40, 96)))


def stack(case, name, count, rows, depth):
    stored = random_stored(case.generator, name, count * rows, depth, depth**-0.5)
    return replace(stored, data=stored.data.reshape(count, rows, -1)).value()


@pytest.mark.seeds(32)
def test_each_row_reads_the_matrix_that_is_chosen_for_it(case):
    rows, name = case.size(8, empty=0), case.choice(["Q4_0", "Q4_K", "F16"])
    choices = case.input([rows], "int32", lambda shape: case.generator.integers(-4, 4, shape, np.int32))
    x, columns = case.input([rows, 256]), case.choice([5, 16, 40])
    gate, up = (project_chosen(x, stack(case, name, 4, columns, 256), choices) for _ in range(2))
    assert [each.name for each in case.check(silu(gate) * up).launches] == ["project"]


def test_a_norm_and_the_chosen_matrices_of_its_row_are_one_launch(case):
    x, choices = rms_norm(case.input([1, 64]), 0.5) * case.weights([64]), case.fed(np.int32([3, 0, 3]))
    gate, up = (project_chosen(x.broadcast_to([3, 64]), stack(case, "Q8_0", 4, 16, 64), choices) for _ in range(2))
    assert len(case.check(silu(gate) * up).launches) == 1


@pytest.mark.seeds(24)
def test_a_weighted_sum_of_chosen_products_is_one_product_on_a_gpu(case, schedule):
    rows, terms, columns = case.size(3, empty=0), case.choice([2, 3, 8]), case.choice([5, 16, 40])
    name, depth = case.choice([("Q4_0", 96), ("Q4_K", 256), ("Q6_K", 768), ("F16", 1280)])
    choices = case.input([rows * terms], "int32", lambda shape: case.generator.integers(-40, 40, shape, np.int32))
    each = project_chosen(case.input([rows * terms, depth]), stack(case, name, 40, columns, depth), choices)
    y = build.reduce("add", each.reshape([rows, terms, columns]) * case.input([rows, terms, 1]), [1])
    assert (case.check(y + case.input(y.shape)).launches[-1].name == "project") == (schedule == "gpu")


def test_weights_that_differ_by_column_come_after_the_product(case):
    each = project_chosen(case.input([3, 32]), stack(case, "Q8_0", 4, 32, 32), case.fed(np.int32([3, 0, 3])))
    case.check(build.reduce("add", each.reshape([1, 3, 32]) * case.input([1, 3, 32]), [1]))


def check_sorted_rows(case, name, count, matrices, depth):
    rows, columns = case.scope.symbol(count), case.choice([5, 48])
    choices = case.input([rows], "int64", lambda shape: case.generator.choice([0] * 9 + [1, matrices - 2, -1], shape))
    x = case.choice(
        [case.input([rows, depth]), case.input([depth, rows]).permute([1, 0]), case.input([rows, depth], "f2")]
    )
    gate, up = (project_chosen(x.cast(FLOAT32), stack(case, name, matrices, columns, depth), choices) for _ in range(2))
    assert 2 < len(case.check(silu(gate) * up).launches) < 20  # one sort for both


def test_rows_are_sorted_by_their_matrices(case):
    check_sorted_rows(case, "Q4_0", 11, 2, 32)


@pytest.mark.slow
@pytest.mark.seeds(16)
def test_many_rows_are_sorted_by_their_matrices(case):
    check_sorted_rows(case, case.choice(["Q4_K", "F16"]), case.randint(11, 150), 5, 256)


def test_chosen_matrices_of_floats_are_not_copied(case):
    y = project_chosen(case.input([3, 40]), case.weights([4, 24, 40]), case.fed(np.int64([3, 0, 3])))
    assert len(case.check(y).launches) == 1
