"""A model that some process has run before is neither traced nor compiled again."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import clinfer
from clinfer import compiler
from clinfer.runtime.programs import Builder
from tests.models import parse

# A folded weight that crosses segments, a size through floats, a branch, a function, a cut and a loop.
NODES = """
    wt = Transpose(w) a = MatMul(x, wt) found = NonZero(a) total = ReduceSum<keepdims=0>(a) c = Greater(total, zero)
    b = If(c) <then_branch = t () => (float[N, 9] p) { p = Mish(a) },
        else_branch = e () => (float[N, 9] q) { q = Celu(a) }>
    s = Shape(x) f = Cast<to=1>(s) g = Mul(f, more) h = Cast<to=7>(g) ones = Expand(zero, h)
    y = Loop(twice, , b) <body = l (int64 i, bool on, float[N, 9] v) => (bool still, float[N, 9] u) {
        still = Identity(on) u = MatMul(v, wt) }>
"""
PORTS = "(float[N, 9] x) => (float[N, 9] y, int64[2, M] found, float[A, B] ones)"


def model(scale=1):
    made = parse(PORTS, NODES)
    weights = {
        "w": np.eye(9, k=1, dtype=np.float32) * scale,
        "zero": np.float32(0),
        "more": np.float32(1.5),
        "twice": np.int64(2),
    }
    made.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return made


def answers(session, *inputs):
    return [each.tolist() for rows, sign in inputs for each in session.run(None, {"x": np.full([rows, 9], sign, "f4")})]


@pytest.fixture
def no_more_compiling(monkeypatch):
    return lambda: monkeypatch.delattr(compiler, "draft")


def test_a_second_session_compiles_nothing_in_whatever_order_it_runs(no_more_compiling):
    first = clinfer.InferenceSession(model())
    answers(first, (10, 1), (10, -1))
    wanted = answers(first, (11, -1), (12, 1))
    no_more_compiling()
    assert answers(clinfer.InferenceSession(model()), (11, -1), (12, 1)) == wanted


def test_a_first_run_starts_on_the_programs_of_all_its_plans(monkeypatch):
    first = clinfer.InferenceSession(model())
    wanted, loading, asked = answers(first, (10, 1)), Builder.loading, []
    monkeypatch.setattr(Builder, "loading", lambda builder, *x: asked.append(x) or loading(builder, *x))
    assert answers(clinfer.InferenceSession(model()), (10, 1)) == wanted
    assert len(asked[0]) > 3 and len({code for batch in asked[0] for code in batch}) == first.stats().builds


def test_stored_plans_hold_no_weights(stored_plans):
    made = parse("(float[2, 500] x) => (float[2, 500] y)", "y = MatMul(x, w)")
    made.graph.initializer.append(onnx.numpy_helper.from_array(np.ones([500, 500], np.float32), "w"))
    clinfer.InferenceSession(made).run(None, {"x": np.ones([2, 500], np.float32)})
    assert 0 < sum(map(len, stored_plans.values())) < 100_000


@pytest.mark.parametrize("is_external", [False, True])
def test_a_file_that_changes_gets_plans_of_its_own(tmp_path, is_external):
    found = []
    for scale in 1, 2:
        (tmp_path / "w").unlink(missing_ok=True)
        onnx.save(model(scale), tmp_path / "m.onnx", save_as_external_data=is_external, location="w", size_threshold=99)
        found.append(answers(clinfer.InferenceSession(tmp_path / "m.onnx"), (3, 1)))
    assert found[0] != found[1] == answers(clinfer.InferenceSession(model(2)), (3, 1))


def test_plans_outlive_their_process(tmp_path):
    onnx.save(model(), tmp_path / "m.onnx")
    program = """
import sys, clinfer, clinfer.compiler, numpy
if sys.argv[2] == "1": del clinfer.compiler.draft
print(clinfer.InferenceSession(sys.argv[1]).run(None, {"x": numpy.ones([4, 9], "f4")}))
"""
    printed = [
        subprocess.check_output(
            [sys.executable, "-c", program, tmp_path / "m.onnx", run], env=os.environ | {"PYTHONHASHSEED": run}
        )
        for run in "01"
    ]
    assert printed[0] == printed[1]
