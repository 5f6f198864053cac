import numpy as np
import pytest

from clinfer import ops


@pytest.mark.parametrize(
    ("row", "indices"),
    [
        ([3, 1, 2, -1], [0, 2]),
        ([0, -1, -2, -3], [0, 1]),
        ([5, 5, 1, 5], [0, 1]),
        ([-0.0, 0.0, -1, -2], [0, 1]),
        ([1, np.nan, 3, 2], [1, 2]),
        (range(100), [99, 98]),
    ],
)
def test_the_top_two_keep_their_own_bits(schedule, row, indices):
    x = np.array(row, np.float32)
    values, found = ops.topk(x, 2)
    assert (found.tolist(), found.dtype, values.tobytes()) == (indices, np.int64, x[indices].tobytes())


@pytest.mark.parametrize("dtype", ["float32", "int16"])
@pytest.mark.parametrize(("shape", "axis"), [((5, 37), 0), ((2, 9001), -1), ((0, 4), 1)])
@pytest.mark.sampled
def test_sorting_is_stable_in_both_directions(case, schedule, dtype, shape, axis):
    x = case.array(shape, dtype).round(1)
    assert np.array_equal(ops.sort(x, axis), np.sort(x, axis))
    assert np.array_equal(ops.argsort(x, axis), np.argsort(x, axis, stable=True))
    assert np.array_equal(ops.argsort(x, axis, descending=True), np.argsort(-x, axis, stable=True))


@pytest.mark.parametrize("k", [1, 50, 1024, 5000, 70000])
@pytest.mark.sampled
def test_any_k_of_a_vocabulary(case, schedule, k):
    x = case.array([151936])
    values, indices = ops.topk(x, k, largest=False)
    assert np.array_equal(indices, np.argsort(x, stable=True)[:k]) and np.array_equal(values, x[indices])
