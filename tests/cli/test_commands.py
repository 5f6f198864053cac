import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import clinfer
from clinfer import cli
from clinfer.runtime.devices import choose
from clinfer.runtime.workspace import Workspace
from tests.models import parse

X, W = np.arange(6, dtype=np.float32).reshape(2, 3), np.eye(3, dtype=np.float32) * 2


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse("(float[N, 3] x) => (float[N, 3] y)", "p = MatMul(x, w) y = Relu(p)", w=W), "one.onnx")
    signature = "(float[N, L] a, float[N, L] b) => (float[N, L] file, float[N, L] less)"
    onnx.save(parse(signature, "file = Add(a, b) less = Sub(a, b)"), "two.onnx")
    np.save("x.npy", X)
    np.save("double.npy", X.astype(np.float64))
    np.save("huge.npy", np.float64(X) * 1e40)
    np.save("long.npy", X.astype(np.int64))
    np.save("inexact.npy", X.astype(np.int64) + 2**24)
    np.savez("nameless.npz", X)
    onnx.save_tensor(onnx.numpy_helper.from_array(X, "x"), "named.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(X), "input_0.pb")
    with zipfile.ZipFile("torch.pt", "w") as archive:
        archive.writestr("x/data.pkl", "no array")
    np.savez("both.npz", a=X, b=X)
    Path("junk").write_text("junk")
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-4])


def test_devices(command):
    assert [each["name"] for each in command("devices --json")["devices"]] == [each.name for each in clinfer.devices()]
    assert clinfer.devices()[0].platform in command("devices")


def test_devices_test_reports_each_check(command):
    report = command("devices --test --json")
    assert len(report["checks"]) > 20 and [each for each in report["checks"] if each["problem"]] == []
    assert choose(None).name in report["device"] and "halves: " in report["fast paths"]
    assert len(report["speeds"]) >= 3 and min(report["speeds"].values()) > 0


def test_devices_test_fails_on_a_wrong_result_and_goes_on(command, monkeypatch, capsys):
    download = Workspace.download
    clinfer.devices()
    monkeypatch.setattr(Workspace, "download", lambda *given: download(*given) + 1)
    with pytest.raises(SystemExit, match=r"(\d+) of \1 checks failed"):
        command("devices --test")
    assert "FAILED matrix product" in capsys.readouterr().out


def test_a_console_that_lacks_a_character_of_a_name():
    model = onnx.load("one.onnx")
    model.graph.output[0].name = model.graph.node[1].output[0] = "输出"
    onnx.save(model, "one.onnx")
    line = [sys.executable, "-m", "clinfer", "inspect", "one.onnx"]
    assert rb"\u8f93\u51fa" in subprocess.check_output(line, env=os.environ | {"PYTHONIOENCODING": "cp1252"})


def test_devices_says_why_one_was_rejected(command, monkeypatch):
    good, bad = clinfer.devices()[0], cli.devices.runtime.Device(clinfer.devices()[0]._device)
    monkeypatch.setattr(cli.devices.runtime, "candidates", lambda: [good, bad])
    monkeypatch.setattr("clinfer.runtime.probes._TRIAL", "kernel void trial(global float *x) {}")
    assert "a trial kernel gave a wrong result" in command("devices").splitlines()[-1]


@pytest.mark.parametrize("file", ["x.npy", "double.npy", "long.npy", "nameless.npz", "named.pb", "input_0.pb"])
def test_run_reads_arrays_as_people_save_them_and_writes_npy(command, file):
    assert "0 2 4 6 ..." in command(f"run one.onnx -i {file} -o y.npy")
    assert np.array_equal(np.load("y.npy"), 2 * X)


def test_run_reads_checks_and_writes_strings(command):
    onnx.save(parse("(string[N] x) => (string[N] y)", "y = StringConcat(x, x)", 20), "text.onnx")
    np.save("words.npy", ["a", "bc"])
    assert "aa bcbc" in command("run text.onnx -i words.npy -o y.npy --check")
    assert np.load("y.npy").tolist() == ["aa", "bcbc"]
    with pytest.raises(SystemExit, match="takes strings"):
        command("run text.onnx")


@pytest.mark.parametrize("inputs", ["-i both.npz", "-i a=x.npy -i b=x.npy"])
def test_run_reads_and_writes_npz(command, inputs):
    command(f"run two.onnx {inputs} -o out.npz")
    assert {name: array.tolist() for name, array in np.load("out.npz").items()} == {
        "file": (2 * X).tolist(),
        "less": (0 * X).tolist(),
    }


@pytest.mark.parametrize("shapes", ["-s 4x5", "-s a=4,5", "-s N=4 -s L=5", "-s b=[4,5] -s a=1x5"])
def test_run_on_random_inputs_agrees_with_onnxruntime(command, shapes):
    outputs = command(f"run two.onnx {shapes} --check --json")["outputs"]
    assert [each["shape"] for each in outputs] == [[4, 5]] * 2 and all(each["error"] < 1e-6 for each in outputs)


@pytest.mark.parametrize("is_external", [False, True])
def test_an_inner_tensor_can_be_checked(command, is_external):
    Path("folder").mkdir()
    onnx.save(onnx.load("one.onnx"), "folder/one.onnx", save_as_external_data=is_external, size_threshold=0)
    outputs = command("run folder/one.onnx -i x.npy -t p -t y --check --json")["outputs"]
    assert [(each["name"], each["error"]) for each in outputs] == [("p", 0), ("y", 0)]


