"""Published programs, which are installed and then run unchanged, on onnxruntime and on clinfer."""

import json
import socket
import subprocess
import sys
import urllib.request
import wave
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from benchmarks import exports, packages, programs
from benchmarks.zoo import MODELS
from clinfer.cli.check import TOLERANCE, relative_error
from clinfer.frontends.sources import locate

pytestmark = pytest.mark.slow

PROGRAMS = Path(__file__).parent / "programs"
ROOT = Path(__file__).parents[2]
VOICE = MODELS["piper"].source


def on_clinfer(python, *arguments):
    ended = python("-m", "clinfer", "exec", *arguments)
    assert ended.stderr.count("clinfer: serving onnxruntime's") == 1
    return ended


def agreed_report(python, *arguments):
    """What a program prints on both engines. Its scores may differ by rounding, and nothing else at all."""
    found, wanted = (json.loads(each.stdout) for each in (on_clinfer(python, *arguments), python(*arguments)))
    assert relative_error(np.array(found.pop("scores")), np.array(wanted.pop("scores"))) <= TOLERANCE
    assert found == wanted
    return found


def speaking(sentence, file):
    """The command line on which piper says a sentence, with its noise off."""
    locate(f"{VOICE}.json")  # piper looks for it beside the voice
    noise = ["--noise-scale", "0", "--noise-w-scale", "0"]
    return ["-m", "piper", "--model", locate(VOICE), *noise, "--output-file", file, "--", sentence]


def test_rapidocr_reads_a_page(python_with):
    lines = ["The ferry leaves at seven", "Tickets cost 12 euros", "Bicycles travel free of charge"]
    assert agreed_report(python_with("rapidocr==3.10.0"), PROGRAMS / "read_page.py", *lines)["lines"] == lines


def test_magika_names_files(python_with):
    files = {"python": __file__, "markdown": ROOT / "docs/usage.md", "toml": ROOT / "pyproject.toml"}
    report = agreed_report(python_with("magika==1.0.3"), PROGRAMS / "name_files.py", *files.values())
    assert report["labels"] == list(files)


def test_faster_whisper_finds_speech(python_with):
    python_with("piper-tts==1.8.0")(*speaking("The ferry leaves at seven, and bicycles travel free.", "speech.wav"))
    report = agreed_report(python_with("faster-whisper==1.2.1"), PROGRAMS / "find_speech.py", "speech.wav")
    ((start, end),) = report["spans"]
    assert (start, end) == pytest.approx((2, report["seconds"] - 2), abs=0.6)  # it keeps 0.4 s on either side


def test_piper_speaks(python_with, tmp_path):
    python, sentence = python_with("piper-tts==1.8.0"), "Bicycles travel free of charge."
    python(*speaking(sentence, "wanted.wav"))
    on_clinfer(python, *speaking(sentence, "found.wav"))
    found, wanted = samples_of(tmp_path / "found.wav"), samples_of(tmp_path / "wanted.wav")
    assert len(wanted) > 20000 and relative_error(found, wanted) <= TOLERANCE


def test_sentence_transformers_embeds(python_with):
    assert agreed_report(python_with(*packages.OPTIMUM), PROGRAMS / "embed_sentences.py")["nearest"] == 0


@pytest.mark.parametrize("binding", ["bound", "unbound"])
@pytest.mark.parametrize("name", exports.BY_OPTIMUM)
def test_optimum_generates(python_with, name, binding):
    arguments = ROOT / "benchmarks/generate.py", exports.by_optimum(name), binding
    assert agreed_report(python_with(*packages.OPTIMUM), *arguments)["later builds"] == 0


def test_onnx_asr_imports(python_with):
    code = "import clinfer; clinfer.compat.install(); import onnx_asr.models.whisper as w; print(w.OrtValue.__module__)"
    assert python_with(*packages.OPTIMUM)("-c", code).stdout == "clinfer.compat.values\n"


def test_what_onnxruntime_genais_builder_writes():
    assert programs.race_program("smollm2_4_bits").error < 0.02  # onnxruntime rounds the activations to bytes


def test_gunicorn_forks_two_workers_after_loading():
    variables = packages.environment("gunicorn==27.0.1") | {"MODEL": str(MODELS["minilm"].path())}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = f"--preload --workers 2 --timeout 600 --bind fd://{listener.fileno()} answer".split()
        command = [sys.executable, "-m", "clinfer", "exec", "-m", "gunicorn", "--pythonpath", PROGRAMS, *options]
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/?2000,3000"
        with (
            subprocess.Popen(command, env=variables, pass_fds=[listener.fileno()]) as server,
            ThreadPoolExecutor(4) as pool,
        ):
            try:
                answers = list(pool.map(lambda _: json.load(urllib.request.urlopen(url, timeout=600)), range(8)))
            finally:
                server.terminate()
    ids = np.array([[101, 2000, 3000, 102]])
    feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    (wanted,) = onnxruntime.InferenceSession(variables["MODEL"]).run(None, feeds)
    assert len({process for process, _, _ in answers}) == 2
    for _, module, states in answers:
        assert module == "clinfer.compat.session" and relative_error(np.float32(states), wanted) <= TOLERANCE


def samples_of(path):
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), np.int16)
