import itertools

import numpy as np
import pytest

import clinfer
from clinfer import compiler, ops
from clinfer.ir import build
from clinfer.ir.graph import Graph
from clinfer.ir.primitives import Window
from tests.cases import assert_close
from tests.graphs import random_window
from tests.passes.test_meaning import target


def columns_by_definition(x, window):
    positions = window.positions(x.shape[2:])
    columns = np.zeros([len(x), *positions, x.shape[1], *window.kernel], x.dtype)
    for position, tap in itertools.product(np.ndindex(*positions), np.ndindex(*window.kernel)):
        at = np.multiply(position, window.strides) + np.multiply(tap, window.dilations) - window.before
        if np.all((at >= 0) & (at < x.shape[2:])):
            columns[:, *position, :, *tap] = x[:, :, *at]
    return columns.reshape([len(x), *positions, -1])


def geometry(window):
    return {"strides": window.strides, "pads": window.before + window.after, "dilations": window.dilations}


@pytest.mark.seeds(16)
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_im2col(case, schedule, rank):
    x = case.array([2, 3, *(case.randint(1, 6) for _ in range(rank))], case.choice(["float32", "float16", "int8"]))
    window = random_window(case, x.shape[2:])
    assert np.array_equal(ops.im2col(x, window.kernel, **geometry(window)), columns_by_definition(x, window))


@pytest.mark.seeds(24)
def test_groups_on_a_strided_view_with_each_axis_different(case, schedule):
    x, w, bias = case.array([2, 6, 12, 5, 14])[:, :, ::2, ::-1, 1::2], case.array([10, 3, 2, 3, 2]), case.array([10])
    window = Window((2, 3, 2), *(tuple(case.sample(range(least, least + 3), 3)) for least in (1, 1, 0, 2)))
    halves = [
        columns_by_definition(x[:, 3 * g : 3 * g + 3], window) @ w[5 * g : 5 * g + 5].reshape(5, -1).T for g in (0, 1)
    ]
    assert_close(
        ops.conv(x, w, bias, groups=2, **geometry(window)), np.moveaxis(np.concatenate(halves, -1) + bias, -1, 1)
    )


def test_a_causal_filter_along_depth(schedule):
    x, w = np.array([1, 2, 3], np.float32).reshape(1, 1, 3, 1, 1), np.ones((1, 1, 3, 1, 1), np.float32)
    assert ops.conv(x, w, pads=[2, 0, 0, 0, 0, 0]).ravel().tolist() == [1, 3, 6]


def test_nothing_passes_through_half_precision(schedule):
    x = np.array([2049, 70000], np.float32).reshape(1, 1, 2, 1, 1)
    assert ops.conv(x, np.ones((1,) * 5, np.float32)).ravel().tolist() == [2049, 70000]
    assert ops.im2col(x, 1).ravel().tolist() == [2049, 70000]


def test_a_kernel_larger_than_its_input(schedule):
    x = np.ones((1, 1, 2), np.float32)
    with pytest.raises(clinfer.Error, match=r"^w spans \[3\], which is larger than x's \[2\]"):
        ops.conv(x, np.ones((1, 1, 3), np.float32), strides=[2])
    with pytest.raises(clinfer.Error, match=r"^kernel_shape spans \[3\]"):
        ops.im2col(x, [3], strides=[2])


@pytest.mark.parametrize(
    ("schedule", "weights", "kernel", "many_frames"),
    [("cpu", "input", "gemm", 4), ("cpu", "weights", "winograd", 20), ("gpu", "weights", "gemm", 4)],
)
@pytest.mark.parametrize("index_type", ["int", "long"])
def test_indices_widen_past_2_to_the_31_and_no_columns_are_stored(
    case, schedule, weights, kernel, many_frames, index_type
):
    frames = many_frames if index_type == "long" else 1
    x, window = case.input([1, 96, frames, 480, 832]), Window((3, 3, 3), *[(1, 1, 1)] * 4)
    y = build.conv(x, getattr(case, weights)([96, 96, 3, 3, 3]), None, window)
    _, launches = compiler.lower(Graph((y,)), target(schedule))
    assert launches[-1].name == kernel
    assert f"#define index {index_type}\n" in launches[-1].code.source
    assert max(value.size for launch in launches for value in launch.writes) == x.size
