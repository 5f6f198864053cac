import pytest

from clinfer.ir import build
from clinfer.ir.primitives import Window
from clinfer.ir.views import move_axis
from clinfer.nn import activations, windows
from tests.graphs import random_window


def _image(case, channels, rank):
    batch, spatial = case.size(2), [case.size({1: 33, 2: 9, 3: 5}[rank], empty=0) for _ in range(rank)]
    if case.random() < 0.5:
        return move_axis(case.input([batch, *spatial, channels]), -1, 1)
    return case.input([batch, channels, *spatial])


@pytest.mark.seeds(48)
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_convolutions(case, schedule, rank):
    groups, channels, filters = case.choice([1, 1, 2, 3]), case.fixed(16), case.fixed(17)
    x = _image(case, groups * channels, rank)
    window = random_window(case, x.shape[2:])
    weights = case.operand([groups * filters, channels, *window.kernel])
    case.check(build.conv(x, weights, case.choice([None, case.operand([groups * filters])]), window, groups))


@pytest.mark.seeds(32)
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_depthwise_convolutions(case, schedule, rank):
    channels = 1 + case.fixed(31)
    x = _image(case, channels, rank)
    window = random_window(case, x.shape[2:], widest=5 if rank < 3 else 3)
    y = build.conv(x, case.operand([channels, 1, *window.kernel]), case.operand([channels]), window, channels)
    plan = case.check(activations.relu(y))
    assert 0 in y.shape or "depthwise" in [launch.name for launch in plan.launches]


@pytest.mark.seeds(48)
def test_transposed_convolutions(case, schedule):
    groups, channels, rank = case.choice([1, 2]), case.fixed(8), case.randint(1, 2)
    x, drawn = _image(case, groups * channels, rank), random_window(case, [9] * rank)
    window = Window(drawn.kernel, drawn.strides, drawn.dilations, (0,) * rank, (-case.randint(0, 1),) * rank)
    weights = case.operand([groups * channels, case.fixed(5), *window.kernel])
    case.check(windows.conv_transpose(x, weights, None, window, groups))


@pytest.mark.seeds(24)
@pytest.mark.parametrize("function", ["max", "add"])
def test_pooling(case, schedule, function):
    x = _image(case, case.fixed(), case.randint(1, 3))
    case.check(windows.pool(function, x, random_window(case, x.shape[2:])))


def test_columns_are_never_stored(case, schedule):
    x = move_axis(case.input([1, 6, 6, 16]), -1, 1)
    window = Window((3, 3), (1, 1), (1, 1), (1, 1), (1, 1))
    assert len(case.check(build.conv(x, case.weights([8, 16, 3, 3]), None, window)).launches) == 1
