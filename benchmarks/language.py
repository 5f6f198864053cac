"""Language models: beside llama.cpp on the CPU, and beside the speed of the device's memory."""

import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import pyopencl

from benchmarks import checkpoints, llama_cpp_peer, shapes
from benchmarks.contenders import portable
from benchmarks.definition import by_definition
from benchmarks.harness import Contender, Row, check, medians
from clinfer.frontends.checkpoints.gguf import interpret, read
from clinfer.frontends.checkpoints.gguf.file import Contents
from clinfer.llm.engine import Engine
from clinfer.llm.sampling import Sampling
from clinfer.runtime.devices import Device

_TEXT = b"The ferry leaves at seven, and the crossing takes about forty minutes in calm weather. "
_DECODED, _PREFILLED, _DEPTH, _REPLIES = 64, 512, 8192, 8

Generator = Callable[[list[int]], Iterator[int]]


def smollm2(device: Device) -> Iterator[Row]:
    for kind in "Q8_0", "Q4_0":
        path = checkpoints.smollm2(kind)
        engine, peer = Engine(read(path), device, 512), llama_cpp_peer.OnCpu(path, 512)
        prompt = peer.model.tokenize(_TEXT * 20)[:256]
        yield from _beside_on_cpu(f"SmolLM2 {kind}", engine, peer, prompt)
        yield _together(engine, f"SmolLM2 {kind}", prompt)
        engine.close()


def experts(device: Device) -> Iterator[Row]:
    if device.kind == "gpu":
        return _shaped("Qwen3-30B-A3B", shapes.qwen3_moe, device)
    return _shaped("Qwen3-30B-A3B, 4 layers", partial(shapes.qwen3_moe, layers=4, vocabulary=8192), device)


def hybrid(device: Device) -> Iterator[Row]:
    if device.kind == "gpu":
        return _shaped("Qwen3.5-9B", shapes.qwen3_5, device)
    smaller = partial(shapes.qwen3_5, layers=8, width=2048, heads=16, vocabulary=8192)
    return _shaped("Qwen3.5-2B, 8 layers", smaller, device)


def _shaped(model: str, shape: Callable[..., Contents], device: Device) -> Iterator[Row]:
    prompt = np.random.default_rng(0).integers(4096, size=_PREFILLED).tolist()
    with tempfile.TemporaryDirectory() as folder:
        path = shapes.write(shape("Q4_K"), Path(folder, "model.gguf"))
        if device.kind != "gpu":
            with closing(Engine(read(path), device, 2 * _PREFILLED)) as engine:
                yield from _beside_on_cpu(model, engine, llama_cpp_peer.OnCpu(path, 2 * _PREFILLED), prompt)
            return
        peer, peer_ms = llama_cpp_peer.bench(path, _PREFILLED, _DECODED)

    # llama-bench gives no logits, and NumPy would take too long over all the layers.
    short = interpret("random", shape("Q4_K", layers=4, vocabulary=4096))
    wanted = by_definition(short, prompt[:4])
    with closing(Engine(short, device, 2 * _PREFILLED)) as engine:
        logits = [engine.logits(ids)[:4] for ids in (prompt, prompt[:1])]
    error = max(_checked(model, "NumPy", each, wanted[: len(each)], 5e-3) for each in logits)
    with closing(Engine(interpret("random", shape("Q4_K")), device, 2 * _PREFILLED)) as engine:
        for (job, ids, count), theirs in zip(_jobs(prompt), peer_ms, strict=True):
            yield Row(f"{model}, {job}", peer, *medians(_generating(_greedy(engine), ids, count)), theirs, error)


def _jobs(prompt: list[int]) -> list[tuple[str, list[int], int]]:
    return [(f"prefill of {len(prompt)}", prompt, 1), (f"{_DECODED} tokens", prompt[:1], _DECODED)]


def _beside_on_cpu(model: str, engine: Engine, peer: llama_cpp_peer.OnCpu, prompt: list[int]) -> Iterator[Row]:
    error = _checked(
        model, peer.name, engine.logits(prompt)[-1], peer.logits(prompt), llama_cpp_peer.ROUNDED_ACTIVATIONS
    )
    for job, ids, count in _jobs(prompt):
        times = medians(_generating(_greedy(engine), ids, count), _generating(peer.tokens, ids, count))
        yield Row(f"{model}, {job}", peer.name, *times, error)


