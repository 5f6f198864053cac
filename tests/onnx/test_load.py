"""Many threads, many sizes and large graphs. Costs are counted, never timed."""

import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import clinfer
from benchmarks.graphs import BLOCKS, repeated
from clinfer import session as session_module
from clinfer.compiler import cache
from clinfer.runtime import workspace
from clinfer.runtime.plan import Plan
from tests.models import parse


def live_plans():
    gc.collect()
    return sum(type(each) is Plan for each in gc.get_objects())


def test_eight_threads_give_the_answers_of_one(case):
    inputs = [{"t0": case.array([case.randint(1, 40), 8])} for _ in range(200)]
    shared, alone = (clinfer.InferenceSession(repeated("layers", 3)) for _ in range(2))
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda feeds: shared.run(None, feeds), inputs))
    for feeds, found in zip(inputs, results, strict=True):
        np.testing.assert_allclose(found, alone.run(None, feeds), rtol=1e-5, atol=1e-6)


def test_changing_shapes_take_no_more_device_memory(case):
    session = clinfer.InferenceSession(repeated("layers", 3))
    held = []
    for _ in range(3):
        for rows in case.sample(range(1, 200), 199):
            session.run(None, {"t0": np.ones((rows, 8), np.float32)})
        held.append(session.stats().device_bytes)
    assert held[1] == held[2]


def test_plans_and_programs_are_bounded(monkeypatch):
    monkeypatch.setattr(cache, "_MOST_VARIANTS", 2)
    monkeypatch.setattr(session_module, "_MOST_RUNNERS", 2)
    monkeypatch.setattr(workspace, "_MOST_PROGRAMS", 3)
    nodes = "a = Neg(x) b = Exp(x) c = Sin(x)"
    before = live_plans()
    session = clinfer.InferenceSession(parse("(float[A, B, C] x) => (float[A, B, C] a)", f"{nodes} d = Add(b, c)"))
    for name, function in ("a", np.negative), ("b", np.exp), ("c", np.sin), ("a", np.negative):
        for shape in (1, 1, 1), (2, 1, 1), (1, 2, 1), (1, 1, 2), (1, 1, 1):
            x = np.ones(shape, np.float32)
            np.testing.assert_allclose(session.run([name], {"x": x})[0], function(x), rtol=1e-6)
    assert live_plans() - before == 2 * 2 and len(session._workspace._programs.kept) == 3
    session.close()
    assert live_plans() == before


def test_nodes_that_the_host_steers_make_no_plan_twice():
    nodes = """words = Gather(s, i) branch = If(c) <then_branch = a () => (float[2] t) { t = Neg(x) },
        else_branch = b () => (float[2] e) { e = Abs(x) }> found = NonZero(branch) all = SequenceConstruct(found)
        y = ConcatFromSequence<axis=0>(all)"""
    session = clinfer.InferenceSession(parse("(string[2] s, int64[1] i, bool c, float[2] x) => (int64[A, B] y)", nodes))
    counts = []
    for _ in range(3):
        words, y = session.run(["words", "y"], {"s": ["a", "b"], "i": [1], "c": True, "x": [1, 2]})
        assert (words.tolist(), y.tolist()) == (["b"], [[0, 1]])
        counts.append(live_plans())
    assert counts[0] == counts[2]


def test_a_dropped_session_leaves_nothing_behind():
    session = clinfer.InferenceSession(repeated("layers", 1))
    session.run(None, {"t0": np.ones((2, 8), np.float32)})
    parts = [weakref.ref(each) for each in (session._workspace, session._model, session._model.weights["w"])]
    del session
    gc.collect()
    assert [each() for each in parts] == [None] * 3


def calls_to_answer(model):
    session, count = clinfer.InferenceSession(model), 0

    def note(*_):
        nonlocal count
        count += 1

    sys.setprofile(note)
    try:
        session.run(None, {"t0": np.ones((3, 8), np.float32)})
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.sampled
def test_ten_times_the_nodes_take_about_ten_times_the_calls(block, stored_plans):
    small = repeated(block, 30)
    calls_to_answer(small)  # which imports, and loads templates
    stored_plans.clear()
    assert calls_to_answer(repeated(block, 300)) < 13 * calls_to_answer(small)
