import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest

import clinfer
from clinfer import ops
from clinfer.ops.calling import engine_for

X, IMAGE, W = np.ones((2, 3), np.float32), np.ones((1, 4, 5, 5), np.float32), np.ones((1, 1, 2, 3, 4), np.float32)


@pytest.mark.parametrize("is_own_context", [False, True])
def test_pyopencl_arrays_come_back_on_their_queue(case, is_own_context):
    queue = clinfer.devices()[0].queue
    context = cl.Context([queue.device])
    queue = cl.CommandQueue(context) if is_own_context else queue
    a, b = case.array([5, 4], "int32"), case.array([4, 3], "int32")
    product = ops.matmul(pyopencl.array.to_device(queue, a), b)
    assert product.queue == queue and np.array_equal(product.get(), a @ b)


def test_a_transposed_or_sliced_pyopencl_array(case):
    x = case.array([4, 6])
    array = pyopencl.array.to_device(clinfer.devices()[0].queue, x)
    assert np.array_equal(ops.sort(array.T).get(), np.sort(x.T))
    assert np.array_equal(ops.sort(array[1:, ::-2]).get(), np.sort(x[1:, ::-2]))


def test_each_device_can_be_named():
    for device in clinfer.devices():
        assert ops.sort([3, 1, 2], device=device.index).tolist() == [1, 2, 3]
        assert engine_for(device.index, []).workspace.device is device


@pytest.mark.parametrize(("a", "b"), [((4,), (4,)), ((4,), (2, 4, 3)), ((2, 1, 3, 4), (5, 4, 2)), ((0, 4), (4, 2))])
def test_matmul_has_the_rules_of_numpy(case, a, b):
    a, b = case.array(a, "int64"), case.array(b, "int64")
    assert np.array_equal(ops.matmul(a, b), a @ b)


def test_a_signature_is_compiled_once_for_nearby_sizes(case):
    workspace = engine_for(None, []).workspace
    ops.topk(case.array([20, 700]), 7)
    builds = workspace.builds
    for rows, length in [(20, 700), (23, 650), (30, 811)]:
        x = case.array([rows, length])
        assert np.array_equal(ops.topk(x, 7)[0], -np.sort(-x)[:, :7])
    assert workspace.builds == builds


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.topk(X, 4), "k is 4, but must be from 0 to the size of axis -1, which is 3"),
        (lambda: ops.topk(X, -1), "k is -1"),
        (lambda: ops.topk(X, 1.5), "k is 1.5"),
        (lambda: ops.topk(X, 1, axis=2), "axis 2 is out of range"),
        (lambda: ops.sort(["a"]), "x is not a usable array"),
        (lambda: ops.sort([[1], [1, 2]]), "x is not a usable array"),
        (lambda: ops.argsort(3.0), "axis -1 is out of range"),
        (lambda: ops.matmul(X, X), r"a of shape \[2, 3\] cannot be multiplied by b"),
        (lambda: ops.matmul(X, X.T.astype(np.float64)), "b has dtype float64"),
        (lambda: ops.matmul(X, X.T, strassen=4), "strassen is 4"),
        (lambda: ops.matmul(X, X.T, strassen="best"), "strassen is 'best'"),
        (lambda: ops.reorder(X, "a B"), "tag 'a B' must be letters"),
        (lambda: ops.reorder(X, "aB0b"), "tag 'aB0b' must be letters"),
        (lambda: ops.reorder(X, "aa"), "tag 'aa' must name each axis once"),
        (lambda: ops.reorder(X, "aB"), "tag 'aB' must have a block size"),
        (lambda: ops.reorder(X, "ab4b"), "tag 'ab4b' must have a block size"),
        (lambda: ops.reorder(X, "nhwc"), "tag 'nhwc' names 4 axes, but the array has 2"),
        (lambda: ops.reorder(X, None), "tag is None"),
        (lambda: ops.unreorder(X, "ba", [2, 3]), r"y has shape \[2, 3\], but \[3, 2\]"),
        (lambda: ops.unreorder(X, "ab", [2, -3]), "an element of shape is -3"),
        (
            lambda: ops.quantize_rnn_weights(W, [1, 2, 3]),
            r"scales has shape \[3\], but must be a scalar, \[4\] or \[3, 4\]",
        ),
        (lambda: ops.quantize_rnn_weights(X, 1), "w is float32"),
        (lambda: ops.quantize_rnn_weights(W, 1, "abcd"), "layout 'abcd' names 4 axes"),
        (lambda: ops.conv(IMAGE, IMAGE[:, :3]), "w has shape"),
        (lambda: ops.conv(IMAGE, IMAGE[:, :2], groups=2), "groups is 2"),
        (lambda: ops.conv(IMAGE, IMAGE, X[0]), "bias has shape"),
        (lambda: ops.conv(IMAGE, IMAGE, strides=[1, 0]), "an element of strides is 0"),
        (lambda: ops.conv(IMAGE, IMAGE, pads=[1, 1]), "pads has 2 elements, but 4"),
        (lambda: ops.im2col(X, 1), "x has shape"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises(clinfer.Error, match=f"^{message}"):
        call()


def test_the_schedule_that_a_test_asks_for_is_the_one_used(schedule):
    assert engine_for(None, []).workspace.target.schedule == schedule
