"""Bad input raises a `clinfer.Error` that names the cause."""

import contextlib

import numpy as np
import onnx
import pytest

import clinfer
from tests.models import parse

X = np.ones((1, 3, 4), np.float32)


@pytest.fixture
def model():
    return parse("(float[N, C, 4] x) => (float[N, 2, 4] y)", "y = Conv(x, w)", w=np.ones((2, 3, 1), np.float32))


@pytest.mark.parametrize(
    ("outputs", "feeds", "message"),
    [
        (None, {"image": X}, "no input named 'image'; its inputs are 'x'"),
        (None, {}, "the input 'x' is missing"),
        (None, {"x": X.astype(np.float64)}, "'x' has dtype float64, but the model expects float32"),
        (None, {"x": "text"}, "'x' cannot be read as float32"),
        (None, {"x": [[1], [1, 2]]}, "'x' cannot be read as float32"),
        (None, {"x": X[0]}, r"'x' has shape \[3, 4\], but the model expects \['N', 'C', 4\]"),
        (None, {"x": X[..., :3]}, r"'x' has shape \[1, 3, 3\]"),
        (None, {"x": X[:, :2]}, r"Conv 'y': the input has 2 channels but the weights expect 3 \(input 'x' has shape"),
        (["z"], {"x": X}, "no tensor named 'z'; its outputs are 'y'"),
        ("y", {"x": X}, "a list of output names"),
        (None, [X], "a dict of inputs"),
    ],
)
def test_bad_arguments_leave_the_session_usable(model, outputs, feeds, message):
    session = clinfer.InferenceSession(model)
    with pytest.raises(clinfer.Error, match=message):
        session.run(outputs, feeds)
    assert np.all(session.run(None, {"x": X})[0] == 3)


def test_a_bad_index_names_its_node_and_leaves_the_session_usable():
    session = clinfer.InferenceSession(parse("(int64[N] i) => (int64[N] y)", "y = Gather(table, i)", table=[5, 6]))
    with pytest.raises(clinfer.Error, match="Gather 'y': an index is out of range for an axis of size 2"):
        session.run(None, {"i": [0, 2]})
    assert session.run(None, {"i": [1, -2]})[0].tolist() == [6, 5]


def test_one_error_lists_every_missing_operator():
    nodes = "a = Frobnicate(x) b = Relu(a) c = com.microsoft.Twiddle(b) y = Frobnicate(c)"
    with pytest.raises(clinfer.Error, match=r"does not have: Frobnicate, com\.microsoft\.Twiddle$"):
        clinfer.InferenceSession(parse("(float[1] x) => (float[1] y)", nodes))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Relu(nowhere)", "reads 'nowhere'"),
        ("a = Relu(y) y = Relu(a)", "its own result"),
        ("z = Relu(x)", "output 'y'"),
    ],
)
def test_a_graph_that_does_not_connect(nodes, message):
    with pytest.raises(clinfer.Error, match=message):
        clinfer.InferenceSession(parse("(float[1] x) => (float[1] y)", nodes))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "cannot read .*model.onnx.*No such file"),
        (b"", "is empty"),
        (b"<!DOCTYPE html><html>", "is not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_a_file_that_is_no_model(tmp_path, contents, message):
    if contents is not None:
        (tmp_path / "model.onnx").write_bytes(contents)
    with pytest.raises(clinfer.Error, match=message):
        clinfer.InferenceSession(tmp_path / "model.onnx")


def test_a_file_cut_anywhere(model):
    del model.opset_import[1:]
    whole = model.SerializeToString()
    for length in range(len(whole)):
        with pytest.raises(clinfer.Error, match=r"empty|truncated"):
            clinfer.InferenceSession(whole[:length])


@pytest.mark.seeds(32)
def test_a_damaged_file_raises_nothing_but_our_error(model, case):
    refused = 0
    for _ in range(60):
        damaged = bytearray(model.SerializeToString())
        damaged[case.randrange(len(damaged))] = case.randrange(256)
        refused += 1
        with contextlib.suppress(clinfer.Error):
            clinfer.InferenceSession(damaged).run(None, {"x": X})
            refused -= 1
    assert refused > 10


def test_external_data_that_is_short_missing_or_elsewhere(model, tmp_path):
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    (tmp_path / "weights.bin").write_bytes(b"1234")
    with pytest.raises(clinfer.Error, match="too short"):
        clinfer.InferenceSession(tmp_path / "model.onnx")
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(clinfer.Error, match=r"external data .*weights\.bin"):
        clinfer.InferenceSession(tmp_path / "model.onnx")
    model.graph.initializer[0].external_data[0].value = "../weights.bin"
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(clinfer.Error, match="outside its own folder"):
        clinfer.InferenceSession(tmp_path / "model.onnx")


@pytest.mark.parametrize("nodes", ["y = Expand(x, huge)", "c = ConstantOfShape(huge) y = Add(c, x)"])
def test_a_tensor_too_large_for_the_device(nodes):
    session = clinfer.InferenceSession(parse("(float[1] x) => (float[A, B] y)", nodes, huge=[2**22, 2**22]))
    with pytest.raises(clinfer.Error, match="exceeds the device's largest buffer"):
        session.run(None, {"x": [1.0]})
