"""Fits new kernels to a GPU for which we have no model of their costs, and keeps what it finds as `tune` does."""

import itertools
import math
import os
import time
from collections import Counter
from contextlib import suppress
from weakref import WeakKeyDictionary

from clinfer.compiler import trials
from clinfer.compiler.measuring import Site, is_comparable, measure
from clinfer.compiler.planning import Draft
from clinfer.errors import DeviceError, Error
from clinfer.ir.sizes import current
from clinfer.ir.storage import stored_bytes
from clinfer.kernels.launch import Choice, Launch
from clinfer.runtime.bound import private_bytes
from clinfer.runtime.devices import tuning_of
from clinfer.runtime.workspace import Workspace

_SECONDS_A_PLAN, _SECONDS_A_MODEL = 2.0, 6.0  # after which no other kernel's timing begins
_TIMED, _STEPS_DOWN = 2, 4  # candidates beside the default
_MOST_BYTES = 2**27  # of operands that are made up for a timing

_spent: WeakKeyDictionary[Workspace, float] = WeakKeyDictionary()


def is_wanted(workspace: Workspace) -> bool:
    is_unknown = workspace.device.kind == "gpu" and not workspace.target.architecture.is_fitted
    return is_unknown and not workspace.target.is_cpu and os.environ.get("CLINFER_AUTOTUNE") != "0"


def try_unit(draft: Draft, workspace: Workspace) -> None:
    if workspace.target.precision == "fp16":
        trials.hold(trials.OF_HALVES, workspace.device)
    if any(each.choice and each.choice.key.startswith("gemm/gpu int32") for each in draft.launches):
        trials.hold(["bytes"], workspace.device)


def fit(draft: Draft, workspace: Workspace) -> None:
    """Steps down from each kernel that spills, and times the costliest against their next few candidates."""
    symbols = draft.symbols
    draft.scope.assign(draft.usual or symbols)
    work, fresh = Counter[str](), dict[str, tuple[Launch, Choice]]()
    for launch in draft.launches:
        if launch.choice and len(launch.choice.candidates) > 1 and launch.choice.key not in workspace.target.tuned:
            fresh[launch.choice.key] = launch, launch.choice
            work[launch.choice.key] += current(launch.operations + launch.bytes_moved)
    workspace.build(each.code for each in draft.launches)
    found = {key: _spilling(*each, workspace) for key, each in fresh.items()}

    start, spent = time.monotonic(), _spent.get(workspace, 0.0)
    for key, _ in work.most_common():
        if time.monotonic() - start > min(_SECONDS_A_PLAN, _SECONDS_A_MODEL - spent):
            break
        launch, choice = fresh[key]
        if is_comparable(launch) and sum(map(stored_bytes, launch.reads + launch.writes)) <= _MOST_BYTES:
            names = [name for name in list(choice.candidates)[1:] if name not in found[key]][:_TIMED]
            found[key] |= _timed(Site(choice, draft.scope, draft.symbols), names, workspace)
    _spent[workspace] = spent + time.monotonic() - start
    draft.scope.assign(symbols)
    for key, shares in found.items():
        if shares:
            tuning_of(workspace.device).keep(key, shares)


def _spilling(default: Launch, choice: Choice, workspace: Workspace) -> dict[str, float | None]:
    """The candidates to rule out: those before the first that keeps least outside its registers."""
    others = (emit() for emit in itertools.islice(choice.candidates.values(), 1, 1 + _STEPS_DOWN))
    sizes: list[float] = []
    for launch in itertools.chain([default], others):
        sizes.append(math.inf)
        with suppress(DeviceError):  # it does not build
            sizes[-1] = private_bytes(workspace.build([launch.code])[launch.code], launch.name, workspace.queue.device)
        if not sizes[-1]:
            break
    return dict.fromkeys(itertools.islice(choice.candidates, sizes.index(min(sizes))))


def _timed(site: Site, names: list[str], owner: Workspace) -> dict[str, float | None]:
    workspace, shares = Workspace(owner.device), {}
    with suppress(Error), workspace, workspace.timed():  # such as a lack of memory, which the model itself may not meet
        shares = dict(measure(site, names, workspace))
    workspace.close()
    return shares
