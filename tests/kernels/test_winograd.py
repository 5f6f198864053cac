import numpy as np
import pytest

from clinfer.ir import build, reference
from clinfer.ir import primitives as p
from clinfer.kernels import winograd
from clinfer.nn.activations import relu
from clinfer.passes import layouts
from clinfer.runtime.devices import choose, target_for
from clinfer.runtime.target import Limits, Target
from tests.cases import assert_close

pytestmark = pytest.mark.parametrize("schedule", ["cpu"], ids=["cpu_schedule"], indirect=True)


def conv(case, shape, filters, before=(1, 1), after=(1, 1), dtype=np.float32):
    weights, bias = case.weights([filters, shape[1], 3, 3], dtype), case.weights([filters], dtype)
    return build.conv(case.input(shape, dtype), weights, bias, p.Window((3, 3), (1, 1), (1, 1), before, after), 1)


@pytest.mark.seeds(32)
def test_any_sizes_and_pads(case, schedule, each_winograd):
    shape = [case.size(3, empty=0), case.fixed(), case.size(least=3, empty=0), case.size(least=3, empty=0)]
    pads = [(case.randint(0, 2), case.randint(0, 2)) for _ in range(2)]
    y = conv(case, shape, case.choice([5, 32, 70, 130]), *pads, case.choice([np.float32, np.float32, np.float16]))
    y = relu(y + case.input(y.shape, y.dtype))
    case.check_pass(lambda graph: layouts.run(graph, target_for(choose(None))), y)
    assert "winograd" in [launch.name for launch in case.check(y).launches]


@pytest.mark.seeds(32)
def test_volumes_go_plane_by_plane(case, schedule, each_winograd):
    channels, filters, taps = case.choice([3, 16, 32]), case.choice([5, 70]), case.randint(1, 3)
    x = case.input([case.size(2, empty=0), channels, case.randint(5, 7), case.size(least=3, empty=0), 9])
    pads = [tuple(case.randint(0, 2) for _ in range(3)) for _ in range(2)]
    window = p.Window((taps, 3, 3), (case.randint(1, 2), 1, 1), (case.randint(1, 2), 1, 1), *pads)
    y = relu(build.conv(x, case.weights([filters, channels, *window.kernel]), case.weights([filters]), window, 1))
    case.check_pass(lambda graph: layouts.run(graph, target_for(choose(None))), y)
    assert "winograd" in [launch.name for launch in case.check(y).launches]


def test_several_chunks_of_channels(case, schedule, each_winograd):
    assert "winograd" in [launch.name for launch in case.check(conv(case, [1, 150, 14, 14], 40)).launches]


@pytest.mark.parametrize(
    ("cores", "side", "channels", "tile"),
    [(2, 14, 16, 4), (2, 7, 16, 2), (2, 4, 16, None), (2, 56, 3, None), (16, 14, 16, 2), (16, 7, 16, None)],
)
def test_it_is_used_where_it_saves_work(case, schedule, cores, side, channels, tile):
    target = Target(schedule, Limits(cores, 256, 2**15, 2**32, 2**30, 16, has_float64=True))
    assert winograd.best_tile(conv(case, [1, channels, side, side], 16), target) == tile


@pytest.mark.parametrize("outlier", [1e6, -3.4028235e38, np.inf, np.nan])
def test_an_outlier_reaches_only_the_windows_that_hold_it(case, schedule, each_winograd, outlier):
    pixels, weights = case.array([1, 16, 14, 14]), case.weights([20, 16, 3, 3]) / 12
    pixels[0, 3, 6, 7] = outlier
    y = build.conv(case.fed(pixels), weights, None, p.Window((3, 3), (1, 1), (1, 1), (1, 1), (1, 1)), 1)
    (found,), (wanted,) = case.run(y), reference.evaluate([y], case.feeds())
    is_away = np.ones((14, 14), bool)
    is_away[5:8, 6:9] = False
    assert_close(found[..., is_away], wanted[..., is_away])
    assert_close(found, wanted)
