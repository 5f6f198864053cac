import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx
import pytest

import clinfer
from tests.models import parse


@pytest.fixture
def model():
    return parse("(float[2] x) => (float[2] y)", "y = Mul(x, w)", w=np.array([2, 3], np.float32))


def answer(session):
    return session.run(None, {"x": [1, 1]})[0].tolist(), session.device.index


def test_it_reopens_on_the_device_of_a_spawned_worker(model, monkeypatch):
    session, last = clinfer.InferenceSession(model, device=0), clinfer.devices()[-1].index
    monkeypatch.setenv("CLINFER_DEVICE", str(last))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(answer, session).result() == ([2, 3], last)


def test_the_model_travels_with_it_and_so_do_the_options(model, tmp_path):
    onnx.save(model, tmp_path / "model.onnx")
    for source in model, model.SerializeToString(), tmp_path / "model.onnx":
        pickled = pickle.dumps(clinfer.InferenceSession(source, precision="tf32"))
        (tmp_path / "model.onnx").rename(tmp_path / "gone")
        session = copy.deepcopy(pickle.loads(pickled))
        assert answer(session)[0] == [2, 3] and session._workspace.target.precision == "tf32"
        (tmp_path / "gone").rename(tmp_path / "model.onnx")


def test_external_data_travels_as_a_path(model, tmp_path, monkeypatch):
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(clinfer.InferenceSession("model.onnx"))
    monkeypatch.chdir(tmp_path.parent)
    assert answer(pickle.loads(pickled))[0] == [2, 3]
    (tmp_path / "model.onnx").unlink()
    with pytest.raises(clinfer.Error, match=r"cannot read .*model\.onnx"):
        answer(pickle.loads(pickled))


def test_a_changed_file_or_a_closed_session_is_refused(model, tmp_path):
    onnx.save(model, tmp_path / "model.onnx")
    session = clinfer.InferenceSession(tmp_path / "model.onnx")
    (tmp_path / "model.onnx").write_bytes(b"another")
    with pytest.raises(clinfer.Error, match="no longer what it loaded"):
        pickle.dumps(session)
    session.close()
    with pytest.raises(clinfer.Error, match="closed"):
        pickle.dumps(session)


@pytest.mark.parametrize("changed", ["weights.bin", "model.onnx"])
def test_files_that_changed_after_pickling_are_refused(model, tmp_path, changed):
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    pickled, path = pickle.dumps(clinfer.InferenceSession(tmp_path / "model.onnx")), tmp_path / changed
    path.write_bytes(path.read_bytes().replace(b"Mul", b"Add") if changed == "model.onnx" else bytes(8))
    with pytest.raises(clinfer.Error, match="no longer what the pickled session had loaded"):
        answer(pickle.loads(pickled))


def test_a_later_version_says_so(model):
    session = clinfer.InferenceSession.__new__(clinfer.InferenceSession)
    session.__setstate__(clinfer.InferenceSession(model).__getstate__() | {"version": 99})
    with pytest.raises(clinfer.Error, match="a newer clinfer"):
        answer(session)
