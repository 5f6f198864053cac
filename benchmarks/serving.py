"""Many replies at once: beside `llama-server` on a CPU, and beside `llama-batched-bench` on a GPU."""

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks import checkpoints, llama_cpp_peer, shapes
from benchmarks.harness import Contender, Row, check, medians, race
from benchmarks.servers import Server, clinfer_serve, events, llama_server
from clinfer.frontends.checkpoints.gguf import read
from clinfer.llm.engine import Engine
from clinfer.llm.sampling import Sampling
from clinfer.llm.stream import Stream
from clinfer.runtime.devices import Device

_CPU_CLIENTS, _CPU_PROMPT, _CPU_TOKENS = 8, 32, 64
_GPU_CLIENTS, _GPU_TOKENS = (16, 64), 320
_CONTEXT, _SMOLLM2_ENDS = 512, (0, 2)


def serving(device: Device) -> Iterator[Row]:
    return _on_gpu(device) if device.kind == "gpu" else _on_cpu(device)


def _on_cpu(device: Device) -> Iterator[Row]:
    for kind in "Q8_0", "Q4_0":
        path = checkpoints.smollm2(kind)
        with clinfer_serve(path, "-d", device.name) as ours, llama_server(path, _CPU_CLIENTS, _CONTEXT) as theirs:
            servers = {"clinfer": ours, "llama-server": theirs}
            contenders = (
                _clients(*each, _CPU_CLIENTS, _CPU_PROMPT, _CPU_TOKENS, _SMOLLM2_ENDS) for each in servers.items()
            )
            yield from race(f"SmolLM2 {kind}, {_CPU_CLIENTS} clients of {_CPU_TOKENS} tokens", *contenders)


def _on_gpu(device: Device) -> Iterator[Row]:
    """A run takes seconds, so there is one round. Its mean context is that of 64 tokens after a prompt of 128."""
    with tempfile.TemporaryDirectory() as folder:
        path = shapes.write(shapes.with_vocabulary(checkpoints.random_llama("Q4_K")), Path(folder, "model.gguf"))
        peer_ms = llama_cpp_peer.batched_bench(path, _GPU_CLIENTS, _GPU_TOKENS)
        with (
            closing(Engine(read(path), device, _CONTEXT)) as engine,
            clinfer_serve(path, "-d", device.name, "--context", _CONTEXT) as server,
        ):
            for count, theirs in zip(_GPU_CLIENTS, peer_ms, strict=True):
                job, error = f"8B-shaped Q4_K, {count} replies of {_GPU_TOKENS} tokens", _error(engine, count)
                contenders = _in_process(engine, count), _clients("", server, count, 1, _GPU_TOKENS)
                for way, ms in zip(("", ", by HTTP"), medians(*contenders, rounds=1), strict=True):
                    yield Row(job + way, "llama-batched-bench", ms, theirs, error)


def _clients(name: str, server: Server, count: int, length: int, tokens: int, ends: Sequence[int] = ()) -> Contender:
    """Their prompts are new in each run. It gives how many tokens each was sent."""
    firsts = itertools.cycle(range(1000, 4000))

    def ask(first: int) -> int:
        body = {"prompt": list(range(first, first + length)), "max_tokens": tokens, "temperature": 0}
        body |= {"logit_bias": {str(each): -100 for each in ends}}
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        with server.request("/v1/completions", body) as response:
            return list(events(response))[-1]["usage"]["completion_tokens"]

    def run() -> list[np.ndarray]:
        with ThreadPoolExecutor(count) as pool:
            made = np.array(list(pool.map(ask, itertools.islice(firsts, count))))
        if (made != tokens).any():
            raise SystemExit(f"{name} ended a reply early")
        return [made]

    return Contender(name, run)


def _in_process(engine: Engine, count: int) -> Contender:
    return Contender("", lambda: _together(engine, count, Sampling(), _GPU_TOKENS))


def _together(engine: Engine, count: int, how: Sampling, tokens: int) -> list[Stream]:
    streams = [engine.tokens([first], how) for first in range(count)]
    for _ in range(tokens):
        engine.step(streams)
        for each in streams:
            next(each)
    for each in streams:
        each.close()
    return streams


def _error(engine: Engine, count: int) -> float:
    """Of the last reply's log probabilities, against a prompt's, which the job `llama_8b` holds to NumPy."""
    request = _together(engine, count, Sampling(logprobs=0), 20)[-1].request
    logits = engine.logits(request.tokens[:20] + [0] * 200)[:20].astype(np.float64)
    wanted = logits[range(20), request.tokens[1:21]] - np.log(np.exp(logits).sum(1))
    found = np.array([each.logprob for each in request.scores[:20]])
    return check("8B", Contender("a batch", lambda: [found]), Contender("a prompt", lambda: [wanted]))
