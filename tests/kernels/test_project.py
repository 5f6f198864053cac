import pytest

from benchmarks.weights import random_stored
from clinfer.frontends.gguf.formats import TYPES
from clinfer.nn.activations import silu
from clinfer.nn.linear import project
from clinfer.nn.reductions import rms_norm

pytestmark = pytest.mark.usefixtures("schedule")


def weights(case, name, rows, depth):
    return random_stored(case.generator, name, rows, depth, depth**-0.5).value()


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize("rows", [1, 7])
def test_each_format(case, name, rows):
    (launch,) = case.check(project(case.input([rows, 512]), weights(case, name, 21, 512))).launches
    assert launch.name == "gemm" or "load_part" not in launch.source  # which would take minutes to compile


@pytest.mark.seeds(48)
def test_matrices_side_by_side(case):
    depth = case.choice([32, 40, 96, 160, 256, 768])
    names = [name for name, kind in TYPES.items() if depth % kind.format.length == 0]
    matrices = [
        weights(case, case.choice(names), case.choice([5, 16, 48, 80]), depth) for _ in range(case.randint(1, 3))
    ]
    y = project(case.operand([case.size(3), case.size(9), depth]), *matrices)
    case.check(y + case.weights(y.shape[-1:]))


def test_more_rows_than_a_block(case):
    case.check(project(case.input([case.scope.symbol(137), 64]), weights(case, "Q8_0", 16, 64)))


def test_more_runs_than_slices(case):
    case.check(project(case.input([1, 32 * 67]), weights(case, "Q4_0", 16, 32 * 67)))


def test_a_norm_and_mixed_formats_are_one_launch(case):
    x = rms_norm(case.input([2, 256]), 0.5) * case.weights([256])
    y = project(x, weights(case, "Q4_K", 48, 256), weights(case, "Q6_K", 16, 256), weights(case, "Q4_K", 7, 256))
    assert len(case.check(y).launches) == 1


def test_a_norm_and_a_gate_are_one_launch(case):
    x = rms_norm(case.input([1, 96]), 1e-5) * case.weights([96])
    y = silu(project(x, weights(case, "Q8_0", 40, 96))) * project(x, weights(case, "Q4_1", 40, 96))
    assert len(case.check(y).launches) == 1


def test_a_gate_over_many_rows(case):
    x = case.input([case.scope.symbol(9), 96])
    case.check(silu(project(x, weights(case, "Q8_0", 40, 96))) * project(x, weights(case, "F16", 40, 96)))
