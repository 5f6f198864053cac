"""Many clients make mixed requests of a server whose cache is small. Some leave early, and some send nonsense.

Each reply must be the one that its request got alone. The server's memory is printed as it goes.
"""

import json
import random
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

import clinfer
from benchmarks import checkpoints
from benchmarks.servers import Server, clinfer_serve, events

CLIENTS, _QUESTIONS, _TOKENS, _CONTEXT = 32, 48, 12, 256
_LEAST_MARGIN = 0.01  # between the two likeliest tokens, so that rounding changes no reply
_WORDS = "the ferry leaves at seven and crosses a calm strait before the market opens in town"
_BAD_BODIES = b"", b"{", b"[1]", b'{"messages": 7}', b'{"messages": [], "temperature": -1}', b"\xff"


class Question(NamedTuple):
    text: str
    tokens: int
    answer: str


def start(path: Path, room: int) -> AbstractContextManager[Server]:
    """The device has so many bytes besides the weights."""
    with clinfer.LanguageModel(path) as model:
        limits = f"memory={model.stats().device_bytes + room}"
    return clinfer_serve(path, "--context", _CONTEXT, "--precision", "fp32", CLINFER_LIMITS=limits)


def questions(server: Server) -> Iterator[Question]:
    """Many begin alike, so that they share prefixes."""
    generator = random.Random(0)
    for _ in range(_QUESTIONS):
        text = " ".join([_WORDS[: generator.choice([0, 40, 80])], *generator.sample(_WORDS.split(), 6)])
        body = {"messages": [{"role": "user", "content": text}], "temperature": 0, "max_tokens": _TOKENS}
        scored = _whole(server, "/v1/chat/completions", body | {"logprobs": True, "top_logprobs": 2})
        pairs = [each["top_logprobs"] for each in scored["choices"][0]["logprobs"]["content"]]
        is_clear = [best["logprob"] - second["logprob"] > _LEAST_MARGIN for best, second in pairs]
        if tokens := [*is_clear, False].index(False):
            alone = _whole(server, "/v1/chat/completions", body | {"max_tokens": tokens})
            yield Question(text, tokens, alone["choices"][0]["message"]["content"])


def load(server: Server, asked: list[Question], seeds: range) -> Counter[str]:
    with ThreadPoolExecutor(CLIENTS) as pool:
        return Counter(pool.map(lambda seed: _outcome(server, asked, random.Random(seed)), seeds))


def metrics(server: Server) -> Counter[str]:
    with server.request("/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
        return Counter({each.name: sum(sample.value for sample in each.samples) for each in families})


def _outcome(server: Server, asked: list[Question], generator: random.Random) -> str:
    question, kind = generator.choice(asked), generator.choice(["chat", "messages", "responses"] * 3 + ["left", "bad"])
    messages = [{"role": "user", "content": question.text}]
    body = {"messages": messages, "temperature": 0, "max_tokens": question.tokens}
    if kind == "bad":
        with server.request("/v1/chat/completions", generator.choice(_BAD_BODIES)) as response:
            return "refused" if response.status == 400 else "wrong"
    if kind == "left":
        with server.request("/v1/chat/completions", body | {"max_tokens": 100, "stream": True}) as response:
            next(events(response))
        return "left"
    if kind == "chat":
        with server.request("/v1/chat/completions", body | {"stream": True}) as response:
            text = "".join(each["choices"][0]["delta"].get("content", "") for each in events(response))
    elif kind == "messages":
        text = "".join(each["text"] for each in _whole(server, "/v1/messages", body)["content"])
    else:
        body = {"input": messages, "temperature": 0, "max_output_tokens": question.tokens}
        text = "".join(each["content"][0]["text"] for each in _whole(server, "/v1/responses", body)["output"])
    return "right" if text == question.answer else "wrong"


def _whole(server: Server, route: str, body: dict) -> dict:
    with server.request(route, body) as response:
        return json.load(response)


def main() -> None:
    with start(checkpoints.smollm2("Q8_0"), 48 * 2**20) as server:
        asked, outcomes = list(questions(server)), Counter[str]()
        for first in range(0, 2000, 400):
            outcomes += load(server, asked, range(first, first + 400))
            megabytes = metrics(server)["process_resident_memory_bytes"] / 1e6
            print(f"{megabytes:.0f} MB resident after {dict(outcomes)}", flush=True)
    raise SystemExit(outcomes["wrong"] > 0)


if __name__ == "__main__":
    main()
