"""`clinfer bench` for a language model."""

import itertools
import statistics
import time

import numpy as np

from clinfer.cli.terminal import describe_device, print_json, say
from clinfer.errors import InputError
from clinfer.llm.engine import Engine
from clinfer.llm.sampling import Sampling


def bench_language_model(engine: Engine, prefill: int, decode: int, runs: int, as_json: bool) -> None:
    """On random ids, so that a file needs no tokenizer, and a token that would end a reply does not end a run."""
    device, needed = engine.device, prefill + decode
    if engine.context < needed:
        raise InputError(f"--prefill and --decode need {needed} tokens, but the model's context is {engine.context}")
    prompt = np.random.default_rng(0).integers(engine.vocabulary, size=prefill)

    def measure(run: int) -> tuple[float, float]:
        ids = ((prompt + run) % engine.vocabulary).tolist()  # another first token, so that the cache is of no use
        start = time.perf_counter()
        ends = [time.perf_counter() for _ in itertools.islice(engine.tokens(ids, Sampling()), 1 + decode)]
        return prefill / (ends[0] - start), decode / (ends[-1] - ends[0])

    _, *rates = map(measure, range(1 + runs))  # the first run compiles
    prefill_rate, decode_rate = map(statistics.median, zip(*rates, strict=True))
    stats = engine.stats()
    engine.close()
    if as_json:
        print_json(
            {
                "device": device.name,
                "runs": runs,
                "prefill_tokens": prefill,
                "decode_tokens": decode,
                "prefill_tokens_per_s": prefill_rate,
                "decode_tokens_per_s": decode_rate,
                "launches": stats.launches,
                "device_bytes": stats.device_bytes,
            }
        )
        return
    say(f"Prefill {prefill_rate:.1f} tokens/s and decode {decode_rate:.1f} tokens/s on {describe_device(device)}")
    say(f"Those are the medians of {runs} runs, each a prompt of {prefill} tokens and {decode} more.")
    say(f"A token is {stats.launches} launches, and the model holds {stats.device_bytes / 1e6:.1f} MB on the device.")
