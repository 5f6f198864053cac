"""Finds the fastest parameters for kernels. Each candidate runs alone on random data, and is checked first."""

import statistics
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from clinfer.compiler.planning import Draft, plan_of
from clinfer.errors import DeviceError, InputError
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import Array, DType
from clinfer.ir.sizes import Scope, concrete
from clinfer.ir.storage import stored_as
from clinfer.ir.value import Value
from clinfer.kernels.launch import Choice, Launch
from clinfer.runtime.devices import Device, tuning_of
from clinfer.runtime.executable import Executable, Timing
from clinfer.runtime.workspace import Tensor, Workspace

_TOLERANCE = 2e-3  # sums in another order may round to a neighbouring half
_ROUNDS, _RUNS_A_ROUND = 3, 5
_BATCH = 8  # candidates that are built together, and then saved together


@dataclass
class Site:
    """A class of kernel in a model, and the time that all its launches take in one run."""

    choice: Choice
    scope: Scope
    symbols: tuple[int, ...]  # of a real run, which those that its plan was traced with need not be
    launches: int = 0
    nanoseconds: int = 0


def sites_of(timings: Iterable[Timing], drafts: Mapping[int, Draft]) -> list[Site]:
    """The costliest first. `drafts` are those that `Plans` kept."""
    sites: dict[str, Site] = {}
    choices = {plan: _choices(draft) for plan, draft in drafts.items()}
    for timing in timings:
        if choice := choices[id(timing.plan)].get(timing.kernel.tuning_key or ""):
            site = sites.setdefault(choice.key, Site(choice, drafts[id(timing.plan)].scope, timing.symbols))
            site.launches, site.nanoseconds = site.launches + 1, site.nanoseconds + timing.end - timing.start
    return sorted(sites.values(), key=lambda site: -site.nanoseconds)


def _choices(draft: Draft) -> dict[str, Choice]:
    """A launch that changes only some rows of its target leaves nothing whole to compare."""
    whole = (each for each in draft.unchained if not any(isinstance(x.op, p.Input | p.Write) for x in each.writes[:1]))
    return {each.choice.key: each.choice for each in whole if each.choice and len(each.choice.candidates) > 1}


def batches(sites: Sequence[Site], device: Device) -> list[tuple[Site, list[str]]]:
    """The candidates that are still to try. Every site's likeliest ones come before any site's others."""
    results, found = tuning_of(device).read(), []
    for site in sites:
        _, *others = site.choice.candidates
        untried = [name for name in others if name not in results.get(site.choice.key, {})]
        found += [(first, site, untried[first : first + _BATCH]) for first in range(0, len(untried), _BATCH)]
    return [(site, names) for _, site, names in sorted(found, key=lambda batch: batch[0])]


def tune(site: Site, names: Sequence[str], device: Device, deadline: float) -> None:
    """Saves what it has measured when `time.monotonic` passes the deadline, and when it is interrupted too."""
    shares: dict[str, float | None] = {}
    workspace = Workspace(device)
    try:
        with workspace, workspace.timed():
            for name, share in measure(site, names, workspace):
                shares[name] = share
                if time.monotonic() > deadline:
                    break
    finally:
        workspace.close()
        tuning_of(device).add(site.choice.key, shares)


def measure(site: Site, names: Sequence[str], workspace: Workspace) -> Iterator[tuple[str, float | None]]:
    """Each candidate's time as a share of the default's, or None if it does not run or gives another result."""
    for symbol, value in zip(site.scope.symbols, site.symbols, strict=True):
        symbol.value = value
    default, *launches = (site.choice.candidates[name]() for name in (next(iter(site.choice.candidates)), *names))
    with suppress(DeviceError):  # each then builds or fails alone
        workspace.build(each.source for each in (default, *launches))
    generator = np.random.default_rng(0)
    data = {each: workspace.upload(_random(each, generator)) for each in default.reads if not each.is_constant}
    try:
        usual = _Trial(default, site.scope, data, workspace)
    except InputError:  # the kernel checks its data, and random data will not do
        return
    for name, launch in zip(names, launches, strict=True):
        try:
            trial = _Trial(launch, site.scope, data, workspace)
        except (DeviceError, InputError):
            yield name, None
            continue
        if _agree(trial.result, usual.result):
            yield name, round(statistics.median(trial.nanoseconds() / usual.nanoseconds() for _ in range(_ROUNDS)), 3)
        else:
            yield name, None


class _Trial:
    def __init__(self, launch: Launch, scope: Scope, data: dict[Value, Tensor], workspace: Workspace) -> None:
        draft = Draft([launch], list(data), launch.writes[:1], scope)
        self._symbols, self._inputs = draft.symbols, list(data.values())
        self._plan = Executable(plan_of(draft), workspace, self._symbols)

        def poisoned(shape: tuple[int, ...], dtype: DType) -> Tensor:
            """The pool's memory may hold the right answer from the last trial."""
            return workspace.upload(np.full(shape, -1).astype(dtype))

        self.result = workspace.download(self._plan.run(self._symbols, self._inputs, allocate=poisoned)[0])

    def nanoseconds(self) -> int:
        timings: list[Timing] = []
        for _ in range(_RUNS_A_ROUND):
            self._plan.run(self._symbols, self._inputs, timings)
        return max(1, min(each.end - each.start for each in timings))


def _random(value: Value, generator: np.random.Generator) -> Array:
    dtype: DType = stored_as(value)
    shape = concrete(value.shape)
    if dtype.kind == "f":
        return generator.standard_normal(shape, np.float32).astype(dtype)
    if dtype.kind == "b" or dtype.itemsize == 8:  # masks and indices
        return generator.integers(0, 2, shape).astype(dtype)
    return generator.integers(0, 2**30, shape, np.uint32).astype(dtype)  # packed floats stay finite


def _agree(found: Array, wanted: Array) -> bool:
    is_finite = np.isfinite(wanted)
    reference = wanted[is_finite].astype(np.float64)
    return bool(np.linalg.norm(found[is_finite] - reference) <= _TOLERANCE * np.linalg.norm(reference))
