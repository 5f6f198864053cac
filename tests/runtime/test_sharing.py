import gc
from itertools import pairwise

import numpy as np
import pytest

import clinfer
from clinfer.runtime.sharing import SharedMemory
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


@pytest.mark.parametrize("shift", [0, 1024])
def test_no_two_buffers_lie_over_the_same_memory(case, monkeypatch, shift):
    spans, make = [], SharedMemory._buffer

    def recording(shared, memory, access):
        spans.append((memory.ctypes.data, memory.ctypes.data + memory.size))
        return make(shared, memory, access)

    monkeypatch.setattr(SharedMemory, "_buffer", recording)
    memory = case.array([2**17 + 2048])
    a, b = (memory[-memory.ctypes.data % 128 // 4 + start :][: 2**17] for start in (0, shift))
    session = clinfer.InferenceSession(parse("(float[N] a, float[N] b) => (float[N] y)", "y = Add(a, b)"))
    assert np.array_equal(session.run(None, {"a": a, "b": b})[0], a + b)
    assert all(end <= start for (_, end), (start, _) in pairwise(sorted(spans)))
