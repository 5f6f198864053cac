import numpy as np
import pytest

from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.value import Value, apply, constant


@pytest.mark.seeds(32)
def test_suppression(case, schedule):
    lines, boxes = case.size(5), case.size()
    low = case.input([lines, boxes, 2])
    corners = build.concat([low, low + apply("abs", case.input(low.shape)) * 2], 2)
    inputs = [corners, case.input([lines], "int64") * 4, constant(case.randint(0, 12)), constant(np.float32(0.1))]
    case.check(*build.parts(Value(p.Suppress(), inputs, [lines, boxes], np.dtype(bool))))
