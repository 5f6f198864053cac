import numpy as np
import pytest

from clinfer.ir import primitives as p
from clinfer.nn import regions


@pytest.mark.seeds(32)
def test_any_regions_read_only_their_own_pixels(case, schedule):
    def images(shape):
        pixels = case.array(shape)
        pixels[0, :, 0, 0] = np.nan
        return pixels

    def boxes(shape):
        corners = case.generator.integers(-12, 40, [shape[0], 2])
        return np.c_[corners, corners + case.generator.integers(0, 50, [shape[0], 2])].astype(np.float32) / 4

    count, dtype = case.size(5), case.choice([np.float32, np.float16])
    x = case.input([2, case.size(), case.size(9, empty=0), 7], dtype, lambda shape: images(shape).astype(dtype))
    owners = case.input([count], np.int64, lambda shape: case.generator.integers(0, 2, shape))
    op = p.RoiAlign(case.choice([0, 2]), takes_maximum=case.random() < 0.3)
    case.check(regions.align(x, case.input([count, 4], make=boxes), owners, [2, 4], op, half_pixel=case.random() < 0.5))
