import numpy as np
import pytest

import clinfer
from clinfer import calibration, ops
from clinfer.ir import build, views
from clinfer.ir import primitives as p
from clinfer.passes import strassen
from tests.models import of_node


def small_integers(case, *shape):
    return case.array(shape, "int8").astype(np.float32)


@pytest.fixture
def eager(monkeypatch):
    """Rates by which every level pays, on any size from 8."""
    rates = strassen.Rates(operations=1, bytes_moved=1e9)
    monkeypatch.setattr(strassen, "SMALLEST_SPLIT", 8)
    monkeypatch.setattr(strassen, "LEAST_SHARE", 1)
    monkeypatch.setattr(calibration, "_measured", dict.fromkeys(clinfer.devices(), rates))
    return rates


@pytest.mark.parametrize("sizes", [(24, 24, 24), (13, 31, 17), (1, 2, 101)], ids=str)
@pytest.mark.parametrize("depth", [0, 1, 2, pytest.param(3, marks=pytest.mark.slow)])
@pytest.mark.sampled
def test_small_integers_are_exact(case, schedule, depth, sizes):
    a, b = small_integers(case, *sizes[:2]), small_integers(case, *sizes[1:])
    assert np.array_equal(ops.matmul(a, b, strassen=depth), a @ b)


@pytest.mark.seeds(160)
def test_the_rewrite_means_a_product(case):
    batch, (rows, depth, columns) = [case.size(3)] * case.randrange(2), (case.size() for _ in range(3))
    a, b = (
        case.operand([*batch, rows, depth], "int64"),
        case.operand([*batch[: case.randrange(2)], depth, columns], "int64"),
    )
    case.check_pass(lambda graph: type(graph)((strassen.multiply(a, b, case.randint(1, 3)),)), build.matmul(a, b))


def test_a_quadrant_leaves_its_neighbour_untouched(case, schedule):
    a, b = small_integers(case, 24, 24), np.zeros((24, 24), np.float32)
    b[:12, :12] = np.eye(12)
    assert np.array_equal(ops.matmul(a, b, strassen=1), np.hstack([a[:, :12], np.zeros((24, 12))]))


def test_rows_mix_as_the_manual_warns(schedule):
    a, identity = np.array([[1e8, 1e8], [1, 1]], np.float32), np.eye(2, dtype=np.float32)
    assert ops.matmul(a, identity)[1].tolist() == [1, 1] != ops.matmul(a, identity, strassen=1)[1].tolist()


@pytest.mark.parametrize(
    ("nodes", "x", "w"),
    [
        ("p = MatMul(x, w) s = Add(p, b) y = Relu(s)", (2, 9, 20), (20, 19)),
        ("s = Gemm<transB=1, alpha=2.0>(x, w, b) y = Relu(s)", (18, 20), (19, 20)),
        ("s = Conv<strides=[1, 2]>(x, w, b) y = Relu(s)", (2, 20, 3, 5), (19, 20, 1, 1)),
    ],
)
@pytest.mark.sampled
def test_a_session_applies_a_bias_and_an_activation_once(case, schedule, eager, unchained, nodes, x, w):
    feeds = {"x": small_integers(case, *x)}
    model = of_node(nodes, feeds, w=small_integers(case, *w), b=small_integers(case, 19))
    plain, split = (clinfer.InferenceSession(model, strassen=choice) for choice in (False, True))
    assert np.array_equal(split.run(None, feeds), plain.run(None, feeds))
    assert split.stats().launches >= 7 > plain.stats().launches


@pytest.mark.seeds(48)
def test_the_pass_keeps_the_meaning(case, eager):
    x = case.input([2, 9, case.size(9, least=4, empty=0), 4], "float64")
    y = build.conv(x, case.operand([17, 9, 1, 1], "float64"), None, p.Window((1, 1), (1, 2), (1, 1), (0, 1), (1, 0)))
    y = build.matmul(views.move_axis(y, 1, -1), case.operand([17, 33], "float64"), case.operand([33], "float64"))
    graph = case.check_pass(lambda graph: strassen.run(graph, eager), y)
    assert sum(isinstance(value.op, p.MatMul) for value in graph.values) == 14


@pytest.mark.parametrize(
    ("rates", "depths"), [((45e12, 2.5e12), [0, 0, 2, 3, 3]), ((100e9, 15e9), [1, 2, 3, 3, 3]), ((1e15, 1e9), [0] * 5)]
)
def test_auto_goes_deeper_where_arithmetic_is_dear(case, rates, depths):
    squares = [case.input([2**power] * 2) for power in range(11, 16)]
    assert [strassen.best_depth(x, x, strassen.Rates(*rates)) for x in squares] == depths


@pytest.mark.parametrize(("compute_units", "depth"), [(16, 1), (132, 0)])
def test_auto_keeps_many_compute_units_busy(case, compute_units, depth):
    x = case.input([6000, 6000])
    assert strassen.best_depth(x, x, strassen.Rates(51e12, 2.35e12, compute_units)) == depth


def test_auto_measures_the_device_and_leaves_small_products_alone(case):
    a, b = case.array([40, 40]), case.array([40, 40])
    assert np.array_equal(ops.matmul(a, b, strassen="auto"), ops.matmul(a, b))