@pytest.mark.parametrize(("option", "name"), [("", "y"), ("-t c", "c")])
def test_a_failed_check_names_the_first_node_to_depart(command, monkeypatch, option, name):
    def model(weights):
        nodes = "aside = MatMul(x, w) a = Relu(x) b = MatMul(a, w) c = Neg(b) y = Abs(c)"
        return parse("(float[N, 3] x) => (float[N, 3] y)", nodes, w=weights)

    onnx.save(model(W), "long.onnx")
    monkeypatch.setattr(cli.run, "InferenceSession", lambda *_, **__: clinfer.InferenceSession(model(2 * W)))
    with pytest.raises(SystemExit, match=f"'{name}' differs from onnxruntime's .* first node to depart is MatMul 'b'"):
        command(f"run long.onnx -i x.npy --check {option}")


def test_a_failed_check_says_when_no_single_node_is_at_fault(command, monkeypatch):
    run = clinfer.InferenceSession.run
    monkeypatch.setattr(clinfer.InferenceSession, "run", lambda *call: [X] if call[1] == ["y"] else run(*call))
    with pytest.raises(SystemExit, match=r"'y' differs from onnxruntime's .* no node departs"):
        command("run one.onnx -i x.npy --check")


@pytest.mark.parametrize(
    ("found", "agrees"), [([X, -X], True), ([X, X], False), ([X], False), ([X, X * np.nan], False)]
)
def test_a_sequence_is_checked_by_its_elements(found, agrees):
    model = parse("(float[2, 3] x) => (seq(float[2, 3]) y)", "n = Neg(x) y = SequenceConstruct(x, n)")
    onnx.save(model, "sequence.onnx")
    errors = cli.check.against_onnxruntime("sequence.onnx", {"x": X}, {"y": found})
    assert (errors["y"] <= cli.check.TOLERANCE) == agrees


def test_a_sequence_is_written_by_its_elements(command, monkeypatch):
    monkeypatch.setattr(clinfer.InferenceSession, "run", lambda *_: [[X, -X], None])
    assert "file[1]" in command("run two.onnx -i both.npz -o out.npz")
    assert list(np.load("out.npz")) == ["file[0]", "file[1]"] and np.array_equal(np.load("out.npz")["file[1]"], -X)


def test_bench(command):
    report = command("bench one.onnx -n 3 --json")
    assert report["launches"] == 1 and report["min_ms"] <= report["median_ms"] <= report["max_ms"]
    assert "median of 20 runs" in command("bench one.onnx")


def test_profile_names_nodes_and_writes_a_trace(command):
    (kernel,) = command("profile one.onnx -s N=64 --trace trace.json --json")["kernels"]
    assert kernel["nodes"] == ["MatMul 'p'", "Relu 'y'"]
    assert kernel["gflop_per_s"] * kernel["ms"] * 1e6 == pytest.approx(2 * 64 * 3 * 3)
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events if event["ph"] == "X"] == ["MatMul 'p'"]
    assert "GFLOP/s" in command("profile one.onnx")


def test_inspect(command):
    assert command("inspect one.onnx --json")["inputs"] == [{"name": "x", "type": "tensor(float)", "shape": ["N", 3]}]
    assert "1 MatMul, 1 Relu" in command("inspect one.onnx")
    stages = {each["stage"]: each["text"] for each in command("inspect one.onnx --stage all --json")["stages"]}
    assert list(stages) == ["import", "simplify", "layouts", "fuse", "kernels"]
    assert "matmul(" in stages["import"] and "KERNEL gemm" in stages["kernels"]


@pytest.mark.parametrize("line", ["run", "inspect", "inspect --stage all", "profile"])
def test_names_cannot_act_on_the_terminal(command, line):
    model = onnx.load("one.onnx")
    model.graph.output[0].name = model.graph.node[1].output[0] = "\x1b[2J[/bold]"
    onnx.save(model, "odd.onnx")
    printed = command(f"{line} odd.onnx")
    assert "\x1b" not in printed and r"\x1b[2J[/bold]" in printed


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run absent.onnx", "cannot read 'absent.onnx'"),
        ("inspect junk", "not an ONNX model"),
        ("run one.onnx -i absent.npy", "cannot read 'absent.npy'"),
        ("run one.onnx -i junk", "not an .npy, .npz or .pb file"),
        ("run one.onnx -i cut.npy", "damaged"),
        ("run one.onnx -i huge.npy", "cannot hold the 1e"),
        ("run one.onnx -i inexact.npy", "cannot hold the 16777217"),
        ("run one.onnx -i torch.pt", "not an .npy, .npz or .pb file"),
        ("run one.onnx -i z=x.npy", "inputs are 'x'"),
        ("run one.onnx -i both.npz", "no input named 'a'"),
        ("run one.onnx -i x.npy -i x.npy", "given twice"),
        ("run two.onnx -i x.npy", "say which input"),
        ("run two.onnx -i a=x.npy", "'b' is missing"),
        ("bench two.onnx", "pass --shape"),
        ("bench one.onnx -s 2x4", "has shape"),
        ("bench one.onnx -s x=big", "must hold sizes"),
        ("bench one.onnx -s M=2", "fits no input or dimension"),
        ("bench one.onnx -s N=99999999999999", "largest buffer"),
        ("run two.onnx -s 1x1 -o y.npy", "use .npz"),
        ("run one.onnx -o absent/y.npy", "cannot write"),
        ("profile one.onnx -d nothing", "no usable OpenCL device matches"),
        ("inspect one.onnx --stage last", "no stage 'last'"),
    ],
)
def test_mistakes_are_named(command, line, message):
    with pytest.raises(SystemExit, match=message):
        command(line)


def test_a_failure_is_one_line_and_a_status():
    ended = subprocess.run([sys.executable, "-m", "clinfer", "run", "junk"], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (1, "")
    assert ended.stderr == "clinfer: 'junk' is not an ONNX model, or is truncated or damaged\n"
