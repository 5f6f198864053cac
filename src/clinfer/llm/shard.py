"""One device's share of a model: its weights, its part of the cache, and its plans."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from clinfer import compiler
from clinfer.compiler import Draft, trials
from clinfer.frontends.checkpoints.decoder import Values
from clinfer.ir.dtypes import DType
from clinfer.ir.expr import Size
from clinfer.ir.sizes import Scope
from clinfer.kernels.project.sharing import MOST_SEPARATE_ROWS
from clinfer.llm import residents
from clinfer.llm.budget import buffers_of
from clinfer.llm.placement import Share
from clinfer.runtime.executable import Timing
from clinfer.runtime.target import Precision, Target
from clinfer.runtime.workspace import Tensor, Workspace

_MOST_PLANS = 24  # for each run of blocks


class Arithmetic(NamedTuple):
    precision: Precision
    cache_type: DType


class Extent(NamedTuple):
    """A size in one run, and the one that the plan is scheduled for. If that is small, it is fixed in the plan."""

    now: int
    usual: int

    @classmethod
    def among(cls, now: int, usual: Sequence[int]) -> "Extent":
        return cls(now, next((each for each in usual if now <= each), usual[-1]))

    @property
    def is_fixed(self) -> bool:
        return self.usual <= MOST_SEPARATE_ROWS


class Record:
    """What is noted of the steps, for `stats`, the tuner and `clinfer inspect`."""

    def __init__(self, drafts: dict[int, Draft] | None = None, observe: compiler.Observer | None = None) -> None:
        self.drafts, self.observe = {} if observe else drafts, observe  # with drafts, no plan comes from the disk
        self.launches = 0
        self.timings: list[Timing] | None = None


Tracer = Callable[[Scope, Target, list[Size]], dict[Hashable, Draft]]  # the plans that one trace makes, by their keys


class Shard:
    def __init__(self, share: Share, record: Record, release: Callable[[], None]) -> None:
        self.workspace, self._record = Workspace(share.device), record
        with self.workspace:
            loaded = residents.load(share.parts, self.workspace, release)
        self.outer: Values = loaded[0] if share.outer else {}
        self.weights = loaded[len(share.outer) :]
        self.blocks = [replace(each, tensors={}) for each in share.blocks]  # so that no file stays mapped for them
        self._traced: tuple[Hashable, dict[Hashable, Draft]] = None, {}

    def start(self, arithmetic: Arithmetic, identity: str | None) -> None:
        """Anew. Plans are stored under the model's `identity`, if it has one."""
        workspace, self._buffers = self.workspace, buffers_of(self.blocks, arithmetic.cache_type)
        # Without matrix instructions the weights are the traffic, so operands in halves would save nothing.
        has_matrices = arithmetic.precision != "fp32" and trials.has_matrix_unit(workspace.device)
        workspace.retarget(precision=arithmetic.precision if has_matrices else "fp32")
        identity, most = identity and f"{identity} {arithmetic}", _MOST_PLANS * (2 + len(self.blocks))
        self._plans = compiler.Plans[None](workspace, identity, most_keys=most, drafts=self._record.drafts)
        self._traced = None, {}

    def resize(self, pool: object, count: int) -> None:
        for name, size in self._buffers.get(pool, {}).items():
            self.workspace.reserve(name, count * size)

    def run(self, key: Hashable, trace: Tracer, extents: Sequence[Extent], inputs: Sequence[Tensor]) -> list[Tensor]:
        """The key must cover the extents' usual sizes."""
        symbols = tuple(each.now for each in extents if not each.is_fixed)

        def draft(target: Target) -> tuple[Draft, None]:
            if self._traced[0] != (target, extents) or key not in self._traced[1]:
                self._traced = (target, extents), _drafts(trace, target, extents)
            return self._traced[1].pop(key), None

        executable, _, _ = self._plans.find(key, lambda _: symbols, draft)
        results = executable.run(symbols, inputs, self._record.timings)
        self._record.launches += executable.launch_count
        return results


def _drafts(trace: Tracer, target: Target, extents: Sequence[Extent]) -> dict[Hashable, Draft]:
    """At the usual sizes, so that a plan does not depend on which run came first, if that is right for this one."""
    symbols = [each.now for each in extents if not each.is_fixed]
    for is_usual in True, False:
        scope = Scope()
        sizes = [x.now if x.is_fixed else scope.symbol(x.usual if is_usual else x.now) for x in extents]
        drafts = trace(scope, target, sizes)
        if scope.checker()(*symbols):
            break
    scope.estimates.clear()  # the key says what it is for
    usual = tuple(each.value for each in scope.symbols)
    scope.assign(symbols)  # since a device may have room for this run, but not for a usual one
    return {key: replace(each, usual=usual) for key, each in drafts.items()}
