import gc

import numpy as np
import pytest

import clinfer
from tests.models import parse


@pytest.mark.parametrize("misalignment", [0, 4])
def test_large_results_belong_to_the_caller(case, misalignment):
    session = clinfer.InferenceSession(parse("(float[N] x) => (float[N] y)", "y = Neg(x)"))
    memory = np.zeros(2**19 + 256, np.uint8)
    x = memory[-memory.ctypes.data % 128 + misalignment :][: 2**19].view(np.float32)
    x[:] = wanted = case.array(x.shape)
    first, again, same = session.run(["y", "y", "x"], {"x": np.broadcast_to(x, x.shape)})
    x[:], again[:] = 1, 0
    (second,) = session.run(None, {"x": x})
    session.close()
    gc.collect()
    assert np.array_equal(first, -wanted) and np.array_equal(same, wanted) and (second == -1).all()
