"""Published programs, unchanged. Each engine gets a process of its own, since a process has only one `onnxruntime`."""

import logging
import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache, partial

import numpy as np

import clinfer
from benchmarks.harness import Contender, Row, race
from benchmarks.zoo import MODELS
from clinfer.frontends.sources import locate

Task = Callable[[], list[np.ndarray]]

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


PROGRAMS = {"piper_program": piper, "rapidocr_program": rapidocr}


def race_program(name: str) -> Row:
    with _in_process("clinfer", name) as ours, _in_process("onnxruntime, CPU", name) as peer:
        return race(name, ours, peer)[0]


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
