"""Whatever befalls the program cache or a compile, the next answer is right."""

import os
import signal
import subprocess
import sys

import pytest

from clinfer.runtime import disk
from clinfer.runtime.devices import choose
from clinfer.runtime.programs import Builder
from clinfer.runtime.target import Code

ANSWER = """
import numpy as np, clinfer
print(clinfer.ops.matmul(np.full((2, 3), 2, np.float32), np.ones((3, 1), np.float32)).ravel().tolist())
"""
posix = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX signals and limits")


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CLINFER_CACHE", str(tmp_path))


def start(code, **settings):
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [sys.executable, "-c", code], stdout=pipe, stderr=pipe, text=True, env=os.environ | settings
    )


def start_with_fault(fault, folder):
    """Which the processes that compile for it have too."""
    (folder / "sitecustomize.py").write_text(fault)
    return start(ANSWER, PYTHONPATH=os.pathsep.join([str(folder), *sys.path]))


def assert_answers(process):
    assert process.communicate(timeout=300) == ("[6.0, 6.0]\n", "")


def test_two_processes_fill_it_at_once():
    for process in [start(ANSWER), start(ANSWER)]:
        assert_answers(process)
    assert not list(disk.cache_folder().glob("*.draft"))
    assert_answers(start("from clinfer.runtime.programs import Builder; del Builder._compile" + ANSWER))
    assert_answers(start("import jinja2; del jinja2.Environment.compile" + ANSWER))


@pytest.mark.parametrize("helpers", ["work", "die", "cannot write"])
def test_other_processes_compile_many_programs_for_a_cpu(helpers, tmp_path, monkeypatch):
    device = choose(None)
    if helpers == "die":
        monkeypatch.setenv("PYTHONHOME", str(tmp_path))
    if helpers == "cannot write":
        disk.cache_folder().touch()
    compiled_here, compile_source = [], Builder._compile
    monkeypatch.setattr(Builder, "_compile", lambda *given: compiled_here.append(1) or compile_source(*given))
    sources = [Code(f"kernel void k{n}(global int *x) {{\n*x = {n}; }}") for n in range(12)]
    programs = Builder(device.queue.context).build_all(sources)
    assert [programs[source].all_kernels()[0].function_name for source in sources] == [f"k{n}" for n in range(12)]
    assert len(compiled_here) == (0 if helpers == "work" and device.kind == "cpu" else 12)


def test_a_kill_in_the_middle_of_a_write(tmp_path, monkeypatch):
    with monkeypatch.context() as elsewhere:  # so that choosing leaves this test's cache empty
        elsewhere.setenv("CLINFER_CACHE", str(tmp_path / "other"))
        writers = 2 if choose(None).kind == "cpu" else 1  # a CPU's helper dies first
    dying = """
import os, pathlib
write = pathlib.Path.write_bytes
pathlib.Path.write_bytes = lambda path, data: (write(path, data[: len(data) // 2]), os._exit(9))
"""
    process = start_with_fault(dying, tmp_path)
    assert (process.communicate()[0], process.returncode) == ("", 9)
    assert [path.suffix for path in disk.cache_folder().iterdir()] == [".draft"] * writers
    assert_answers(start(ANSWER))


@pytest.mark.parametrize("code", ["ENOSPC", "EROFS"])
def test_a_full_or_read_only_disk(code, tmp_path):
    failing = f"""
import errno, pathlib
write = pathlib.Path.write_bytes
def fail(path, data):
    write(path, data[:100])
    raise OSError(errno.{code}, "no")
pathlib.Path.write_bytes = fail
"""
    printed, log = start_with_fault(failing, tmp_path).communicate(timeout=300)
    assert printed == "[6.0, 6.0]\n" and log.count("\n") == 1 and "every start will compile again" in log
    assert not list(disk.cache_folder().iterdir())


