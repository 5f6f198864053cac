"""A run that repeats the last one's form is replayed, and no caller can tell."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import clinfer
from clinfer.errors import CancelledError, Error, InputError
from clinfer.frontends.onnx.running.runner import Runner
from clinfer.runtime.executable import Executable
from tests.models import check_against_onnxruntime, of_node, parse

X = np.arange(6, dtype=np.float32).reshape(2, 3)
CELL = parse("(float[N, 3] x, float[N, 3] h) => (float[N, 3] y, float[N, 3] next)", "next = Add(x, h) y = Neg(next)")


@pytest.fixture(autouse=True)
def _from_the_third_run(monkeypatch):
    monkeypatch.setattr("clinfer.frontends.onnx.running.runner._STREAK", 2)


def warmed(model, feeds, names=None):
    session = clinfer.InferenceSession(model)
    for _ in range(3):
        session.run(names, feeds)
    return session


def test_a_stream_is_replayed_and_keeps_its_results(schedule, monkeypatch):
    session, searches, run = clinfer.InferenceSession(CELL), [], Runner.run
    monkeypatch.setattr(Runner, "run", lambda *arguments: searches.append(1) or run(*arguments))
    results = [[None, 0 * X]]
    for step in range(1, 5):
        results.append(session.run(None, {"x": step * X, "h": results[-1][1]}))
    assert np.array_equal(results[1:], [[-total * X, total * X] for total in (1, 3, 6, 10)])
    assert len(searches) == (2 if session.device.has_coherent_memory else 4)


def test_other_forms_and_outputs_come_between():
    session, names = clinfer.InferenceSession(CELL), []
    forms = [X, np.asfortranarray(X + 1), X.astype(">f4"), X.tolist(), X[:1], X[:0], X.repeat(2, 0)]
    for names[:] in ["y"], ["next", "y", "y"], ["x", "y"]:
        for form in forms + forms[::-1]:
            x = np.asarray(form, np.float32)
            for h in x, 3 * x, 5 * x, 7 * x:
                wanted = {"x": x, "y": -x - h, "next": x + h}
                assert np.array_equal(session.run(names, {"h": h, "x": form}), [wanted[each] for each in names])


def test_an_input_that_holds_sizes_is_read_each_time():
    session = clinfer.InferenceSession(of_node("n = Neg(x) y = Reshape(n, s)", {"x": X, "s": np.array([3, 2])}))
    shape = np.empty(2, np.int64)
    for shape[:] in np.repeat([[3, 2], [2, 3], [6, 1], [3, 2]], 4, 0):
        assert np.array_equal(session.run(None, {"x": X, "s": shape})[0], -X.reshape(shape))


@pytest.mark.parametrize(
    "body",
    [
        "y = If(c) <then_branch = a () => (float p) { p = Neg(x) }, else_branch = b () => (float q) { q = Abs(x) }>",
        "n = Relu(x) y = NonZero(n)",
        "n = Neg(x) s = SplitToSequence(n) y = ConcatFromSequence<axis = 1>(s)",
        "y = Shape(x)",
        "y = Identity(x)",
        "y = Not(c)",
    ],
)
def test_branches_and_the_hosts_nodes_follow_their_inputs(body):
    feeds = [{"x": X - step / 2, "c": np.array(step % 8 < 4)} for step in range(12)]
    check_against_onnxruntime(of_node(body, feeds[0]), *feeds)


def test_an_optional_input_may_be_left_out_and_given():
    model = parse(
        "(float[2, 3] x, optional(float[2, 3]) o) => (float[2, 3] y)",
        "has = OptionalHasElement(o) n = Neg(x) y = Where(has, x, n)",
    )
    session = clinfer.InferenceSession(model)
    for extra, sign in [({}, -1), ({"o": X}, 1), ({"o": None}, -1), ({}, -1)]:
        for step in range(4):
            assert np.array_equal(session.run(None, {"x": X + step, **extra})[0], sign * (X + step))


def test_narrow_types():
    x = X.astype(ml_dtypes.bfloat16)
    session = warmed(of_node("y = Neg(x)", {"x": x}), {"x": x})
    (y,) = session.run(None, {"x": x[::-1]})
    assert y.dtype == x.dtype and np.array_equal(y, -x[::-1])


def test_random_numbers_are_new_each_time():
    session = clinfer.InferenceSession(of_node("y = RandomUniformLike(x)", {"x": X}))
    assert len({session.run(None, {"x": X})[0].tobytes() for _ in range(4)}) == 4


@pytest.mark.parametrize(
    ("names", "feeds", "message"),
    [
        (["y"], {"x": X}, "'h' is missing"),
        (["y"], {"x": X, "h": X, "z": X}, "no input named 'z'"),
        (["y"], {"x": X, "h": X.view(np.int32)}, "has dtype int32"),
        (["y"], {"x": X, "h": X.T}, "has shape"),
        (["y"], [X, X], "a dict of inputs"),
        ("y", {"x": X, "h": X}, "a list of output names"),
    ],
)
def test_bad_calls_are_still_refused(names, feeds, message):
    with pytest.raises(InputError, match=message):
        warmed(CELL, {"x": X, "h": X}, ["y"]).run(names, feeds)


def test_an_index_out_of_range_spoils_no_later_run():
    feeds = {"x": X, "i": np.array([1, 0])}
    session = warmed(of_node("y = Gather(x, i)", feeds), feeds)
    with pytest.raises(InputError, match="out of range"):
        session.run(None, {"x": X, "i": np.array([1, 2])})
    assert np.array_equal(session.run(None, feeds)[0], X[::-1])


def test_options_still_count():
    session = warmed(CELL, feeds := {"x": X, "h": X})
    with pytest.raises(CancelledError):
        session.run(None, feeds, SimpleNamespace(terminate=True))
    y, _ = session.run(None, feeds, on_device=True)
    assert session.run(None, {"x": X, "h": -X}, out={"y": y})[0] is y and not y.get().any()
    assert np.array_equal(session.run(None, feeds)[1], 2 * X) and session.stats().launches > 0


def test_threads_get_their_own_results():
    session = warmed(CELL, {"x": X, "h": X})
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda n: session.run(None, {"x": n * X, "h": X})[1], range(200)))
    assert np.array_equal(found, [(n + 1) * X for n in range(200)])


def test_it_holds_no_input_and_closing_frees_its_plan(monkeypatch):
    plans, run = [], Executable.run
    monkeypatch.setattr(
        Executable,
        "run",
        lambda plan, *rest, **named: plans.append(weakref.ref(plan)) or run(plan, *rest, **named),
    )
    given = weakref.ref(x := X.copy())
    session = warmed(CELL, {"x": x, "h": X})
    del x
    assert given() is None
    session.close()
    gc.collect()
    assert [each() for each in plans] == [None] * 3
    with pytest.raises(Error, match="closed"):
        session.run(None, {"x": X, "h": X})
