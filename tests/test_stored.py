"""Files that earlier releases wrote, which must open for ever. Those of version 1 are from commit aaeab68."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import clinfer
from clinfer.runtime.devices import choose, tuning_of
from clinfer.runtime.tuning import Tuning
from tests.models import parse

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize(("name", "precision"), [("session.v1.pickle", "tf32"), ("external.v1.pickle", "fp32")])
def test_pickled_sessions(name, precision):
    session = pickle.loads((STORED / name).read_bytes().replace(b"V/models", b"V" + bytes(STORED)))
    for each in session, pickle.loads(pickle.dumps(session)):
        assert each.run(None, {"x": np.ones((1, 40), np.float32)})[0].tolist() == [[1560, 1600]]
        assert each._workspace.target.precision == precision


def test_tuning_results_are_found_and_read_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("CLINFER_TUNING", str(tmp_path))
    written = json.loads(Path(shutil.copy(STORED / "tuning.v1.json", tmp_path / "6336c65c06dda5c6.json")).read_bytes())
    assert Tuning({key: written[key] for key in ("device", "platform", "driver")}).read() == written["results"]


def test_tuning_results_choose_the_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("CLINFER_TUNING", str(tmp_path))
    monkeypatch.setenv("CLINFER_SCHEDULE", "gpu")
    monkeypatch.setenv("CLINFER_PORTABLE", "1")
    shutil.copy(STORED / "tuning.v1.json", tuning_of(choose(None)).path)
    model = parse("(float[24, 40] x) => (float[24, 40] y)", "y = MatMul(x, w)", w=np.eye(40, dtype="f"))
    (timing,) = clinfer.InferenceSession(model)._profile({"x": np.ones((24, 40), np.float32)})
    assert timing.kernel.schedule == "64x64x16 tiles, 8x4 an item"
