import numpy as np
import pytest

from clinfer.ir.sizes import current
from clinfer.kernels.topk import gpu
from clinfer.nn.sorting import top_k

_TYPES = ["float32"] * 4 + [
    "float16",
    "float64",
    "bool",
    "int8",
    "uint8",
    "int16",
    "int32",
    "uint32",
    "int64",
    "uint64",
]


def _awkward(case, shape, dtype):
    """Values with many ties, and the extremes of their type."""
    x, dtype = case.array(shape, dtype), np.dtype(dtype)
    if dtype.kind == "f":
        x, special = x.round(case.choice([0, 1, 4])), [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]
    else:
        special = [False] if dtype.kind == "b" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    return np.where(case.generator.random(shape) < 0.05, case.generator.choice(np.array(special, dtype), shape), x)


@pytest.mark.seeds(128)
def test_any_axis_type_and_k(case, schedule):
    dtype, shape = case.choice(_TYPES), [case.size(4) for _ in range(case.randint(1, 3))]
    axis = case.randrange(len(shape))
    shape[axis] = case.size() * case.choice([1, 1, 20])
    x = case.input(shape, dtype, lambda shape: _awkward(case, shape, dtype))
    k = case.choice([shape[axis], case.randint(0, current(shape[axis])), min(shape[axis], 3)])
    case.check(*top_k(x, k, axis, largest=case.random() < 0.5))


@pytest.mark.seeds(64)
def test_rounds_of_selection_and_the_radix_sort(case, schedule, monkeypatch):
    for name, small in {"_SHORTEST_CHUNK": 64, "_SHRINK": 2, "_MOST_SORTED_LOCALLY": 16, "_RUN": 2}.items():
        monkeypatch.setattr(gpu, name, small)
    dtype, length = case.choice(_TYPES), case.randint(300, 1200)
    x = case.input([2, case.scope.symbol(length)], dtype, lambda shape: _awkward(case, shape, dtype))
    case.check(*top_k(x, case.choice([1, 13, 60, x.shape[1]]), 1, largest=case.random() < 0.5))


@pytest.mark.parametrize("order", ["rising", "falling", "equal"])
def test_a_long_row_in_the_worst_orders(case, schedule, order):
    row = {"rising": np.arange(9001), "falling": -np.arange(9001), "equal": np.zeros(9001)}[order]
    case.check(*top_k(case.fed(row.astype(np.float32)), 50, 0, largest=True))


def test_short_rows_and_a_small_k_take_one_launch(case, schedule):
    assert len(case.check(*top_k(case.input([3, 1000]), 5, 1, largest=True)).launches) == 1


def test_one_result_used_twice_and_the_other_not_at_all(case, schedule):
    _, indices = top_k(case.input([2, 9]) * 2, 4, 1, largest=False)
    case.check(indices, indices + 1, indices)
