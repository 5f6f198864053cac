"""`clinfer exec`, held to what python does with the same command line."""

import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from tests.models import parse

FILES = {
    "tools/__init__.py": "",
    "tools/show.py": """
import sys
print(__name__, __file__, __package__, sys.argv, [each for each in sys.path if "compat" not in each])
""",
    "tools/__main__.py": "import sys; print(__name__, sys.argv[1:])",
    "status.py": "import atexit, sys; atexit.register(print, 'last'); sys.exit(7)",
    "message.py": "raise SystemExit('no good')",
    "fails.py": "import clinfer\ndef fail(): raise clinfer.Error('its own')\nfail()",
    "imports.py": "import absent",
    "syntax.py": "def",
    "children.py": """
import joblib, subprocess, sys

def which():
    import onnxruntime
    return onnxruntime.InferenceSession.__module__

print(*joblib.Parallel(2)([joblib.delayed(which)()]), flush=True)
subprocess.run([sys.executable, "-c", "from onnxruntime.capi._pybind_state import Fail; print(Fail.__module__)"])
""",
    "workers.py": """
import multiprocessing, onnxruntime

def negate(number):
    session = onnxruntime.InferenceSession("model.onnx")
    return type(session).__module__, session.run(None, {"x": [number]})[0].item()

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*negate(1), *pool.apply(negate, [2]))
""",
}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tools").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)
    onnx.save(parse("(float[1] x) => (float[1] y)", "y = Neg(x)"), "model.onnx")


def python(line):
    ended = subprocess.run([sys.executable, *line.split()], capture_output=True, text=True, timeout=120)
    return ended.returncode, ended.stdout, ended.stderr


@pytest.mark.parametrize(
    "line",
    [
        "tools/show.py -m --help -d 1 -- last",
        "-m tools.show --help -m",
        "-m tools first",
        "tools first",
        "status.py",
        "message.py",
        "fails.py",
        "imports.py",
        "syntax.py",
    ],
)
@pytest.mark.sampled
def test_a_program_ends_as_under_python(line):
    assert python(f"-m clinfer exec {line}") == python(line)


@pytest.mark.parametrize("line", ["absent.py", "-m absent"])
def test_a_missing_program_is_one_line(line):
    status, _, printed = python(f"-m clinfer exec {line}")
    assert status == python(line)[0] and printed.count("\n") == 1 and "absent" in printed


def test_a_program_and_its_workers_get_clinfer():
    _, printed, log = python("-m clinfer exec workers.py")
    assert printed == "clinfer.compat.session -1.0 clinfer.compat.session -2.0\n", log


def test_any_python_that_it_starts_gets_clinfer():
    _, printed, log = python("-m clinfer exec children.py")
    assert printed.split() == ["clinfer.compat.session", "clinfer.compat.exceptions"], log


def test_a_command_is_found_on_the_path(monkeypatch):
    Path("tools/which").write_text(
        f"#!{sys.executable}\nimport onnxruntime, sys; print(onnxruntime.__file__, sys.argv[1:])"
    )
    Path("tools/which").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("tools").absolute()))
    assert python("-m clinfer exec which -a")[1].endswith("api.py ['-a']\n")


def test_the_device_can_be_chosen():
    status, _, printed = python("-m clinfer exec -d nothing workers.py")
    assert status == 1 and "Fail: no usable OpenCL device matches 'nothing'" in printed
