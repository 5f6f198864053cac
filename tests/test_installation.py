"""What a newcomer does: a fresh environment outside the checkout, pip, and the README's example."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.llm.files import write_model
from tests.manual import ROOT, blocks


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_readme_runs_after_installing(source, tmp_path):
    venv.create(tmp_path / "fresh é", with_pip=True)
    programs = Path(sysconfig.get_path("scripts", "venv", {"base": tmp_path / "fresh é"}))
    bare = {name: x for name, x in os.environ.items() if not name.startswith(("CLINFER", "OCL_", "PYTHON"))}

    def run(program, *arguments):
        return subprocess.run([programs / program, *arguments], cwd=tmp_path, env=bare, capture_output=True, text=True)

    address = ROOT.as_uri().replace("file://", "git+file://localhost")  # older pips want a host
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT], check=True)
        (address,) = (each.as_uri() for each in tmp_path.glob("clinfer-*-py3-none-any.whl"))
    assert (ended := run("python", "-m", "pip", "install", "-q", f"clinfer[cpu] @ {address}")).returncode == 0, ended
    assert "(1, 4, 384)" in (ended := run("python", "-c", blocks(ROOT / "README.md", "python")[0])).stdout, ended

    model = write_model(tmp_path / "model.gguf")
    assert "pip install 'clinfer[llm]'" in run("clinfer", "generate", model, "a").stderr
    assert "pip install 'clinfer[openvino]'" in run("clinfer", "export", model, "-o", "model.xml").stderr