def test_an_entry_with_a_flipped_bit_or_under_another_name_is_not_loaded():
    disk.save(b"a", b"binary")
    disk._path(b"b").write_bytes(disk._path(b"a").read_bytes())
    assert (disk.load(b"a"), disk.load(b"b")) == (b"binary", None)
    disk._path(b"a").write_bytes(disk._path(b"a").read_bytes().replace(b"binary", b"binarx"))
    assert disk.load(b"a") is None


def test_it_is_trimmed_to_what_was_used_last(monkeypatch):
    for age, key in enumerate([b"a", b"b", b"c"]):
        disk.save(key, bytes(1000))
        os.utime(disk._path(key), (age, age))
    (disk.cache_folder() / "notes.txt").write_bytes(bytes(5000))
    disk.load(b"a")
    monkeypatch.setattr(disk, "_MOST_CACHED_BYTES", 2500)
    monkeypatch.setattr(disk, "_TRIM_EVERY", 1)
    disk.save(b"d", bytes(1000))
    assert [disk.load(key) is not None for key in (b"a", b"b", b"c", b"d")] == [True, False, False, True]
    assert (disk.cache_folder() / "notes.txt").exists()


@posix
def test_ctrl_c_ends_a_long_compile_and_leaves_the_session_usable():
    code = """
import signal, numpy as np, onnx.parser, clinfer
from clinfer.runtime import disk, programs
signal.signal(signal.SIGINT, signal.default_int_handler)
outputs, nodes = zip(*((f"float[N] y{n}", f"c{n} = Constant<value_int={n + 2}>() r{n} = Reshape(c{n}, one) "
    f"y{n} = Tile(x, r{n})") for n in range(400)))
session = clinfer.InferenceSession(onnx.parser.parse_model(
    f'<ir_version: 9, opset_import: ["" : 19]> m (float[2] x) => ({", ".join(outputs)}) <int64[1] one = {{1}}> '
    f'{{ {" ".join(nodes)} }}'))
track = programs.track
programs.track = lambda *given: print("compiling", flush=True) or track(*given)
try:
    session.run(None, {"x": [1, 2]})
except KeyboardInterrupt:
    print(len(list(disk.cache_folder().iterdir())) < 400, session.run(["y0"], {"x": [1, 2]})[0].tolist())
"""
    process = start(code)
    assert process.stdout.readline().startswith("compiling")
    process.send_signal(signal.SIGINT)
    assert "True [1.0, 2.0, 1.0, 2.0]" in process.communicate(timeout=300)[0]


@posix
def test_a_forked_child_is_told_rather_than_left_to_hang():
    forking = """
import os, onnx.parser, warnings
warnings.simplefilter("ignore")
model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["" : 19]> m (float x) => (float y) { y = Neg(x) }')
session = clinfer.InferenceSession(model)
if os.fork() == 0:
    x = np.ones(3, np.float32)
    for use in (
        clinfer.devices, lambda: session.run(None, {"x": 1}), lambda: clinfer.InferenceSession(model),
        lambda: clinfer.ops.matmul(np.full((2, 3), 2, np.float32), x[:, None]), lambda: session.device.queue,
    ):
        try:
            use()
        except clinfer.Error as failure:
            print(failure, flush=True)
    os._exit(0)
os.wait()
"""
    assert start(ANSWER + forking).communicate(timeout=300)[0].count("get_context('spawn')") == 5


@posix
def test_a_session_that_has_not_run_survives_a_fork_and_a_wrong_device_still_fails_at_once():
    program = """
import clinfer, multiprocessing, onnx.parser
model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["" : 19]> m (float x) => (float y) { y = Neg(x) }')
try:
    clinfer.InferenceSession(model, device="nothing")
except clinfer.Error as failure:
    print("matches 'nothing'" in str(failure))
session = clinfer.InferenceSession(model.SerializeToString())
def negated(x):
    return session.run(None, {"x": x})[0].item()
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(negated, [1, 2]), negated(3))
"""
    printed, log = start(program).communicate(timeout=300)
    assert printed == "True\n[-1.0, -2.0] -3.0\n", log
