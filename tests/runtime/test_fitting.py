"""First use of a GPU that we have never measured."""

import numpy as np
import pytest

import clinfer
from clinfer.codegen import multiply
from clinfer.compiler import fitting, measuring, trials
from clinfer.ir import build
from clinfer.runtime.devices import choose, target_for, tuning_of
from tests.kernels import models
from tests.models import parse

pytestmark = pytest.mark.parametrize("schedule", ["gpu"], ids=["gpu_schedule"], indirect=True)

X = np.random.default_rng(0).integers(-9, 9, (24, 40)).astype(np.float32)


@pytest.fixture(autouse=True)
def _unknown(schedule, monkeypatch, tmp_path):
    monkeypatch.setenv("CLINFER_TUNING", str(tmp_path / "results"))
    monkeypatch.setattr(fitting, "is_wanted", lambda _: True)
    monkeypatch.setattr(fitting, "private_bytes", lambda *_: 0)
    monkeypatch.setattr(multiply, "gains_by_bf16x3", lambda _: False)


def schedule_in_use(precision="fp32"):
    model = parse("(float[24, 40] x) => (float[24, 40] y)", "y = MatMul(x, w)", w=np.eye(40, dtype="f"))
    session = clinfer.InferenceSession(model, precision=precision)
    assert np.array_equal(session.run(None, {"x": X})[0], X)
    return session._profile({"x": X})[-1].kernel.schedule


def candidates(case):
    launch = case.check(build.matmul(case.input([24, 40]), case.weights([40, 40]))).launches[-1]
    return [emit().schedule for emit in launch.choice.candidates.values()]


def test_a_few_candidates_are_timed_once_and_the_fastest_is_used(case, monkeypatch):
    shares = iter([0.9, 0.5])
    monkeypatch.setattr(measuring.Trial, "share_of", lambda *_: next(shares))
    assert schedule_in_use() == schedule_in_use() == candidates(case)[2]
    assert [list(each.values()) for each in tuning_of(choose(None)).read().values()] == [[0.9, 0.5]]


def test_a_kernel_that_spills_steps_down(case, monkeypatch):
    sizes = iter([96, 32, 0])
    monkeypatch.setattr(fitting, "private_bytes", lambda *_: next(sizes))
    monkeypatch.setattr(fitting, "_SECONDS_A_PLAN", -1)
    assert schedule_in_use() == candidates(case)[2]


def test_results_that_cannot_be_saved_last_for_the_process(tmp_path, monkeypatch):
    (tmp_path / "results").mkdir()
    monkeypatch.setattr("clinfer.runtime.tuning.write_atomically", lambda *_: (tmp_path / "no" / "file").touch())
    first = schedule_in_use()
    monkeypatch.setattr(fitting, "measure", None)
    assert schedule_in_use() == first


@pytest.mark.parametrize(("fault", "share"), [("none", 0.5), ("slow", 2), ("layout", None), ("build", None)])
def test_a_matrix_unit_must_be_right_and_faster(monkeypatch, fault, share):
    changes = {"layout": ("8 * own + i", "2 * i + own"), "build": ("#define as_half8", "not C")}
    text, times = models._text, iter([1, 2] * 99 if fault == "none" else [2, 1] * 99)
    monkeypatch.setattr(models, "_text", lambda name: text(name).replace(*changes.get(fault, ("", ""))))
    models.emulate(monkeypatch, unit := models.UNITS["amd_rdna4"])
    monkeypatch.setattr(measuring.Trial, "_least", lambda _: next(times))
    monkeypatch.setattr(fitting, "fit", lambda *_: None)
    monkeypatch.setattr(trials, "_SIDE", 64)
    monkeypatch.setattr(trials, "_HEAD", 16)

    assert ("matrix instructions" in schedule_in_use("fp16")) == (fault == "none")
    assert tuning_of(choose(None)).read() == {multiply.trial_key(use): {unit.name: share} for use in trials.OF_HALVES}
    trials.hold(["bytes"], choose(None))
    assert bool(multiply.matrix_unit(target_for(choose(None)), "bytes")) == (fault == "none")
