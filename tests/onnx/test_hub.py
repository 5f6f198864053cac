"""Names on the hub, with a stand-in for its client."""

import shutil

import numpy as np
import onnx
import pytest

import clinfer
from clinfer.frontends.sources import Remote
from tests.models import parse


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("hf:a/b", ("a/b", None, "")),
        ("hf://a/b/c/d@2.onnx", ("a/b", None, "c/d@2.onnx")),
        ("hf:a/b@v1.0/c", ("a/b", "v1.0", "c")),
        ("hf://a/b@refs/pr/3/c", ("a/b", "refs/pr/3", "c")),
        ("hf:a/b@my%2Fbranch/", ("a/b", "my/branch", "")),
    ],
)
def test_names(name, parts):
    assert Remote.of(name) == parts == Remote.of(Remote.of(name))


def test_external_data_comes_from_the_models_own_commit(tmp_path, monkeypatch):
    model, asked = parse("(float[2] x) => (float[2] y)", "y = Add(x, w)", w=np.float32([1, 2])), []
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    (snapshot := tmp_path / "snapshots" / "c0ffee").joinpath("onnx").mkdir(parents=True)

    def download(repository, path, revision):
        asked.append((repository, path, revision))
        return shutil.copy(tmp_path / path.removeprefix("onnx/"), snapshot / path)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert clinfer.InferenceSession("hf://a/b@v1/onnx/m.onnx").run(None, {"x": [1, 1]})[0].tolist() == [2, 3]
    assert asked == [("a/b", "onnx/m.onnx", "v1"), ("a/b", "onnx/m.data", "c0ffee")]
