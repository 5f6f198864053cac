"""The manual's samples run as they are typed. Those that download are slow tests."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from benchmarks.checkpoints import smollm2
from tests.manual import PAGES, ROOT, blocks
from tests.models import parse

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the samples are for a POSIX shell")


def samples(language):
    for page in PAGES:
        for number, block in enumerate(blocks(page, language)):
            # Installing, serving and benchmarking have tests and commands of their own.
            text = re.sub(
                r"(?m)^(pip install .*?(&& |$)|(make|python -m benchmarks|clinfer serve|curl)\b.*)", "", block
            )
            is_slow = re.search(r"hf:|\.gguf|ggml", text)
            if text.strip():
                yield pytest.param(text, id=f"{page.stem}-{number}", marks=[pytest.mark.slow] if is_slow else [])


@pytest.fixture
def run(tmp_path):
    """In a folder with the files that the samples name."""
    nodes = "c = Conv<strides=[16, 16]>(pixel_values, w) p = GlobalAveragePool(c) logits = Flatten(p)"
    signature = "(float[N, 3, 224, 224] pixel_values) => (float[N, 10] logits)"
    onnx.save(parse(signature, nodes, w=np.ones((10, 3, 3, 3), np.float32)), tmp_path / "model.onnx")
    (tmp_path / "package").mkdir()
    for program in "script.py", "package/module.py":
        (tmp_path / program).write_text("import onnxruntime; onnxruntime.InferenceSession('model.onnx')")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    def run(program, text):
        if "model.gguf" in text:
            (tmp_path / "model.gguf").symlink_to(smollm2("Q8_0"))
        (tmp_path / "sample").write_text(text)
        environment = os.environ | {"PATH": path, "CLINFER_TUNING": str(tmp_path / "tuning")}
        ended = subprocess.run(
            [*program, "sample"], cwd=tmp_path, env=environment, input="", capture_output=True, text=True
        )
        assert ended.returncode == 0, ended.stderr

    return run


@pytest.mark.parametrize("text", list(samples("python")))
def test_python(run, text):
    run([sys.executable], text)


@pytest.mark.parametrize("text", list(samples("sh")))
def test_shell(run, text):
    run(["sh", "-e"], text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\(([^#)]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        text = (page.parent / target if target else page).read_text(encoding="utf-8")
        headings = [
            re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in re.findall(r"(?m)^#+ (.*)", text.lower())
        ]
        assert not heading or heading in headings, (target, heading)


def test_the_architecture_names_every_part():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    parts = [each.name for each in (ROOT / "src" / "clinfer").iterdir() if not each.name.startswith(("_", "py."))]
    assert [name for name in parts if f"`{name}" not in page] == []
