"""A model on its devices, with its cache, as the scheduler sees it."""

import bisect
import hashlib
import math
from collections.abc import Callable, Sequence
from functools import partial

from clinfer.compiler import trials
from clinfer.errors import Error, ModelError
from clinfer.frontends.checkpoints.checkpoint import Checkpoint
from clinfer.frontends.checkpoints.decoder import Decoder, parts_of
from clinfer.ir.dtypes import FLOAT16, FLOAT32
from clinfer.llm import residents
from clinfer.llm.batch import Work
from clinfer.llm.budget import Budget
from clinfer.llm.cache import Cache, Pool
from clinfer.llm.head import Head
from clinfer.llm.paging import STATES
from clinfer.llm.placement import Placing, Share
from clinfer.llm.sampling import Choice, Draw
from clinfer.llm.shard import Arithmetic, Record, Shard
from clinfer.llm.step import GPU_CHUNKS, Step
from clinfer.models.family import FAMILIES, is_builtin
from clinfer.models.settings import Attention
from clinfer.runtime.devices import Device
from clinfer.runtime.target import Precision
from clinfer.runtime.workspace import Tensor


class Loaded:
    def __init__(
        self,
        checkpoint: Checkpoint,
        devices: Sequence[Device],
        context: int | None,
        precision: Precision,
        record: Record,
    ) -> None:
        settings, self._name = checkpoint.settings, checkpoint.name
        # Rounding operands is lost in the rounding of narrower weights, but would be the only error of float32 ones.
        is_rounded = any(each.type.format.name != "F32" for each in checkpoint.tensors.values())
        has_matrices = is_rounded and precision != "fp32" and trials.has_matrix_unit(devices[0])
        self._arithmetics = _arithmetics(precision, has_matrices, keeps_keys=FAMILIES[settings.family].is_causal)
        placing = Placing(self._name, *parts_of(checkpoint), settings.context, context, self._arithmetics[0].cache_type)
        shares, self.context = placing.place(devices)
        ropes = {each.mixer.rope for each in settings.layers if isinstance(each.mixer, Attention)}
        self._lengths = sorted({each.longest_short for each in ropes if each and each.longest_short})

        # The digest of clinfer's own files does not cover a family from elsewhere, so its plans are not stored.
        forms = [([(x.layer, x.half) for x in share.blocks], residents.forms_of(share.parts)) for share in shares]
        described = ascii((settings, forms)).encode()
        self._identity = hashlib.sha256(described).hexdigest() if is_builtin(settings.family) else None
        self.chunk = min(_chunk_of(each) for each in shares)
        self._rooms = [each.room for each in shares]
        shards = [Shard(each, record, checkpoint.release_pages) for each in shares]
        decoder = Decoder(settings)
        self._parts: tuple[Step, Head] | None = (
            Step(decoder, shards, record),
            Head(decoder, shards[0], checkpoint.generation, record),
        )
        self._ahead: tuple[Work, Tensor] | None = None  # a step that was launched early: its first work, and its output
        self._start()

    @property
    def step(self) -> Step:
        return self.require_open()[0]

    @property
    def head(self) -> Head:
        return self.require_open()[1]

    def require_open(self) -> tuple[Step, Head]:
        if self._parts is None:
            raise Error("the model is closed")
        return self._parts

    def salt(self, length: int) -> bytes:
        return bytes(bisect.bisect_left(self._lengths, length))

    def choose(self, works: list[Work], draws: list[Draw], following: Callable[[], list[Work]]) -> list[Choice]:
        def run_ahead(ids: Tensor) -> None:
            if self.step.runs_ahead and (later := following()):
                self._ahead = later[0], self.step.run(later, ids)

        ahead, self._ahead = self._ahead, None
        return self.head.choose(ahead[1] if ahead and ahead[0] is works[0] else self.step.run(works), draws, run_ahead)

    def forget(self) -> None:
        most: dict[object, int] = {}
        for shard, room in zip(self.step.shards if self._parts else (), self._rooms, strict=False):
            budget = Budget(shard.blocks, self._arithmetics[0].cache_type)
            for pool, count in budget.most(self.context, room, shard.workspace.limits).items():
                most[pool] = min(count, most.get(pool, count))
        states = Pool(most.pop(STATES), partial(self._resize, STATES), least=2) if STATES in most else None
        pools = {x if isinstance(x, int) else None: Pool(count, partial(self._resize, x)) for x, count in most.items()}
        self.cache = Cache(pools, states)

    def widen(self) -> Error | None:
        if len(self._arithmetics) == 1:
            return ModelError(f"'{self._name}' gives logits that are not finite: its weights may be damaged")
        del self._arithmetics[0]
        self._start()
        return None

    def close(self) -> None:
        for shard in self.step.shards if self._parts else ():
            shard.workspace.close()
        self._parts = self._ahead = None

    def _start(self) -> None:
        self.step.start(self._arithmetics[0], self._identity)
        self.forget()

    def _resize(self, pool: object, count: int) -> None:
        self.step.resize(pool, count)


def _chunk_of(share: Share) -> int:
    """The most tokens of a prompt that a GPU could read in a second. Other replies, and Ctrl-C, wait for a chunk."""
    weights = 0.0
    for block in share.blocks:
        experts = block.settings.experts
        for tensor in (each for tensors in block.tensors.values() for each in tensors):
            weights += math.prod(tensor.shape) * (experts.used / experts.count if experts and tensor.shape[2:] else 1)
    rate = share.device.peak_rate or math.inf
    return max((size for size in GPU_CHUNKS[1:] if 2 * weights * size <= rate), default=GPU_CHUNKS[1])


def _arithmetics(precision: Precision, has_matrices: bool, *, keeps_keys: bool) -> list[Arithmetic]:
    """The fastest that the caller accepts, and then those to fall back on when halves overflow."""
    if precision == "fp32" or not (has_matrices or keeps_keys):
        return [Arithmetic("fp32", FLOAT32)]
    wide: Precision = "tf32" if has_matrices else "fp32"
    found = [Arithmetic(wide, FLOAT16), Arithmetic(wide, FLOAT32)]
    return [Arithmetic("fp16", FLOAT16), *found] if has_matrices and precision == "fp16" else found
