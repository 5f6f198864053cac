"""The cache of plans, which ONNX models, `ops` and language models all use."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any, Generic, TypeVar

from clinfer.compiler import fitting
from clinfer.compiler.planning import Draft, plan_of
from clinfer.compiler.store import Store
from clinfer.ir.dtypes import Array
from clinfer.ir.recent import Recent
from clinfer.ir.sizes import checker, evaluator
from clinfer.runtime.bound import GroupTooLargeError
from clinfer.runtime.executable import Executable
from clinfer.runtime.plan import Plan
from clinfer.runtime.target import Target
from clinfer.runtime.workspace import Workspace

Note = TypeVar("Note")  # plain data that the caller keeps with a plan
Symbols = tuple[int, ...]

_MOST_VARIANTS = 32  # under one key; the one used longest ago makes room
_REACH = 4  # a plan serves sizes up to this many times larger or smaller than those that it was scheduled for
_STORED_REACH = 1.5  # less, so that a model's speed hardly depends on what earlier processes ran


class _Variant(Generic[Note]):
    executable: Executable

    def __init__(self, plan: Plan, note: Note) -> None:
        self.plan, self.note, holds = plan, note, checker(plan.symbols, plan.guards)
        estimates = evaluator(plan.symbols, (size for size, _ in plan.estimates))

        @lru_cache(16)
        def misfit(symbols: Symbols) -> float:
            """How many times larger or smaller than its own sizes these are; infinite if it is wrong for them."""
            if not holds(*symbols):
                return math.inf
            pairs = zip(estimates(*symbols), (seen for _, seen in plan.estimates), strict=True)
            return max((max(pair) / max(min(pair), 1) for pair in pairs if any(pair)), default=1)

        self.misfit = misfit


class Plans(Generic[Note]):
    def __init__(
        self,
        workspace: Workspace,
        model: str | None,
        weights: Mapping[Any, Array] | None = None,
        most_keys: int = 2**31,
        drafts: dict[int, Draft] | None = None,
    ) -> None:
        """With a `model`, plans are stored too: see `Store`. Given `drafts`, it adds each under its plan's id."""
        self._workspace, self._drafts = workspace, drafts
        self._store = None if model is None or drafts is not None else Store(workspace, model, weights or {})
        self._variants = Recent[list[_Variant[Note]]](most_keys)

    def find(
        self, key: Hashable, match: Callable[[Note], Symbols | None], trace: Callable[[Target], tuple[Draft, Note]]
    ) -> tuple[Executable, Note, Symbols]:
        """The plan that best fits some inputs, from memory, from disk, or else from a new trace of them.

        `match` gives the symbols' values for those inputs, or None if a plan with that note is for others.
        """
        variants = self._variants.get(key, list)
        variant, symbols = self._kept(variants, match) or self._stored(key, match) or self._traced(key, trace)
        if not variants or variants[0] is not variant:
            variants[:] = [variant, *(each for each in variants if each is not variant)][:_MOST_VARIANTS]
        return variant.executable, variant.note, symbols

    @contextmanager
    def first_run(self) -> Iterator[None]:
        """Many plans would load their programs a plan at a time, so this starts on all that the last such run took."""
        expected = self._store.load_programs() if self._store else []
        with self._workspace.loading(*expected):
            yield
        plans = [each.plan for variants in self._variants.kept.values() for each in reversed(variants)]
        taken = [list(dict.fromkeys(each.kernel.code for each in plan.dispatches)) for plan in plans]
        if self._store and len(taken) > 1 and taken != expected:
            self._store.save_programs(taken)

    def _kept(
        self, variants: list[_Variant[Note]], match: Callable[[Note], Symbols | None]
    ) -> tuple[_Variant[Note], Symbols] | None:
        best, least = None, math.inf
        for variant in variants:
            symbols = match(variant.note)
            if symbols is not None and (misfit := variant.misfit(symbols)) <= _REACH and misfit < least:
                best, least = (variant, symbols), misfit
                if misfit == 1:
                    break
        return best

    def _stored(self, key: Hashable, match: Callable[[Note], Symbols | None]) -> tuple[_Variant[Note], Symbols] | None:
        for plan, note in self._store.load(key) if self._store else ():
            if (symbols := match(note)) is not None and (variant := _Variant(plan, note)).misfit(
                symbols
            ) <= _STORED_REACH:
                variant.executable = Executable(plan, self._workspace, symbols)
                return variant, symbols
        return None

    def _traced(self, key: Hashable, trace: Callable[[Target], tuple[Draft, Note]]) -> tuple[_Variant[Note], Symbols]:
        built, draft, note = _fitted(trace, self._workspace)
        variant = _Variant(built.plan, note)
        variant.executable = built
        if self._store:
            self._store.save(key, built.plan, note)
        if self._drafts is not None:
            self._drafts[id(built.plan)] = draft
        return variant, draft.symbols


def executable(trace: Callable[[Target], Draft], workspace: Workspace) -> Executable:
    """For a graph that its owner compiles only once."""
    return _fitted(lambda target: (trace(target), None), workspace)[0]


def _fitted(trace: Callable[[Target], tuple[Draft, Note]], workspace: Workspace) -> tuple[Executable, Draft, Note]:
    """Compiles, and again after anything was measured, or for as long as a built kernel refuses its work-groups."""
    steps = [fitting.try_unit, fitting.fit] if fitting.is_wanted(workspace) else []
    while True:
        draft, note = trace(target := workspace.target)
        try:
            while steps and workspace.target == target:
                steps.pop(0)(draft, workspace)
                workspace.retarget()
            if workspace.target != target:
                continue
            return Executable(plan_of(draft), workspace, draft.symbols), draft, note
        except GroupTooLargeError:
            if target.group_size == 1:
                raise
            workspace.target = replace(target, limits=replace(target.limits, work_group_size=target.group_size // 2))
