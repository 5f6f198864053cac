"""Sizes that change from run to run, and sizes that depend on data."""

import numpy as np
import pytest

import clinfer
from tests.models import check_against_onnxruntime, of_node, parse

_ATTENTION = """
    h = Gather(table, tokens) size = Shape(tokens) heads_shape = Concat<axis=0>(size, heads)
    q0 = MatMul(h, wq) q1 = Reshape(q0, heads_shape) q = Transpose<perm=[0, 2, 1, 3]>(q1)
    k0 = MatMul(h, wk) k1 = Reshape(k0, heads_shape) k = Transpose<perm=[0, 2, 3, 1]>(k1)
    scores = MatMul(q, k) weights = Softmax(scores) mixed = MatMul(weights, q)
    joined = Transpose<perm=[0, 2, 1, 3]>(mixed) whole = Shape(h) y = Reshape(joined, whole)
"""


def test_unseen_lengths_build_nothing_after_a_warm_up(case, schedule):
    weights = {"table": case.array([50, 32]), "wq": case.array([32, 32]) / 8, "wk": case.array([32, 32]) / 8}
    model = parse("(int64[B, L] tokens) => (float[B, L, 32] y)", _ATTENTION, heads=[2, 16], **weights)

    def feeds(lengths):
        return [{"tokens": case.generator.integers(0, 50, (2, length))} for length in lengths]

    session = check_against_onnxruntime(model, *feeds([1, 4, 16, 64]))
    builds = session.stats().builds
    check_against_onnxruntime(model, *feeds(range(2, 92, 3)), session=session)
    assert session.stats().builds == builds > 0


def test_unseen_widths_build_nothing_after_a_warm_up(case, schedule):
    nodes = "a = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(x, w) b = Conv<group=8, pads=[1, 1, 1, 1]>(a, d)"
    nodes += " y = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(b)"
    model = parse(
        "(float[1, 3, 8, W] x) => (float[1, 8, 2, V] y)", nodes, w=case.array([8, 3, 3, 3]), d=case.array([8, 1, 3, 3])
    )
    session = check_against_onnxruntime(model, *({"x": case.array([1, 3, 8, width])} for width in (16, 80)))
    builds = session.stats().builds
    check_against_onnxruntime(
        model, *({"x": case.array([1, 3, 8, width])} for width in range(9, 150, 11)), session=session
    )
    assert session.stats().builds == builds


@pytest.mark.parametrize(
    "resize",
    [
        "g = Mul(f, scale) h = Floor(g) i = Cast<to=7>(h) s = Concat<axis=0>(nc, i) r = Resize<mode={}>(x, , , s)",
        "s = Concat<axis=0>(ones, scale, scale) r = Resize<mode={}>(x, , s)",
    ],
    ids=["sizes", "scales"],
)
@pytest.mark.parametrize("mode", ['"linear"', '"nearest"'])
def test_sizes_computed_through_floats_build_nothing(case, resize, mode):
    nodes = "hw = Shape<start=2>(x) nc = Shape<end=2>(x) f = Cast<to=1>(hw) short = ReduceMin(f)"
    nodes += f" scale = Div(side, short) {resize.format(mode)} y = Conv(r, w)"
    weights = {"side": np.float32([32]), "ones": np.float32([1, 1]), "w": case.array([8, 3, 3, 3])}
    model = parse("(float[1, 3, H, W] x) => (float[1, 8, A, B] y)", nodes, **weights)
    feeds = [{"x": case.array([1, 3, *size])} for size in [(41, 53), (43, 61), (47, 71), (37, 83), (59, 67)]]
    session = check_against_onnxruntime(model, *feeds[:2])
    builds = session.stats().builds
    assert check_against_onnxruntime(model, *feeds[2:], session=session).stats().builds == builds


def test_dimension_names_bind_nothing_and_declared_outputs_may_lie(case):
    session = clinfer.InferenceSession(parse("(float[N] a, float[N] b) => (float[7] y)", "y = Concat<axis=0>(a, b)"))
    for first, second in [(3, 3), (3, 5), (0, 1), (4, 4)]:
        a, b = case.array([first]), case.array([second])
        assert session.run(None, {"a": a, "b": b})[0].tolist() == [*a, *b]


def test_a_size_of_one_broadcasts_after_a_larger_one(case):
    feeds = [{"a": case.array([3, rows]), "b": case.array([4])} for rows in (4, 1, 4)]
    check_against_onnxruntime(of_node("y = Add(a, b)", feeds[0]), *feeds)


def test_a_shape_that_is_an_input(case):
    feeds = [{"x": case.array([24]), "shape": np.array(shape)} for shape in ([2, 12], [6, -1], [24, 1], [2, 3, 4])]
    check_against_onnxruntime(of_node("r = Reshape(x, shape) y = Softmax(r)", feeds[0]), *feeds)


def test_a_shape_computed_from_data(case):
    nodes = (
        "end = ArgMax(x) e = Exp(x) part = Slice(e, zero, end) size = Shape(x) f = Cast<to=1>(size) y = Mul(part, f)"
    )
    feeds = [{"x": np.eye(9, dtype=np.float32)[place]} for place in (5, 3, 0, 1, 8)]
    check_against_onnxruntime(of_node(nodes, feeds[0], zero=[0]), *feeds)


def test_a_size_that_does_not_fit_is_an_error_after_one_that_did(case):
    session = clinfer.InferenceSession(parse("(float[N] x) => (float[M, 4] y)", "y = Reshape(x, shape)", shape=[-1, 4]))
    assert session.run(None, {"x": case.array([8])})[0].shape == (2, 4)
    with pytest.raises(clinfer.Error, match=r"cannot reshape \[9\]"):
        session.run(None, {"x": case.array([9])})


def test_top_k_with_k_known_only_at_run_time(case, schedule):
    feeds = [{"x": case.array([2, 3000]), "k": np.array([k])} for k in (5, 7, 1, 2500, 0, 3000)]
    check_against_onnxruntime(of_node("v, y = TopK(x, k)", feeds[0]), *feeds)
