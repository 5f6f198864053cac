import os

import numpy as np
import onnx
import pyopencl.array
import pytest

import clinfer
from tests.models import parse

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def model():
    return parse(
        "(float[N, 3] x) => (float[N, 3] y)", "scaled = Mul(x, w) y = Neg(scaled)", w=np.full(3, 2, np.float32)
    )


def test_a_model_is_a_path_or_bytes_or_a_proto(model, tmp_path):
    onnx.save(model, tmp_path / "inline.onnx")
    sources = [model.SerializeToString(), tmp_path / "inline.onnx", str(tmp_path / "external.onnx"), model]
    onnx.save(onnx.load(sources[1]), sources[2], save_as_external_data=True, location="weights.bin", size_threshold=0)
    for source in sources:
        assert np.array_equal(clinfer.InferenceSession(source).run(None, {"x": X})[0], -2 * X)


def test_a_model_from_the_hub(model, tmp_path, monkeypatch):
    onnx.save(model, tmp_path / "model.onnx")
    files = {("owner/repo", "onnx/model.onnx"): tmp_path / "model.onnx"}
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *name, revision: files[name])
    assert clinfer.InferenceSession("hf:owner/repo/onnx/model.onnx").get_outputs()[0].name == "y"


def test_inputs_and_outputs_are_described_as_in_onnxruntime(model):
    (x,) = clinfer.InferenceSession(model, None, ["CPUExecutionProvider"]).get_inputs()
    assert (x.name, x.type, x.shape) == ("x", "tensor(float)", ["N", 3])


def test_any_named_tensor_may_be_asked_for(model):
    y, scaled, x, w = clinfer.InferenceSession(model).run(["y", "scaled", "x", "w"], {"x": X})
    assert np.array_equal([y, scaled, x], [-2 * X, 2 * X, X]) and w.tolist() == [2, 2, 2]


@pytest.mark.parametrize("rows", [2, 2**16])
def test_inputs_in_any_form(model, rows):
    session, x = clinfer.InferenceSession(model), np.arange(3 * rows, dtype=np.float32).reshape(rows, 3)
    read_only, unaligned = (np.frombuffer(bytes(n) + x.tobytes(), x.dtype, offset=n).reshape(x.shape) for n in (0, 1))
    strided = np.asfortranarray(x), x.repeat(2, 1)[:, ::2], x[::-1].copy()[::-1]
    for form in read_only, unaligned, *strided, x.astype(">f4"), x.tolist():
        assert np.array_equal(session.run(None, {"x": form})[0], -2 * x)


def test_an_input_overrides_a_weight_of_its_name():
    model = parse("(float[3] x, float[3] w) => (float[3] y)", "y = Add(x, w)", w=X[1])
    session = clinfer.InferenceSession(model)
    assert [each.name for each in session.get_inputs()] == ["x"]
    assert session.run(None, {"x": X[0]})[0].tolist() == [3, 5, 7]
    assert session.run(None, {"x": X[0], "w": X[0]})[0].tolist() == [0, 2, 4]


def test_device_arrays_go_in_and_out_and_outlive_later_runs(model):
    session = clinfer.InferenceSession(model)
    x = pyopencl.array.to_device(session.device.queue, X)
    (first,) = session.run(None, {"x": x}, on_device=True)
    (second,) = session.run(None, {"x": first[1:]}, on_device=True)
    session.close()
    assert np.array_equal(first.get(), -2 * X) and np.array_equal(second.get(), 4 * X[1:])


def test_stats_and_close(model):
    with clinfer.InferenceSession(model) as session:
        assert session.stats().builds == 0
        session.run(None, {"x": X})
        stats = session.stats()
        assert (stats.builds, stats.launches, stats.host_ops) == (1, 1, []) and stats.device_bytes > 0
    assert session.stats().device_bytes == 0
    with pytest.raises(clinfer.Error, match="closed"):
        session.run(None, {"x": X})


def test_names_never_reach_kernel_source(model):
    name = '"*/ #error {{ 1 / 0 }}\n\\'
    model.graph.node[0].name = model.graph.node[0].input[0] = model.graph.input[0].name = name
    assert np.array_equal(clinfer.InferenceSession(model).run(None, {name: X})[0], -2 * X)


def test_a_deep_model_needs_no_deep_recursion():
    nodes = " ".join(
        f"t{n + 1} = {'Transpose' if n < 1000 or (n < 2000 and n % 10) else 'Neg'}(t{n})" for n in range(3000)
    )
    session = clinfer.InferenceSession(parse("(float[2, 3] t0) => (float[2, 3] t3000)", nodes))
    assert np.array_equal(session.run(None, {"t0": X})[0], X)


@pytest.mark.slow
def test_external_data_of_over_2_gib(case, tmp_path):
    count, rows, width = 9, 2**16, 2**10  # the last table starts beyond what a signed 32-bit offset reaches
    lookups = " ".join(f"y{n} = Gather(table{n}, x)" for n in range(count))
    nodes = f"{lookups} y = Concat<axis=0>({', '.join(f'y{n}' for n in range(count))})"
    model, last_rows = parse("(int64[1] x) => (float[N, M] y)", nodes), case.array([count, width])
    with (tmp_path / "weights").open("wb") as file:  # with holes, so that it takes no room on most disks
        for n, row in enumerate(last_rows):
            table = model.graph.initializer.add(name=f"table{n}", dims=[rows, width], data_type=onnx.TensorProto.FLOAT)
            table.data_location = table.EXTERNAL
            table.external_data.add(key="location", value="weights")
            table.external_data.add(key="offset", value=str(file.tell()))
            file.seek((rows - 1) * row.nbytes, os.SEEK_CUR)
            file.write(row.tobytes())
        assert file.tell() > 2**31
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with clinfer.InferenceSession(tmp_path / "model.onnx") as session:
        assert np.array_equal(session.run(None, {"x": [-1]})[0], last_rows)
