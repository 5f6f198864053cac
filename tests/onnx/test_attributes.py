"""Slicing, padding and reductions against onnxruntime, over random attributes and at several sizes."""

import numpy as np
import pytest

from tests.models import check_against_onnxruntime, of_node


def _feeds(case, rank, least, dtype="float32"):
    return [{"x": case.array([case.randint(least, 7) for _ in range(rank)], dtype)} for _ in range(3)]


def _axes(case, rank, least=1):
    return [axis - rank * case.randrange(2) for axis in case.sample(range(rank), case.randint(least, rank))]


@pytest.mark.seeds(128)
def test_slices(case):
    rank = case.randint(1, 3)
    feeds, axes = _feeds(case, rank, 0), _axes(case, rank)
    starts = [case.choice([*range(-9, 10), -(2**63), 2**63 - 1]) for _ in axes]
    steps = [case.choice([1, 1, 2, 5, -1, -2, -9, 2**30, -(2**40)]) for _ in axes]
    ends = [case.choice([*range(-9, 10), *[2**63 - 1 if step > 0 else -(2**63)] * 6]) for step in steps]
    constants = {"starts": starts, "ends": ends, "axes": axes, "steps": steps}
    check_against_onnxruntime(of_node("y = Slice(x, starts, ends, axes, steps)", feeds[0], **constants), *feeds)


@pytest.mark.seeds(32)
@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pads(case, mode):
    rank, dtype = case.randint(1, 3), case.choice(["float32", "int32"])
    feeds, axes = _feeds(case, rank, 4, dtype), _axes(case, rank)
    pads = [case.randint(0 if mode == "wrap" else -1, 2) for _ in 2 * axes]
    constants = {"pads": pads, "fill": case.array([], dtype), "axes": axes}
    check_against_onnxruntime(of_node(f'y = Pad<mode="{mode}">(x, pads, fill, axes)', feeds[0], **constants), *feeds)


@pytest.mark.seeds(16)
@pytest.mark.parametrize("kind", ["Sum", "Prod", "Max", "Min", "Mean", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"])
def test_reductions(case, kind):
    rank = case.randint(1, 4)
    feeds = [{"x": np.abs(each["x"]) ** 0.1} for each in _feeds(case, rank, 1)]
    nodes = f"y = Reduce{kind}<keepdims={case.randrange(2)}, noop_with_empty_axes={case.randrange(2)}>(x, axes)"
    check_against_onnxruntime(of_node(nodes, feeds[0], axes=np.array(_axes(case, rank, 0), np.int64)), *feeds)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_determinants(case, size):
    x = case.array([4, size, size])
    x[0], x[1, :, 0] = np.eye(size)[::-1], 0
    check_against_onnxruntime(of_node("y = Det(x)", {"x": x}), {"x": x})
