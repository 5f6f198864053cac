"""Corners where peers disagree with the ONNX specification, so the right values are spelled out."""

import numpy as np
import pytest

import clinfer
from tests.models import of_node


def f32(values):
    return np.array(values, np.float32)


def run(nodes, x, opset=19, **weights):
    return clinfer.InferenceSession(of_node(nodes, {"x": x}, opset, **weights)).run(None, {"x": x})[0]


def test_arg_max_of_minus_infinity_is_the_first():
    assert run("y = ArgMax<axis=1, keepdims=0>(x)", f32(np.full((2, 9), -np.inf))).tolist() == [0, 0]


def test_nan_wins_a_maximum():
    assert np.isnan(run("y = ReduceMax(x)", f32([3, np.nan, 5])))


def test_a_sum_of_nothing_is_zero():
    assert run("y = ReduceSum<keepdims=0>(x, axes)", f32(np.ones((0, 2))), axes=[0]).tolist() == [0, 0]


def test_a_partial_last_window_counts_only_what_exists():
    nodes = "y = AveragePool<kernel_shape=[3], strides=[3], ceil_mode=1, count_include_pad=1>(x)"
    assert run(nodes, f32([[[3, 6, 9, 12]]])).ravel().tolist() == [6, 12]


def test_nearest_rounds_an_exact_half_as_asked():
    nodes = 'y = Resize<nearest_mode="round_prefer_ceil">(x, , , sizes)'
    assert run(nodes, f32(range(20)), sizes=[6]).tolist() == [1, 5, 8, 11, 15, 18]


def test_a_backward_slice_reaches_the_first_element():
    found = run("y = Slice(x, back, end, axis, back)", f32(range(4)), back=[-1], end=[-(2**63)], axis=[0])
    assert found.tolist() == [3, 2, 1, 0]


def test_int64_has_64_bits_and_divides_towards_zero():
    assert run("y = Div(x, d)", np.array([2**40 + 1, -7, 7]), d=[2, 2, -2]).tolist() == [2**39, -3, -3]


def test_half_precision_does_not_overflow_between_nodes():
    found = run("s = Mul(x, x) y = Sqrt(s)", np.array([900, -1200], np.float16))
    assert found.dtype == np.float16 and found.tolist() == [900, 1200]


def test_old_softmax_spans_all_later_axes():
    assert run("y = Softmax<axis=1>(x)", f32(np.ones((1, 2, 4))), opset=11) == pytest.approx(1 / 8)


def test_products_of_bytes_do_not_saturate():
    found = run("y = MatMulInteger(x, b)", np.full((2, 6), 255, np.uint8), b=np.full((6, 3), -128, np.int8))
    assert np.all(found == -6 * 255 * 128)
