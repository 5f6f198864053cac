"""Published programs, unchanged. Each engine gets a process of its own, since a process has only one `onnxruntime`."""

import itertools
import logging
import multiprocessing
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial

import numpy as np

import clinfer
from benchmarks import exports, packages
from benchmarks.harness import Contender, Row, race
from benchmarks.zoo import MODELS
from clinfer.frontends.sources import locate

Task = Callable[[], list[np.ndarray]]

_TOKENS = 32
_ROUNDED_ACTIVATIONS = 0.1

SENTENCES = (
    "The ferry leaves at seven.",
    "Tickets cost twelve euros each.",
    "Bicycles travel free of charge on weekdays.",
    "Please keep dogs on a lead.",
    "The crossing takes about forty minutes in calm weather.",
    "Coffee is served on the upper deck.",
    "Mind the step.",
    "Life jackets are stored under every seat.",
    "The last boat back sails shortly before midnight.",
    "We wish you a pleasant journey.",
)


def piper() -> Task:
    from piper import PiperVoice, SynthesisConfig

    locate(f"{MODELS['piper'].source}.json")  # piper looks for it beside the voice
    voice, noiseless = PiperVoice.load(MODELS["piper"].path()), SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda: [chunk.audio_float_array for each in SENTENCES for chunk in voice.synthesize(each, noiseless)]


def rapidocr() -> Task:
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    page, reader = Image.new("RGB", (800, 736), "white"), RapidOCR(params={"Global.log_level": "error"})
    for number, line in enumerate(SENTENCES):
        ImageDraw.Draw(page).text((40, 40 + 66 * number), line, "black", ImageFont.load_default(26))

    def read() -> list[np.ndarray]:
        result = reader(page)
        return [np.array(result.txts, object), result.boxes, np.array(result.scores)]

    return read


def optimum(name: str, is_bound: bool) -> Task:
    folder = exports.by_optimum(name)
    sys.path.insert(0, str(packages.installed(*packages.OPTIMUM)))
    sys.modules.update(torchvision=None, timm=None)  # ours may be for another torch than the one that came with it
    from benchmarks import generate

    model, inputs_of = generate.opened(folder, is_bound)
    inputs = inputs_of(generate.SENTENCES[2])
    return lambda: [model.generate(**inputs, min_new_tokens=_TOKENS, max_new_tokens=_TOKENS).numpy()]


def smollm2() -> Task:
    """With one cache as both past and present. The tokens are given, since the peer rounds activations to bytes."""
    import onnxruntime

    session = onnxruntime.InferenceSession(exports.smollm2_in_4_bits() / "model.onnx")
    binding, ids = session.io_binding(), np.arange(1000, 1016 + 2 * _TOKENS)[None]
    binding.bind_output("logits")
    for port in session.get_inputs():
        if port.name.startswith("past"):
            cache = onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros((1, port.shape[1], ids.size, 64), np.float32))
            binding.bind_ortvalue_input(port.name, cache)
            binding.bind_ortvalue_output(port.name.replace("past_key_values", "present"), cache)

    def generate() -> list[np.ndarray]:
        for start, end in itertools.pairwise([0, *range(16, ids.size + 1)]):
            binding.bind_cpu_input("input_ids", ids[:, start:end])
            binding.bind_cpu_input("attention_mask", np.ones((1, end), np.int64))
            binding.bind_output("logits")
            session.run_with_iobinding(binding)
            logits = binding.get_outputs()[0].numpy()
        return [logits]

    return generate


PROGRAMS: dict[str, Callable[[], Task]] = {
    "piper_program": piper,
    "rapidocr_program": rapidocr,
    **{
        f"{x}{'_bound' * is_bound}": partial(optimum, x, is_bound)
        for x in exports.BY_OPTIMUM
        for is_bound in (False, True)
    },
    "smollm2_4_bits": smollm2,
}


def race_program(name: str) -> Row:
    with _in_process("clinfer", name) as ours, _in_process("onnxruntime, CPU", name) as peer:
        is_rounded = PROGRAMS[name] is smollm2
        return race(name, ours, replace(peer, tolerance=_ROUNDED_ACTIVATIONS) if is_rounded else peer)[0]


@contextmanager
def _in_process(engine: str, name: str) -> Iterator[Contender]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), partial(_choose, engine)) as process:
        yield Contender(engine, lambda: process.submit(_run, name).result())


def _choose(engine: str) -> None:
    if engine == "clinfer":
        logging.getLogger("clinfer").setLevel(logging.ERROR)
        clinfer.compat.install()


@cache
def _task(name: str) -> Task:
    return PROGRAMS[name]()


def _run(name: str) -> list[np.ndarray]:
    return _task(name)()