def _together(engine: Engine, model: str, prompt: list[int]) -> Row:
    starts = [prompt[at : at + 1] for at in range(_REPLIES)]

    def in_turn() -> list[np.ndarray]:
        replies = zip(*map(_greedy(engine), starts), strict=True)
        return [np.transpose(list(itertools.islice(replies, _DECODED)))]

    def one_by_one() -> list[np.ndarray]:
        return [np.array([list(itertools.islice(_greedy(engine)(each), _DECODED)) for each in starts])]

    job, peer = f"{model}, {_REPLIES} replies of {_DECODED} tokens at once", "one after another"
    ours, theirs = Contender("clinfer", in_turn), Contender(peer, one_by_one)
    return Row(job, peer, *medians(ours, theirs), check(job, ours, theirs))


def llama_8b(device: Device) -> Iterator[Row]:
    """Beside llama.cpp's Vulkan build, which for the portable kernels has no matrix instructions either.

    Decoding is also held to a copy that moves as many bytes as the weights that the tokens read.
    """
    contents, prompt = checkpoints.random_llama("Q4_K"), list(range(_PREFILLED))
    wanted = by_definition(short := interpret("random", checkpoints.random_llama("Q4_K", layers=2)), prompt[:4])
    streamed = sum(each.data.nbytes for name, each in contents.tensors.items() if name != "token_embd.weight")
    with tempfile.TemporaryDirectory() as folder:
        path = shapes.write(contents, Path(folder, "model.gguf"))
        peers = [llama_cpp_peer.bench(path, _PREFILLED, _DECODED, (0, _DEPTH), each) for each in (True, False)]
    for (variant, setting), (peer, peer_ms) in zip((("", nullcontext), (", portable", portable)), peers, strict=True):
        with setting():
            # A lone token has kernels of its own; the cache's halves account for the tolerance.
            with closing(Engine(short, device, 2 * _PREFILLED)) as engine:
                logits = [engine.logits(ids)[:4] for ids in (prompt, prompt[:1])]
            error = max(_checked("8B", "NumPy", each, wanted[: len(each)], 5e-3) for each in logits)
            with closing(Engine(interpret("random", contents), device, _DEPTH + 2 * _PREFILLED)) as engine:
                jobs = itertools.product((0, _DEPTH), _jobs(prompt))
                for (depth, (job, ids, count)), theirs in zip(jobs, peer_ms, strict=True):
                    ours = _generating(_greedy(engine), ids, count, list(range(depth)))
                    job = f"8B-shaped Q4_K, {job}{f' after {depth:,}' * bool(depth)}{variant}"
                    yield Row(job, peer, *medians(ours), theirs, error)
                    if count > 1 and not depth:
                        times = medians(ours, _copying(device, streamed * count))
                        yield Row(job, "a copy, reads and writes counted", *times, error)


def _greedy(engine: Engine) -> Generator:
    return lambda ids: engine.tokens(ids, Sampling())


def _generating(tokens: Generator, prompt: Sequence[int], count: int, past: Sequence[int] = ()) -> Contender:
    """The `past` is read only by the first run, and is then in the cache."""
    firsts = itertools.count(100)  # so that earlier runs' prefixes are of no use
    return Contender("", lambda: list(itertools.islice(tokens([*past, next(firsts), *prompt[1:]]), count)))


def _copying(device: Device, moved: int) -> Contender:
    copies = -(-moved // (2 * min(2**30, device.limits.largest_buffer)))
    size, flags = moved // copies // 512 * 256, pyopencl.mem_flags.READ_WRITE
    source, destination = (pyopencl.Buffer(device.queue.context, flags, size) for _ in range(2))
    pyopencl.enqueue_fill_buffer(device.queue, source, np.uint32(1), 0, size)

    def run() -> list[object]:
        for _ in range(copies):
            pyopencl.enqueue_copy(device.queue, destination, source)
        device.queue.finish()
        return []

    return Contender("", run)


def _checked(job: str, peer: str, found: np.ndarray, wanted: np.ndarray, tolerance: float) -> float:
    return check(job, Contender("clinfer", lambda: [found]), Contender(peer, lambda: [wanted], tolerance=tolerance))
