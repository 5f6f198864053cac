"""Each pass does what it is for, and leaves alone what it must."""

from collections import Counter

import numpy as np
import pytest

from clinfer import compiler
from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.graph import Graph
from clinfer.ir.value import apply, constant, from_sizes
from clinfer.ir.views import along_axis
from clinfer.nn import activations, indexing, reductions
from tests.graphs import random_window
from tests.passes.test_meaning import PASSES, target


def computed(graph):
    """How many of each primitive are left for run time, views and leaves aside."""
    kinds = (type(value.op) for value in graph.values if value.inputs and not value.is_constant)
    return Counter(kind for kind in kinds if kind not in (p.Reshape, p.Reindex))


def launches(schedule, *outputs):
    return [launch.name for launch in compiler.lower(Graph(outputs), target(schedule))[1]]


def test_arithmetic_on_shapes_vanishes(case):
    shape = from_sizes([case.scope.symbol(6), 4], [2])
    half = indexing.take(shape, constant([0]), 0) / 2
    graph = case.check_pass(PASSES["fold"], build.concat([half, shape * 3], 0))
    assert not computed(graph)


def test_work_on_empty_tensors_vanishes(case):
    y = build.matmul(case.input([3, 0]), case.input([0, 5]), case.input([5]))
    assert not computed(case.check_pass(PASSES["fold"], y, build.reduce("max", case.input([2, 0]), [1])))


def test_equal_work_is_done_once(case):
    x = case.input([4])
    assert computed(case.check_pass(PASSES["share"], apply("exp", x + 1) * apply("exp", x + 1))) == {p.Map: 3}


@pytest.mark.seeds(64)
def test_batch_norm_folds_into_a_convolution(case):
    x, filters = case.input([case.size(3), 3, case.size(9, empty=0), 5]), case.fixed()
    window = random_window(case, x.shape[2:])
    y = build.conv(x, case.weights([filters, 3, *window.kernel]), case.choice([None, case.weights([filters])]), window)
    mean, factor, shift = (along_axis(case.weights([filters]), 1, 4) for _ in range(3))
    assert computed(case.check_pass(PASSES["fold_affine"], (y - mean) * factor + shift)) == {p.Conv: 1}


def test_a_product_with_another_user_keeps_its_weights(case):
    y = build.matmul(case.input([2, 3]), case.weights([3, 4]))
    assert computed(case.check_pass(PASSES["fold_affine"], y, y * 2)) == {p.MatMul: 1, p.Map: 1}


def test_an_infinite_factor_stays_out_of_the_weights(case):
    y = build.matmul(case.input([2, 3]), case.weights([3, 2])) * constant(np.array([np.inf, 1], np.float32))
    assert computed(case.check_pass(PASSES["fold_affine"], y)) == {p.MatMul: 1, p.Map: 1}


@pytest.mark.seeds(32)
def test_scales_move_behind_a_product(case):
    q, k = (case.input([2, case.size(), 8]) for _ in range(2))
    y = build.matmul(q * 0.5, (k / 3).permute([0, 2, 1]))
    assert computed(case.check_pass(PASSES["hoist_scales"], y)) == {p.MatMul: 1, p.Map: 1}


@pytest.mark.seeds(48)
def test_projections_of_one_input_merge(case):
    x, widths = case.input([2, case.size(), 5]), [case.fixed() for _ in range(3)]
    projections = [build.matmul(x, case.weights([5, n]), case.choice([None, case.weights([n])])) for n in widths]
    graph = case.check_pass(PASSES["merge_matmuls"], *(each.permute([2, 0, 1]) for each in projections))
    assert computed(graph) == {p.MatMul: 1}


@pytest.mark.seeds(48)
@pytest.mark.parametrize("are_alike", [True, False])
def test_projections_merge_with_their_arithmetic_if_it_is_alike(case, are_alike):
    x, scale = case.input([2, case.size(empty=0), 5]), case.input([])
    gains = case.input([*x.shape[:-1], 1])

    def project(width, factor):
        y = build.matmul(x, case.weights([5, width])) * (scale * case.weights([width])) * gains
        return (activations.relu(case.weights([width]) - y) * factor).permute([2, 0, 1])

    factors = [constant(np.float32(2))] * 3 if are_alike else [2, 3, case.input([])]
    graph = Graph(tuple(project(case.randint(2, 20), factor) for factor in factors))
    graph = case.check_pass(lambda graph: PASSES["merge_matmuls"](PASSES["share"](graph)), *graph.outputs)
    assert computed(graph)[p.MatMul] == (1 if are_alike else 3)


def test_the_range_of_a_permuted_tensor_is_one_launch_on_a_cpu(case):
    x = case.input([2, 12, 12, 32]).permute([0, 2, 1, 3]).reshape([2, 12, 384])
    spread = build.reduce("max", x, range(3)) - build.reduce("min", x, range(3))
    case.check_pass(PASSES["split_reductions"], spread)
    assert launches("cpu", spread) == ["rows"]


def test_long_sums_with_few_results_get_two_stages(case):
    x = case.input([2, case.scope.symbol(20011)])
    assert computed(case.check_pass(PASSES["split_reductions"], build.reduce("max", x, [1]))) == {p.Reduce: 2}
    graph = case.check_pass(PASSES["layouts_gpu"], build.matmul(x, x.permute([1, 0])))
    assert (computed(graph)[p.Reduce], computed(graph)[p.MatMul]) == (1, 1)


@pytest.mark.parametrize("schedule", ["cpu", "gpu"])
def test_a_residual_block_is_a_launch_for_each_convolution(case, schedule):
    def conv(x):
        return build.conv(x, case.weights([16, 16, 3, 3]), case.weights([16]), p.Window((3, 3), *[(1, 1)] * 4))

    x = activations.relu(conv(case.input([1, 16, 8, 8])))
    y = activations.relu(conv(activations.relu(conv(x))) + x)
    assert launches(schedule, y) == ["pointwise", "gemm", "gemm", "gemm"]  # the first brings the channels last


@pytest.mark.parametrize("schedule", ["cpu", "gpu"])
def test_a_norm_spelled_out_with_its_residual_is_one_launch(case, schedule):
    x = case.input([2, 7, 64]) + case.input([2, 7, 64])
    centred = x - reductions.mean(x, [2])
    y = centred / apply("sqrt", reductions.mean(centred * centred, [2]) + 1e-5) * case.weights([64])
    assert launches(schedule, y) == ["rows"]
