"""One step of a model over a batch, on the device: its plans, and the memory of the cache."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from clinfer import compiler
from clinfer.compiler import Draft
from clinfer.frontends.checkpoints.checkpoint import Generation
from clinfer.frontends.checkpoints.decoder import Decoder, Values
from clinfer.ir.dtypes import FLOAT32, Array, DType
from clinfer.ir.expr import Size
from clinfer.ir.graph import Graph, attribute
from clinfer.ir.sizes import LEAST_SYMBOL, Scope
from clinfer.ir.value import Value, placeholder
from clinfer.ir.views import narrow
from clinfer.kernels.project import MOST_SEPARATE_ROWS
from clinfer.llm import batch, sampling
from clinfer.llm.batch import Work
from clinfer.llm.cache import BLOCK, Window
from clinfer.llm.stack import Stack, cache_name
from clinfer.runtime.executable import Timing
from clinfer.runtime.target import Precision, Target
from clinfer.runtime.workspace import Tensor, Workspace

CHUNK = 512  # tokens of a prompt at a time
MOST_SEQUENCES = 128

# A plan is scheduled for one of these sizes, and serves all down to the one before.
_SEQUENCES = (*range(1, MOST_SEPARATE_ROWS + 1), 8, 32, MOST_SEQUENCES)
_GPU_CHUNKS = 32, 128, CHUNK
_LOGIT_ROWS = 64
_USUAL_BLOCKS = 128
_MOST_PLANS = 32


class Arithmetic(NamedTuple):
    precision: Precision
    cache_type: DType


class Record:
    """What is noted of the steps, for `stats`, the tuner and `clinfer inspect`."""

    def __init__(self, drafts: dict[int, Draft] | None = None, observe: compiler.Observer | None = None) -> None:
        self.drafts, self.observe = {} if observe else drafts, observe  # with drafts, no plan comes from the disk
        self.launches = 0
        self.timings: list[Timing] | None = None


class Step:
    def __init__(
        self, decoder: Decoder, weights: Sequence[Values], generation: Generation, workspace: Workspace, record: Record
    ) -> None:
        self._decoder, self._weights, self._generation = decoder, weights, generation
        self._workspace, self._record = workspace, record
        self._blocks = dict.fromkeys((layer.window for layer in decoder.settings.layers), 0)

    def start(self, arithmetic: Arithmetic, identity: str | None) -> None:
        """Anew, with an empty cache. Plans are stored under the model's `identity`, if it has one."""
        workspace, self._cache_type = self._workspace, arithmetic.cache_type
        workspace.target = replace(workspace.target, precision=arithmetic.precision)
        identity = identity and f"{identity} {arithmetic}"
        self._plans = compiler.Plans[None](workspace, identity, most_keys=_MOST_PLANS, drafts=self._record.drafts)

    def resize(self, window: Window, blocks: int) -> None:
        """Gives a pool of the cache that many blocks."""
        for number, layer in enumerate(self._decoder.settings.layers):
            if layer.window == window:
                size = blocks * BLOCK * 2 * layer.kv_heads * layer.head_size * self._cache_type.itemsize
                self._workspace.reserve(cache_name(number), size)
        self._blocks[window] = blocks

    def run(self, works: Sequence[Work]) -> Tensor:
        """Brings the cache up to these tokens, and gives the last layer's output for them."""
        numbers, widths = batch.pack(works, list(self._blocks))
        self._workspace.fill(batch.RESIDENT, numbers)
        is_chunk = works[0].size > 1
        rows = works[0].size if is_chunk else len(works)
        chunks = (CHUNK,) if self._workspace.target.is_cpu else _GPU_CHUNKS
        usual = next(each for each in (chunks if is_chunk else _SEQUENCES) if rows <= each)
        blocks = [max(each, LEAST_SYMBOL) for each in self._blocks.values()]  # no table names the extra one
        sizes, usual_sizes = (*widths, *blocks), (*[_USUAL_BLOCKS] * len(widths), *blocks)
        return self._run(("layers", is_chunk), partial(self._layers, is_chunk), rows, usual, sizes, usual_sizes, [])

    def choose(self, x: Tensor, draws: Sequence[sampling.Draw]) -> list[int]:
        """The tokens that follow the last rows of a step's output, or -1 where the logits are not finite."""
        vocabulary, rows = self._decoder.settings.vocabulary, len(draws)
        needs = sampling.Needs.of(draws, vocabulary, self._generation)
        for name, array in sampling.pack(draws, needs, vocabulary).items():
            self._workspace.fill(name, array)
        usual = next(each for each in _SEQUENCES if rows <= each)
        chosen: list[int] = self._head(x, x.shape[0] - rows, rows, usual, needs).ravel().tolist()
        return chosen

    def logits(self, x: Tensor, out: Array) -> None:
        for first in range(0, len(out), _LOGIT_ROWS):
            rows = min(_LOGIT_ROWS, len(out) - first)
            np.copyto(out[first : first + rows], self._head(x, first, rows, 1 if rows == 1 else _LOGIT_ROWS, None))

    def _head(self, x: Tensor, first: int, rows: int, usual: int, needs: sampling.Needs | None) -> Array:
        sizes = (first + LEAST_SYMBOL,)  # since a symbol is never 0 or 1
        result = self._run(("head", needs), partial(self._logits, needs), rows, usual, sizes, sizes, [x])
        return self._workspace.download(result)

    def _run(
        self, key: Hashable, trace: Callable[[Scope, Target, Size, list[Size]], Draft], rows: int, usual_rows: int,
        sizes: tuple[int, ...], usual_sizes: tuple[int, ...], inputs: list[Tensor],
    ) -> Tensor:  # fmt: skip
        """Runs a plan whose symbols are the sizes, and the rows unless those are few. It is traced at usual values."""
        are_fixed = usual_rows <= MOST_SEPARATE_ROWS
        symbols = sizes if are_fixed else (*sizes, rows)

        def draft(target: Target) -> tuple[Draft, None]:
            for values in usual_sizes if are_fixed else (*usual_sizes, usual_rows), symbols:
                scope = Scope()
                own: list[Size] = list(map(scope.symbol, values))
                found = trace(scope, target, rows if are_fixed else own.pop(), own)
                if scope.checker()(*symbols):
                    break
            scope.estimates.clear()  # the key says what it is for
            for symbol, value in zip(scope.symbols, symbols, strict=True):
                symbol.value = value  # since a device may have room for this run, but not for a usual one
            return found, None

        executable, _, _ = self._plans.find((key, usual_rows), lambda _: symbols, draft)
        (result,) = executable.run(symbols, inputs, self._record.timings)
        self._record.launches += executable.launch_count
        return result

    def _layers(self, is_chunk: bool, scope: Scope, target: Target, rows: Size, sizes: list[Size]) -> Draft:
        windows = list(self._blocks)
        widths, blocks = (dict(zip(windows, each, strict=False)) for each in (sizes, sizes[len(windows) :]))
        tokens = batch.unpack(1, rows, widths) if is_chunk else batch.unpack(rows, 1, widths)
        stack = Stack(self._decoder, self._weights, self._cache_type, target, self._record.observe)
        x, launches = stack.lower(tokens, blocks)
        return Draft(launches, [], [x], scope)

    def _logits(self, needs: sampling.Needs | None, scope: Scope, target: Target, rows: Size, at: list[Size]) -> Draft:
        x = placeholder("x", [CHUNK, self._decoder.settings.width], FLOAT32)
        result: Value = self._decoder.logits(self._weights[0], narrow(x, 0, at[0] - LEAST_SYMBOL, rows))
        result = result if needs is None else sampling.choose(result, needs, self._generation)
        attribute([result], "logits")
        outputs, launches = compiler.lower(Graph((result,)), target, observe=self._record.observe)
        return Draft(launches, [x], outputs, scope)
