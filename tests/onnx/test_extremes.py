"""Indices beyond 32 bits, values near the ends of their types, and empty tensors."""

import numpy as np
import pytest

import clinfer
from tests.models import check_against_onnxruntime, of_node, parse

pytestmark = pytest.mark.usefixtures("schedule")


def run(nodes, opset=21, weights=None, **feeds):
    return clinfer.InferenceSession(of_node(nodes, feeds, opset, **weights or {})).run(None, feeds)[0]


@pytest.mark.parametrize(
    ("shapes", "pairs"), [([(1080, 1920)], 2), ([(197, 768)], 3), ([(6, 35), (10, 21), (14, 15)], 6)]
)
def test_transposes_and_reshapes_in_turn(shapes, pairs):
    x = wanted = np.arange(np.prod(shapes[0]), dtype=np.float32).reshape(shapes[0])
    nodes, targets = "t0 = Identity(x)", {f"s{i}": shapes[(i + 1) % len(shapes)] for i in range(pairs)}
    for i, shape in enumerate(targets.values()):
        nodes += f" a{i} = Transpose(t{i}) t{i + 1} = Reshape(a{i}, s{i})"
        wanted = wanted.T.reshape(shape)
    model = parse(f"(float{list(x.shape)} x) => (float[A, B] y)", f"{nodes} y = Identity(t{pairs})", **targets)
    assert np.array_equal(clinfer.InferenceSession(model).run(None, {"x": x})[0], wanted)


@pytest.mark.parametrize("factor", [2**31, 2**40, 2**62, -(2**63)])
def test_a_size_times_a_huge_constant_is_int64_arithmetic(factor):
    nodes = "n = Shape(x) large = Mul(n, factor) y = Add(large, x)"
    feeds = [{"x": np.arange(size)} for size in (3, 7)]
    check_against_onnxruntime(of_node(nodes, feeds[0], factor=[factor]), *feeds)


@pytest.mark.parametrize(
    ("node", "places", "rows"),
    [("ScatterND(x, places, new)", [[0]], 1), ("ScatterElements(x, places, new)", [[[1, 0, 1, 0]] * 2], 1)],
)
def test_a_scatter_into_halves(case, node, places, rows):
    feeds = {"x": case.array([3, 2, 4], "f2"), "places": np.array(places), "new": case.array([rows, 2, 4], "f2")}
    check_against_onnxruntime(of_node(f"y = {node}", feeds), feeds)


def test_a_write_into_a_cache_of_halves(case):
    cache, new = case.array([1, 2, 16, 32], "f2"), case.array([1, 2, 1, 32], "f2")
    found = run("y = TensorScatter(cache, new, at)", 24, cache=cache, new=new, at=np.array([3]))
    assert np.array_equal(found, np.concatenate([cache[:, :, :3], new, cache[:, :, 4:]], 2))


@pytest.mark.parametrize("outlier", [np.nan, np.inf])
@pytest.mark.parametrize("options", ["strides=[2]", "strides=[3], dilations=[2]", "strides=[4], output_padding=[1]"])
def test_a_transposed_convolution_keeps_an_outlier_to_its_own_phases(outlier, options):
    feeds = {"x": np.float32([[[1, outlier, 3, 4]]])}
    check_against_onnxruntime(of_node(f"y = ConvTranspose<{options}>(x, w)", feeds, w=np.float32([[[1, 2, 3]]])), feeds)


@pytest.mark.parametrize(("x", "weight"), [(1e-30, 1e20), (1e30, 1e-25)])
def test_a_factor_stays_out_of_weights_that_it_would_take_out_of_range(x, weight):
    weights = {"w": np.full((64, 64), weight, "f4"), "factor": np.float32(weight)}
    found = run("p = MatMul(x, w) y = Mul(p, factor)", weights=weights, x=np.full((20, 64), x, "f4"))
    np.testing.assert_allclose(found, 64 * x * weight * weight, rtol=1e-5)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = ReduceSum(inner)",
        "y = ReduceSumSquare(inner, one)",
        "k = Transpose<perm=[0, 2, 1]>(inner) s = MatMul(x, k) p = Softmax(s) y = MatMul(p, inner)",
    ],
)
def test_a_slice_that_is_empty_at_some_lengths(case, nodes):
    feeds = [{"x": case.array([3, length, 16])} for length in (2, 5, 2, 1)]
    model = of_node(f"inner = Slice(x, one, last, one) {nodes}", feeds[0], one=[1], last=[-1])
    check_against_onnxruntime(model, *feeds)


def test_a_loop_of_no_trips_under_a_concat():
    body = "b (int64 i, bool go) => (bool on, float[width] r) { on = Identity(go) r = Neg(row) }"
    nodes = f"all = Loop(trips, start) <body = {body}> y = Concat<axis=0>(all, x)"
    feeds = {"x": np.float32([[1, 2, 3]]), "row": np.float32([1, 1, 1])}
    for trips in 0, 2:
        found = run(nodes, weights={"start": True}, trips=np.array(trips), **feeds)
        assert found.tolist() == [[-1, -1, -1]] * trips + [[1, 2, 3]]


@pytest.mark.parametrize(
    ("node", "x", "wanted"),
    [
        ("ReduceMean(x)", np.int32([2**31 - 1] * 3), [2**31 - 1]),
        ("ReduceMean(x)", np.int64([-(2**63), -(2**63), 5]), [-((2**64 - 5) // 3)]),
        ("ReduceL2(x)", np.int32([3, -4]), [5]),
        ("ReduceL2(x)", np.int64([2**31, 2**16 - 1]), [2**31]),
        ("ReduceLogSum(x)", np.int32([2**31 - 1] * 2), [22]),
        ("ReduceLogSumExp(x)", np.int64([2**60] * 3), [2**60 + 1]),
        ("Pow(x, x)", np.int64([15, 0, -1, -2, 1]), [15**15, 1, -1, 0, 1]),
        ("Pow(x, nineteen)", np.int32([3, -3]), [3**19, -(3**19)]),
    ],
)
def test_integers_are_exact_without_float64(monkeypatch, node, x, wanted):
    monkeypatch.setenv("CLINFER_LIMITS", "has_float64=0")
    assert run(f"y = {node}", 18, {"nineteen": np.float32(19)}, x=x).tolist() == wanted


def test_the_atan2_that_pytorch_exports_is_atan2():
    nodes = """q = Div(b, a) angle = Atan(q) up = Greater(b, zero) left = Less(a, zero)
        more = Add(angle, pi) less = Sub(angle, pi) turned = Where(up, more, less) y = Where(left, turned, angle)"""
    a, b = np.float32(np.meshgrid([-2, -0.5, 0, 3], [-1, 0, 4]))
    found = run(nodes, weights={"zero": np.float32(0), "pi": np.float32(np.pi)}, a=a, b=b)
    np.testing.assert_allclose(found, np.arctan2(b, a), atol=1e-6)


def test_beside_an_infinity_log_probabilities_are_nan():
    """As the logarithm of the softmax is, which is ONNX's definition."""
    np.testing.assert_array_equal(run("y = LogSoftmax(x)", x=np.float32([1, np.inf, -2])), [np.nan] * 3)
