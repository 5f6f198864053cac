import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import clinfer
from clinfer import tuner
from clinfer.runtime.devices import choose, tuning_of
from clinfer.runtime.target import Code
from tests.llm.files import write_model
from tests.models import parse

X = np.random.default_rng(0).standard_normal((24, 40), np.float32)
KEY = "gemm/gpu float32 1x24x48x48"
SMALL = "rows=16 columns=16 depth=8 item_rows=4 item_columns=4 slices=1"


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CLINFER_TUNING", str(tmp_path / "results"))
    monkeypatch.setenv("CLINFER_SCHEDULE", "gpu")
    onnx.save(parse("(float[24, 40] x) => (float[24, 40] y)", "y = MatMul(x, w)", w=np.eye(40, dtype="f")), "m.onnx")


def stored():
    return tuning_of(choose(None)).read()


def store(text):
    path = tuning_of(choose(None)).path
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def schedule_in_use():
    session = clinfer.InferenceSession("m.onnx")
    assert np.array_equal(session.run(None, {"x": X})[0], X)
    return session._profile({"x": X})[0].kernel.schedule


def test_every_candidate_is_measured_once(command, monkeypatch):
    report = command("tune m.onnx --json")
    assert report["untried"] == 0 and Path(report["file"]).exists()
    assert len(stored()[KEY]) > 3 and all(share > 0 for share in stored()[KEY].values())
    assert schedule_in_use()
    monkeypatch.setattr(tuner, "measure", None)
    assert "Every candidate has been tried" in command("tune m.onnx")


def test_results_of_version_1_are_used():
    """This text is what users have stored. It must go on working."""
    default = schedule_in_use()
    results = {KEY: {SMALL: 0.5, "rows=4 columns=4 depth=4 item_rows=4 item_columns=4 slices=1": None, "gone=1": 0.1}}
    store(json.dumps({"version": 1, "device": "", "platform": "", "driver": "", "results": results}))
    assert default != schedule_in_use() == "16x16x8 tiles, 4x4 an item"


def test_results_belong_to_one_driver(monkeypatch):
    tuning_of(choose(None)).add(KEY, {SMALL: 0.5})
    monkeypatch.setattr(choose(None), "driver", "newer")
    assert stored() == {}


@pytest.mark.parametrize("fault", ["store(OPERANDS", "is not C"])
def test_a_candidate_that_is_wrong_is_never_chosen(command, monkeypatch, fault):
    """One stores nothing, and so is fast."""
    sites_of = tuner.sites_of

    def spoiled(*arguments):
        (site,) = sites_of(*arguments)
        default, good = next(iter(site.choice.candidates)), site.choice.candidates[SMALL]()
        source = good.code.source.replace("    store(OPERANDS", f"    if (0) {fault}")
        candidates = {default: site.choice.candidates[default], SMALL: lambda: replace(good, code=Code(source))}
        return [replace(site, choice=replace(site.choice, candidates=candidates))]

    monkeypatch.setattr(tuner, "sites_of", spoiled)
    command("tune m.onnx")
    assert stored() == {KEY: {SMALL: None}}


def test_an_interruption_keeps_what_was_measured(command, monkeypatch):
    measure = tuner.measure

    def interrupted(*arguments):
        yield next(measure(*arguments))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(tuner, "measure", interrupted)
        command("tune m.onnx")
    before = stored()[KEY]
    assert len(before) == 1
    assert command("tune m.onnx --json")["untried"] == 0
    assert before.items() <= stored()[KEY].items()


def test_the_time_budget(command):
    assert "candidates are left" in command("tune m.onnx --seconds 0")
    assert stored() == {}


@pytest.mark.parametrize("text", ["", "{", "[]", '{"version": 2}', '{"version": 1, "results": {"a": {"b": []}}}'])
def test_unreadable_results_are_named_and_left_alone(command, text):
    path = store(text)
    with pytest.warns(UserWarning, match="using the defaults"):
        assert schedule_in_use()
    with pytest.raises(SystemExit, match=path.name):
        command("tune m.onnx")
    assert path.read_text() == text


@pytest.mark.slow
def test_a_language_model(command, tmp_path, schedule):
    write_model(tmp_path / "m.gguf", formats=["Q8_0"], settings={"context_length": 40})
    assert command("tune m.gguf --seconds 900 --json")["untried"] == 0
    assert {"project", "attention"} <= {key.partition("/")[0] for key in stored()}
    assert all(shares and None not in shares.values() for shares in stored().values())
