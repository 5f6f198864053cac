"""`clinfer export`, `LanguageModel.to_openvino` and the example, against the OpenCL engine."""

import json
import os
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
from typer.testing import CliRunner

import clinfer
from benchmarks.checkpoints import smollm2
from clinfer.cli import app
from examples import openvino_generate as example
from tests.export.running import compiled, run
from tests.llm.files import write_model

MODES = pytest.mark.parametrize(
    "mode", [[], ["--static", "--context", "128", "--prefill", "8"]], ids=["state", "static"]
)


def export(model, output, *options):
    """In a process that can have no device. Returns the sizes of the files."""
    command = [sys.executable, "-m", "clinfer", "export", model, "--to", "openvino", "-o", output, "--json", *options]
    done = subprocess.run(
        command, env=os.environ | {"CLINFER_DEVICE": "no such device"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["files"]


def generate(path, prompt, count):
    """The example, in a process that cannot import clinfer."""
    code = (
        f"import runpy, sys; sys.modules['clinfer'] = None; runpy.run_path({example.__file__!r}, run_name='__main__')"
    )
    command = [sys.executable, "-X", "utf8", "-c", code, path, prompt, "--tokens", str(count)]
    return subprocess.run(command, capture_output=True, check=True).stdout.decode().removesuffix("\n")


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    path = write_model(tmp_path_factory.mktemp("export") / "model.gguf", formats=["Q8_0"], layers=1)
    with clinfer.LanguageModel(path, context=128) as model:
        yield path, model


@MODES
@pytest.mark.sampled
def test_the_example_continues_a_text_as_the_engine_does(small, mode, tmp_path):
    path, model = small
    sizes = export(path, tmp_path / "model.xml", *mode)
    assert sizes == {str(each): each.stat().st_size for each in tmp_path.iterdir()}
    assert sizes[str(tmp_path / "model.bin")] < path.stat().st_size
    assert generate(tmp_path / "model.xml", "hello world", 8) == "".join(model.generate("hello world", 8))


def test_a_loaded_model_exports_itself(small):
    _, model = small
    ids = model.tokenize("hello world")
    (found,) = run(compiled(model.to_openvino()), {"input_ids": ids})
    # The engine's cache is in half precision.
    assert np.linalg.norm(found - model.logits(ids)) < 1e-3 * np.linalg.norm(found)
    assert list(model.to_openvino(length=4).output("logits").shape) == [4, found.shape[1]]
    with pytest.raises(clinfer.Error, match="length must be a whole number"):
        model.to_openvino(length=0)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("model.bin", [], "must be an .xml file"),
        ("missing/model.xml", [], "a folder that exists"),
        ("model.xml", ["--prefill", "4"], "needs --static"),
        ("model.xml", ["--static", "--context", "8", "--prefill", "9"], "from 1 to 8 tokens"),
    ],
)
def test_bad_options_write_nothing(small, tmp_path, name, options, message):
    with pytest.raises(clinfer.Error, match=message):
        CliRunner().invoke(app, ["export", str(small[0]), "-o", str(tmp_path / name), *options], catch_exceptions=False)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("mode", [[], ["--static"]], ids=["state", "static"])
def test_smollm2_gives_the_engines_tokens_and_stays_small(mode, tmp_path):
    source, path, prompt = smollm2("Q8_0"), tmp_path / "model.xml", "Once upon a time, in a small village by the sea,"
    assert sum(export(source, path, *mode).values()) <= 1.3 * source.stat().st_size

    def greedy(exported, ids):
        while True:
            ids = [int(exported.next_logits(ids).argmax())]
            yield ids[0]

    with clinfer.LanguageModel(source, context=128) as model:
        reply = model.generate(prompt, 32)
        text = "".join(reply)
        assert list(islice(greedy(example.load(path), model.tokenize(prompt)), 32)) == reply.ids
    assert generate(path, prompt, 32) == text
