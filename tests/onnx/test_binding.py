"""Outputs that go into the caller's device arrays."""

import numpy as np
import pytest
from pyopencl.array import to_device

import clinfer
from tests.models import parse

PORTS = "(float[1, 4, 2] cache, float[1, 1, 2] new, int64[1] at) => (float[1, 4, 2] written, float[1, 4, 2] y)"
FEEDS = {"cache": np.arange(8, dtype=np.float32).reshape(1, 4, 2), "new": np.float32([[[-1, -2]]]), "at": np.array([2])}
WRITTEN = [[[0, 1], [2, 3], [-1, -2], [6, 7]]]


def opened(more):
    model = parse(PORTS, f"written = TensorScatter(cache, new, at) {more}")
    model.opset_import[0].version = 24
    session = clinfer.InferenceSession(model)
    return session, to_device(session.device.queue, FEEDS["cache"])


def test_an_input_that_is_bound_as_an_output_is_updated_in_one_launch(unchained):
    session, cache = opened("y = Neg(written)")
    (written,) = session.run(["written"], FEEDS | {"cache": cache}, out={"written": cache})
    assert written is cache and cache.get().tolist() == WRITTEN and session.stats().launches == 1


def test_an_input_that_is_not_bound_is_never_changed():
    session, cache = opened("y = Neg(written)")
    other = to_device(session.device.queue, np.zeros([2, 4, 2], np.float32))
    _, y = session.run(None, FEEDS | {"cache": cache}, out={"written": other[1:]})
    assert (cache.get() == FEEDS["cache"]).all() and other.get()[1:].tolist() == (-y).tolist() == WRITTEN
    assert not other.get()[0].any()


@pytest.mark.parametrize(
    "reader",
    [
        "y = Neg(cache)",
        "found = NonZero(written) s = Shape(found) z = Sub(s, s) n = ReduceSum(z) f = Cast<to=1>(n) y = Sub(f, cache)",
        "all = SequenceConstruct(cache) first = ConcatFromSequence<axis=0>(all) y = Neg(first)",
    ],
    ids=["same plan", "later plan", "host"],
)
def test_other_readers_see_the_old_contents(reader):
    session, cache = opened(reader)
    _, y = session.run(None, FEEDS | {"cache": cache}, out={"written": cache})
    assert (y == -FEEDS["cache"]).all() and cache.get().tolist() == WRITTEN


def test_a_result_that_was_written_in_place_survives_another_one_bound_there():
    session, cache = opened("y = Neg(written)")
    written, _ = session.run(None, FEEDS | {"cache": cache}, out={"y": cache})
    assert written.tolist() == (-cache.get()).tolist() == WRITTEN


def test_what_cannot_be_bound_is_named():
    session, cache = opened("y = Neg(written)")
    for out, message in [
        ({"z": cache}, "'z', which is not among the outputs"),
        ({"y": FEEDS["cache"]}, "must be a C-contiguous pyopencl array"),
        ({"y": cache.reshape(8)}, r"is float32\[8\], but the output is float32\[1, 4, 2\]"),
        ([cache], "must be a dict"),
    ]:
        with pytest.raises(clinfer.Error, match=message):
            session.run(None, FEEDS, out=out)
