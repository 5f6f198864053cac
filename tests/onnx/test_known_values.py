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


def test_top_k_has_no_cap_on_k():
    assert run("v, y = TopK(x, k)", f32(range(9000)), k=[4000]).tolist() == list(range(8999, 4999, -1))


def test_automatic_pads_allow_for_the_stride_and_put_the_odd_one_last():
    nodes = 'y = Conv<auto_pad="SAME_UPPER", strides=[2, 2]>(x, w)'
    assert run(nodes, f32(np.ones((1, 1, 4, 4))), w=f32(np.ones((1, 1, 3, 3)))).ravel().tolist() == [9, 6, 6, 4]


def test_output_padding_is_computed_rather_than_zero():
    nodes = "y = ConvTranspose<strides=[2], pads=[1, 1], output_padding=[1]>(x, w)"
    assert run(nodes, f32([[[1, 2, 3]]]), w=f32([[[1, 1, 1]]])).ravel().tolist() == [1, 3, 2, 5, 3, 3]


def test_clip_compares_all_64_bits():
    found = run("y = Clip(x, low, high)", np.array([2**32 + 5, -(2**32) - 5, 2**31, 7]), low=-100, high=100)
    assert found.tolist() == [100, -100, 100, 7]


def test_a_spelled_out_layer_norm_does_not_overflow_half_precision():
    nodes = "m = ReduceMean(x) d = Sub(x, m) p = Pow(d, two) v = ReduceMean(p) s = Sqrt(v) y = Div(d, s)"
    found = run(nodes, np.float16([800, -800, 0, 0]), opset=17, two=np.float16(2))
    assert np.array_equal(found, np.float16([2**0.5, -(2**0.5), 0, 0]))


def test_tanh_of_large_values_is_not_nan():
    assert run("y = Tanh(x)", f32([1000, -1000])) == pytest.approx([1, -1])


def test_an_input_may_be_a_transposed_view():
    assert run("y = Neg(x)", f32(range(6)).reshape(2, 3).T).tolist() == [[0, -3], [-1, -4], [-2, -5]]


def test_products_of_bytes_do_not_saturate():
    found = run("y = MatMulInteger(x, b)", np.full((2, 6), 255, np.uint8), b=np.full((6, 3), -128, np.int8))
    assert np.all(found == -6 * 255 * 128)


@pytest.mark.parametrize("shape", [(2, 6, 5), (1, 20, 3, 7), (2, 4, 2, 3, 4)])
@pytest.mark.sampled
def test_a_group_norm_as_pytorch_exports_it_keeps_a_small_variance_about_a_large_mean(schedule, shape):
    x = f32(1000 + np.random.default_rng(0).integers(-8, 8, shape) / 8)
    nodes = "g = Reshape(x, grouped) n = InstanceNormalization<epsilon=0.0>(g, scale, bias) y = Reshape(n, shape)"
    found = run(nodes, x, grouped=[0, 2, -1], scale=f32([2, 3]), bias=f32([0, 1]), shape=list(shape))
    groups = x.astype(np.float64).reshape(len(x), 2, -1)
    wanted = (groups - groups.mean(2, keepdims=True)) / groups.std(2, keepdims=True) * [[2], [3]] + [[0], [1]]
    np.testing.assert_allclose(found, wanted.reshape(shape), atol=1e-3)
