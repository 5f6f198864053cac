from dataclasses import replace

import numpy as np
import pytest

from clinfer.ir import build, reference
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT32
from clinfer.ir.value import constant, placeholder
from clinfer.kernels import winograd
from clinfer.nn.activations import relu
from clinfer.runtime.target import Architecture, Limits, Target
from tests.cases import assert_close

pytestmark = pytest.mark.parametrize("schedule", ["gpu"], ids=["gpu_schedule"], indirect=True)

SAME = p.Window((3, 3), (1, 1), (1, 1), (1, 1), (1, 1))


@pytest.fixture
def always(monkeypatch):
    monkeypatch.setattr(winograd, "_pays_on_gpu", lambda *_: True)


@pytest.mark.seeds(32)
def test_planes_and_volumes_of_any_sizes_and_pads(case, schedule, always):
    taps, dtype = case.choice([(), (), (1,), (2,), (3,)]), case.choice([np.float32, np.float32, np.float16])
    channels, filters = case.choice([4, 20]), case.choice([4, 36])
    x = case.input([case.size(2, empty=0), channels, *(6 for _ in taps), case.size(least=3, empty=0), 9], dtype)
    strides, dilations = ((*(case.randint(1, 2) for _ in taps), 1, 1) for _ in range(2))
    window = p.Window((*taps, 3, 3), strides, dilations, *(tuple(case.randint(0, 2) for _ in strides) for _ in "ab"))
    weights, bias = case.weights([filters, channels, *window.kernel], dtype), case.weights([filters], dtype)
    y = build.conv(x, weights, bias, window, 1)
    assert case.check(relu(y + case.input(y.shape, dtype))).launches[-1].name == "winograd"


@pytest.mark.parametrize("outlier", [1e6, -3.4028235e38, np.inf, np.nan])
def test_an_outlier_reaches_only_the_outputs_that_weigh_it(case, schedule, always, outlier):
    pixels, weights = case.array([1, 16, 14, 14]), case.array([20, 16, 3, 3]) / 12
    pixels[0, 3, 6, 7], weights[:, 3, 1] = outlier, 0
    y = build.conv(case.fed(pixels), constant(weights), None, SAME, 1)
    (found,), (wanted,) = case.run(y), reference.evaluate([y], case.feeds())
    is_ordinary = np.abs(wanted).max(1, keepdims=True).repeat(20, 1) < 100
    assert_close(found[is_ordinary], wanted[is_ordinary])
    assert_close(found, wanted)


@pytest.mark.parametrize(
    ("shape", "changes", "tile"),
    [
        ([2, 320, 64, 64], {}, 2),
        ([2, 128, 64, 64], {}, None),
        ([1, 320, 14, 14], {}, None),
        ([512, 320, 3, 3], {}, None),
        ([2, 320, 1024, 1024], {}, None),
        ([2, 320, 64, 64], {"precision": "fp16"}, None),
        ([2, 320, 64, 64], {"architecture": Architecture()}, None),
    ],
)
def test_it_is_used_where_it_saves_time_and_has_room(case, schedule, shape, changes, tile):
    target = Target("gpu", Limits(132, 256, 2**15, 2**34, 2**32, 1, has_float64=True), Architecture(is_fitted=True))
    y = build.conv(placeholder("x", shape, FLOAT32), case.weights([shape[1], shape[1], 3, 3]), None, SAME, 1)
    assert winograd.best_tile(y, replace(target, **changes)) == tile
