import numpy as np
import pytest
from onnx import helper, numpy_helper

import clinfer
from clinfer import onnx_backend
from tests.models import parse

A, B = np.arange(6, dtype=np.float32).reshape(2, 3), np.ones((2, 3), np.float32)
MODEL = parse(
    "(float[N, 3] a, float[N, 3] b) => (float[N, 3] sum, float[N, 3] less)", "sum = Add(a, b) less = Sub(a, b)"
)


@pytest.mark.parametrize("inputs", [[A, B], {"b": B, "a": A}, (numpy_helper.from_array(A), B.tolist())])
def test_inputs_and_results_go_by_order_or_by_name(inputs):
    results = onnx_backend.prepare(MODEL, "CPU", rtol=1e-3).run(inputs)
    assert np.array_equal(results, [A + B, A - B]) and results["less"] is results[1]


def test_the_only_input_needs_no_list():
    (found,) = onnx_backend.run_model(parse("(float[2, 3] x) => (float[2, 3] y)", "y = Neg(x)"), A)
    assert np.array_equal(found, -A)


def test_a_node_may_omit_and_repeat_inputs():
    (clipped,) = onnx_backend.run_node(helper.make_node("Clip", ["x", "", "most"], ["y"]), [A, np.float32(2)])
    (squared,) = onnx_backend.run_node(helper.make_node("Mul", ["x", "x"], ["y"]), [A, A])
    assert np.array_equal(clipped, np.minimum(A, 2)) and np.array_equal(squared, A * A)


@pytest.mark.parametrize(("options", "share"), [({}, 1 / 2), ({"opset_version": 11}, 1 / 6)])
def test_a_node_runs_at_the_opset_given(options, share):
    (found,) = onnx_backend.run_node(helper.make_node("Softmax", ["x"], ["y"], axis=0), [B], **options)
    assert found == pytest.approx(share * B)


def test_what_is_supported():
    assert onnx_backend.supports_device("CPU") and not onnx_backend.supports_device("CUDA:0")
    assert onnx_backend.is_compatible(MODEL) and not onnx_backend.is_compatible(MODEL, "CUDA")
    assert not onnx_backend.is_compatible(parse("(float x) => (float y)", "y = Frobnicate(x)"))


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ([A], {}, "there are 2"),
        ([A, B], {"device": "CUDA"}, "must be 'CPU'"),
        ([A, B], {"precision": "8"}, "precision"),
    ],
)
def test_mistakes_are_named(inputs, options, message):
    with pytest.raises(clinfer.Error, match=message):
        onnx_backend.run_model(MODEL, inputs, **options)
