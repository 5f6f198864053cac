"""What becomes of the last block's output: logits, tokens, their log probabilities, or embeddings."""

from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np

from clinfer import compiler
from clinfer.compiler import Draft
from clinfer.frontends.checkpoints.checkpoint import Generation, Pooling
from clinfer.frontends.checkpoints.decoder import Decoder
from clinfer.ir.dtypes import FLOAT32, INT32, Array
from clinfer.ir.expr import Size
from clinfer.ir.graph import Graph, attribute
from clinfer.ir.sizes import LEAST_SYMBOL, Scope
from clinfer.ir.value import Value, placeholder
from clinfer.ir.views import narrow
from clinfer.llm import choosing, pooling
from clinfer.llm.batch import Work
from clinfer.llm.budget import CHUNK
from clinfer.llm.sampling import Choice, Draw
from clinfer.llm.shard import Extent, Record, Shard
from clinfer.llm.step import MOST_SEQUENCES, rows_of, sequences_of
from clinfer.runtime.target import Target
from clinfer.runtime.workspace import Tensor

_CHOICES = 1, 16  # the rows that the small plans after the logits are scheduled for
_USUAL_ADJUSTMENTS = 64


class Head:
    def __init__(self, decoder: Decoder, home: Shard, generation: Generation, record: Record) -> None:
        self._decoder, self._home, self._generation, self._record = decoder, home, generation, record
        self._workspace, self._vocabulary = home.workspace, decoder.settings.vocabulary
        self._width = decoder.settings.width * decoder.settings.streams

    def choose(self, x: Tensor, draws: Sequence[Draw], meanwhile: Callable[[Tensor], None]) -> list[Choice]:
        """The tokens that follow the last rows of a step's output.

        If it needs the device no further, `meanwhile` may launch more with their ids, before they reach the host.
        """
        found: list[Choice] = []
        for first in range(0, len(draws), MOST_SEQUENCES):
            some = draws[first : first + MOST_SEQUENCES]
            logits = self._logits(x, x.shape[0] - len(draws) + first, len(some))
            ids = self._ids(self._adjusted(logits, some), some)
            arrival, is_scored = self._workspace.start_download(ids), any(x.how.logprobs is not None for x in some)
            if len(some) == len(draws) and not is_scored:
                meanwhile(ids)
            pairs = zip(arrival().view(INT32).tolist(), some, strict=True)
            tokens = [token if token < 0 or draw.given is None else draw.given for token, draw in pairs]
            found += self._scored(logits, some, tokens) if is_scored else map(Choice, tokens)
        return found

    def logits(self, x: Tensor, out: Array) -> None:
        for first in range(0, len(out), MOST_SEQUENCES):
            part = out[first : first + MOST_SEQUENCES]
            np.copyto(part, self._workspace.download(self._logits(x, first, len(part))))

    def pool(self, x: Tensor, works: Sequence[Work], how: Pooling, before: Tensor | None) -> tuple[Tensor, Array]:
        """What to pass on as `before` with the texts' next chunk, and their embeddings if there is none."""
        self._workspace.fill(pooling.SHARES, pooling.shares(works, how))

        def make(sizes: list[Size]) -> tuple[list[Value], list[Value]]:
            count, tokens = sizes
            inputs = [placeholder("x", [count * tokens, self._width], FLOAT32)]
            inputs += [placeholder("before", [count, self._decoder.settings.width], FLOAT32)] * bool(before)
            states = self._decoder.finish(self._home.outer, inputs[0])
            return inputs, pooling.pool(states, count, tokens, how, *inputs[1:])

        key, extents = ("pool", how.kind, how.normalizes, bool(before)), rows_of(works, self._workspace.target)
        total, result = self._run(key, make, extents, [x, before] if before else [x])
        return total, self._workspace.download(result)

    def _logits(self, x: Tensor, first: int, count: int) -> Tensor:
        def make(sizes: list[Size]) -> tuple[list[Value], list[Value]]:
            x = placeholder("x", [CHUNK, self._width], FLOAT32)
            return [x], [self._decoder.logits(self._home.outer, narrow(x, 0, sizes[1] - LEAST_SYMBOL, sizes[0]))]

        start = Extent(first + LEAST_SYMBOL, 2 * LEAST_SYMBOL)  # since a symbol is never 0 or 1
        return self._run("logits", make, [sequences_of(count, self._workspace.target), start], [x])[0]

    def _adjusted(self, logits: Tensor, draws: Sequence[Draw]) -> Tensor:
        adjustments = [each.adjustments(self._generation) for each in draws]
        if not any(adjustments) and not any(each.allowed for each in draws):
            return logits
        residents = choosing.pack_adjustments(draws, adjustments, self._vocabulary)
        count = Extent(residents["adjusted"].shape[1], _USUAL_ADJUSTMENTS)
        return self._after("adjust", lambda *given: [choosing.adjust(*given)], logits, residents, count)[0]

    def _ids(self, logits: Tensor, draws: Sequence[Draw]) -> Tensor:
        most = max(each.how.candidates(self._vocabulary) for each in draws)
        candidates = min(self._vocabulary, *(each for each in choosing.CANDIDATES if each >= most))
        residents = choosing.pack_filters(draws, self._vocabulary) if candidates > 1 else {}
        return self._after(("choose", candidates), lambda x: [choosing.choose(x, candidates)], logits, residents)[0]

    def _scored(self, logits: Tensor, draws: Sequence[Draw], tokens: list[int]) -> list[Choice]:
        results = self._after("score", choosing.score, logits, choosing.pack_scored(tokens))
        rows = zip(draws, tokens, *(self._workspace.download(each).tolist() for each in results), strict=True)
        return [
            Choice(token, own, list(zip(ids, best, strict=True))[: draw.how.logprobs or 0])
            for draw, token, (own,), best, ids in rows
        ]

    def _after(
        self, key: Hashable, compute: Callable[..., list[Value]], logits: Tensor, residents: Mapping[str, Array],
        *extents: Extent,
    ) -> list[Tensor]:  # fmt: skip
        """Runs a function of the logits, and of the sizes of any extents."""
        for name, array in residents.items():
            self._workspace.fill(name, array)

        def make(sizes: list[Size]) -> tuple[list[Value], list[Value]]:
            given = placeholder("logits", [sizes[0], self._vocabulary], FLOAT32)
            return [given], compute(given, *sizes[1:])

        return self._run(key, make, [Extent.among(logits.shape[0], _CHOICES), *extents], [logits])

    def _run(
        self, name: Hashable, make: Callable[[list[Size]], tuple[list[Value], list[Value]]], extents: Sequence[Extent],
        inputs: list[Tensor],
    ) -> list[Tensor]:  # fmt: skip
        key = name, *(each.usual for each in extents)

        def trace(scope: Scope, target: Target, sizes: list[Size]) -> dict[Hashable, Draft]:
            given, results = make(sizes)
            attribute(results, "head")
            outputs, launches = compiler.lower(Graph(tuple(results)), target, observe=self._record.observe)
            return {key: Draft(launches, given, outputs, scope)}

        return self._home.run(key, trace, extents, inputs)
