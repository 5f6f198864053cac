"""Runs each kind of step once, so that no later reply waits for a compiler."""

import itertools

from clinfer.frontends.checkpoints.checkpoint import Pooling
from clinfer.llm.choosing import CANDIDATES
from clinfer.llm.engine import Engine
from clinfer.llm.sampling import Sampling
from clinfer.llm.step import CPU_SEQUENCES, GPU_CHUNKS, GPU_SEQUENCES


def warm_replies(engine: Engine) -> None:
    firsts = (each % engine.vocabulary for each in itertools.count())  # so that no prompt is found in the cache

    def run(count: int, length: int, how: Sampling) -> None:
        streams = [engine.tokens([next(firsts)] * min(length, engine.context), how) for _ in range(count)]
        while waiting := [each for each in streams if not each.is_ready]:
            engine.step(waiting)
        for each in streams:
            next(each)
            each.close()

    for length in GPU_CHUNKS[:-1]:
        run(1, length + 1, Sampling())
    for count in sorted({0, *CPU_SEQUENCES[:-1], *GPU_SEQUENCES[:-1]}):
        run(count + 1, 1, Sampling())
    for count, top_k in itertools.product((1, 2), CANDIDATES):
        run(count, 1, Sampling(1, top_k, logit_bias={0: 1}, logprobs=0))


def warm_embeddings(engine: Engine, how: Pooling) -> None:
    for count, length in (2, 2), (1, 1), *((1, each + 1) for each in GPU_CHUNKS[:-1]):
        engine.embed([[0] * min(length, engine.context)] * count, how)
