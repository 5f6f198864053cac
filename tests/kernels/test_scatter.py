import numpy as np
import pytest

import clinfer
from clinfer.ir import build


@pytest.mark.seeds(64)
def test_scatters(case, schedule):
    function, dtype = case.choice([None, None, "add", "mul", "max"]), case.choice(["float32", "int64"])
    rows, length, axis = case.size(9), case.fixed(), case.randrange(2)
    count = case.randint(0, length if function is None else 2 * length)

    def positions(shape):
        drawn = case.generator.integers(-length, length, shape)
        return drawn if function else case.generator.random((shape[0], length)).argsort()[:, :count]

    operands = [
        case.operand([rows, length], dtype),
        case.input([rows, count], "int64", positions),
        case.operand([rows, count], dtype),
    ]
    case.check(build.scatter(*(each.permute([1 - axis, axis]) for each in operands), axis, function))


def test_a_position_out_of_range_is_an_error(case, schedule):
    with pytest.raises(clinfer.Error, match="out of range for an axis of size 3"):
        case.check(build.scatter(case.input([3]), case.fed(np.array([3])), case.input([1]), 0))
