"""Published models, which are downloaded."""

import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime
import pytest

import clinfer
from benchmarks.zoo import MODELS, phonemes, sentences
from clinfer.cli.check import TOLERANCE, relative_error
from clinfer.frontends.onnx.running import runner

pytestmark = pytest.mark.slow


def check(model, *all_inputs, tolerance=TOLERANCE):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # or its sums saturate on CPUs without VNNI
    session, peer = clinfer.InferenceSession(model), onnxruntime.InferenceSession(model, options)
    for inputs in all_inputs:
        feeds = dict(zip((each.name for each in peer.get_inputs()), inputs, strict=True))
        for found, wanted in zip(session.run(None, feeds), peer.run(None, feeds), strict=True):
            assert relative_error(found, wanted) <= tolerance
    return session


@pytest.mark.parametrize("name", MODELS)
def test_results_agree_and_the_host_only_steers_loops(name):
    session = check(MODELS[name].path(), MODELS[name].inputs(), tolerance=MODELS[name].tolerance)
    assert all(label.startswith("Loop ") for label in session.stats().host_ops)


def test_new_sentence_lengths_are_not_traced():
    path = MODELS["piper"].path()
    session = check(path, *map(phonemes, (30, 120)))
    with mock.patch.object(runner, "Trace", wraps=runner.Trace) as trace:
        for length in range(21, 160, 13):
            session.run(None, dict(zip((each.name for each in session.get_inputs()), phonemes(length), strict=True)))
    assert trace.call_count == 0


@pytest.mark.parametrize("form", ["fp16", "nbits"])
def test_minilm_converted_by_onnxruntimes_tools(python_with, tmp_path, form):
    path = tmp_path / "converted.onnx"
    python_with("onnx-ir==1.2.0")(Path(__file__).with_name("convert.py"), form, MODELS["minilm"].path(), path)
    assert path.stat().st_size < 0.7 * MODELS["minilm"].path().stat().st_size
    check(path, sentences(2, 12), sentences(1, 77))


def test_minilm(case, schedule):
    tokens = [case.generator.integers(1000, 9000, shape) for shape in [(2, 12), (3, 41), (1, 128)]]
    model = MODELS["minilm"].path()
    session = check(model, *([each, np.minimum(each % 5, 1), 0 * each] for each in tokens))
    feeds = dict(zip((each.name for each in session.get_inputs()), sentences(1, 128), strict=True))
    assert session.stats().launches <= len(session._profile(feeds)) <= 70


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("ppocr_det", [(1, 3, 96, 160), (1, 3, 128, 128)]),
        ("ppocr_rec", [(2, 3, 48, 320), (3, 3, 48, 203)]),
        ("ppocr_cls", [(2, 3, 48, 192), (3, 3, 48, 170)]),
    ],
)
def test_ppocr(case, schedule, name, shapes):
    check(MODELS[name].path(), *([case.array(shape)] for shape in shapes))


def test_the_example_finds_the_right_sentence():
    example = Path(__file__).parents[2] / "examples" / "sentence_search.py"
    printed = subprocess.run(
        [sys.executable, example, "How do I bake bread?"], capture_output=True, text=True, check=True
    ).stdout
    assert clinfer.devices()[0].name in printed
    assert "dough" in next(line for line in printed.splitlines() if line.startswith("  0."))


def test_voice_activity_lstm(case, schedule):
    states = [np.zeros((1, 1, 128), np.float32)] * 2
    check(MODELS["silero_lstm"].path(), *([case.array([n, 576]), *states] for n in (30, 17)))


def test_diacritics_gru(case, schedule):
    texts = [[*(case.generator.integers(1, high, (1, n)) for high in (20, 5)), np.array([n])] for n in (24, 31)]
    check(MODELS["tashkeel_gru_topk"].path(), *texts)
