"""Times a kernel's candidates. Each runs alone on random data, and is checked first."""

import statistics
from collections.abc import Iterator, Sequence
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
from clinfer.runtime.executable import Executable, Timing
from clinfer.runtime.workspace import Tensor, Workspace

_TOLERANCE = 2e-3  # sums in another order may round to a neighbouring half
_ROUNDS, _RUNS_A_ROUND = 3, 3


@dataclass
class Site:
    """A class of kernel in a model, and the time that all its launches take in one run."""

    choice: Choice
    scope: Scope
    symbols: tuple[int, ...]  # of a real run, which those that its plan was traced with need not be
    launches: int = 0
    nanoseconds: int = 0


def is_comparable(launch: Launch) -> bool:
    """A launch that changes only some rows of its target leaves nothing whole to compare."""
    is_whole = not isinstance(launch.writes[0].op, p.Input | p.Write)
    return is_whole and launch.choice is not None and len(launch.choice.candidates) > 1


def measure(site: Site, names: Sequence[str], workspace: Workspace) -> Iterator[tuple[str, float | None]]:
    """Each candidate's time as a share of the default's, or None if it does not run or gives another result."""
    site.scope.assign(site.symbols)
    default, *launches = (site.choice.candidates[name]() for name in (next(iter(site.choice.candidates)), *names))
    with suppress(DeviceError):  # each then builds or fails alone
        workspace.build(each.code for each in (default, *launches))
    data = random_data(default.reads, workspace)

    def trial_of(launch: Launch) -> Trial:
        return Trial(Draft(launch.with_sequel, list(data), launch.writes[:1], site.scope), data, workspace)

    try:
        usual = trial_of(default)
    except InputError:  # the kernel checks its data, and random data will not do
        return
    for name, launch in zip(names, launches, strict=True):
        try:
            trial = trial_of(launch)
        except (DeviceError, InputError):
            yield name, None
            continue
        yield name, trial.share_of(usual)


class Trial:
    """On a workspace that is `timed`."""

    def __init__(self, draft: Draft, data: dict[Value, Tensor], workspace: Workspace) -> None:
        self._symbols, self._inputs = draft.symbols, list(data.values())
        self._plan = Executable(plan_of(draft), workspace, self._symbols)

        def poisoned(shape: tuple[int, ...], dtype: DType) -> Tensor:
            """The pool's memory may hold the right answer from the last trial."""
            return workspace.upload(np.full(shape, -1).astype(dtype))

        self.result = workspace.download(self._plan.run(self._symbols, self._inputs, allocate=poisoned)[0])

    def share_of(self, other: "Trial") -> float | None:
        """Its time as a share of the other's, if their results agree."""
        if not _agree(self.result, other.result):
            return None
        return round(statistics.median(self._least() / other._least() for _ in range(_ROUNDS)), 3)

    def _least(self) -> int:
        runs: list[list[Timing]] = [[] for _ in range(_RUNS_A_ROUND)]
        for timings in runs:
            self._plan.run(self._symbols, self._inputs, timings)
        return max(1, min(sum(each.end - each.start for each in timings) for timings in runs))


def random_data(values: Sequence[Value], workspace: Workspace) -> dict[Value, Tensor]:
    generator = np.random.default_rng(0)
    return {each: workspace.upload(_random(each, generator)) for each in values if not each.is_constant}


def _random(value: Value, generator: np.random.Generator) -> Array:
    dtype: DType = stored_as(value)
    shape = concrete(value.shape)
    if dtype.kind == "f":
        return generator.standard_normal(shape, np.float32).astype(dtype)
    if dtype.kind == "b" or dtype.itemsize == 8:  # masks and indices
        return generator.integers(0, 2, shape).astype(dtype)
    return generator.integers(0, 2**30, shape, np.uint32).astype(dtype)  # packed floats stay finite


def _agree(found: Array, wanted: Array) -> bool:
    if wanted.dtype.kind != "f":
        return np.array_equal(found, wanted)
    is_finite = np.isfinite(wanted)
    reference = wanted[is_finite].astype(np.float64)
    return bool(np.linalg.norm(found[is_finite] - reference) <= _TOLERANCE * np.linalg.norm(reference))
