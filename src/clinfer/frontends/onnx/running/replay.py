"""A streaming model's run, repeated with no checks, no search for a plan and no queued copies.

On a CPU those take longer than a small model's kernels do.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from clinfer.frontends.onnx.running.runner import Record, Repeat
from clinfer.ir.dtypes import Array
from clinfer.runtime import coherent
from clinfer.runtime.workspace import Workspace

_MOST_BYTES = 2**19  # in and out. A replay copies them, where another run uses large arrays in place.


class Replay:
    def __init__(
        self, run: Repeat, names: Sequence[str] | None, feeds: Mapping[str, Array], workspace: Workspace
    ) -> None:
        self.record, self._workspace = Record(launches=run.plan.launch_count), workspace
        self._plan, self._symbols = run.plan, run.symbols
        self._names, self._forms = names and names[:], _forms(feeds)
        self._contents = [(name, feeds[name].tobytes()) for name, _ in run.segment.pattern.contents]

        inputs = {name: coherent.like(feeds[name], workspace) for name in _used_inputs(run)}
        outputs = {name: coherent.like(each, workspace) for name, each in run.results.items()}
        self._inputs = [inputs[name].tensor if name in inputs else None for name in run.segment.inputs]
        self._outputs = [each.tensor for each in outputs.values()]
        self._fed = {name: each.array for name, each in inputs.items()}
        self._wanted = [outputs[name].array for name in run.wanted]

    def fits(self, names: object, feeds: object) -> bool:
        """Whether these would pass the checks, and the search would end at the same plan and sizes."""
        return (
            isinstance(feeds, Mapping)
            and _forms(feeds) == self._forms
            and names == self._names
            and all(feeds[name].tobytes() == contents for name, contents in self._contents)
        )

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        for name, memory in self._fed.items():
            memory[...] = feeds[name]
        outputs = iter(self._outputs)
        try:
            self._plan.run(self._symbols, self._inputs, allocate=lambda *_: next(outputs))
        finally:
            self._workspace.queue.finish()
        return [each.copy() for each in self._wanted]


def replay_of(run: Repeat, names: object, feeds: Mapping[str, Any], workspace: Workspace) -> Replay | None:
    """None unless the run took small arrays of numbers to others, and read nothing else, such as a random seed."""
    if not (workspace.device.has_coherent_memory and isinstance(names, list | tuple | None)):
        return None
    if not all(map(_is_plain, feeds.values())):
        return None
    read = {*_used_inputs(run), *(name for name, _ in run.segment.pattern.contents)}
    if not (read <= feeds.keys() and {*run.wanted} <= run.results.keys()):
        return None
    size = sum(each.size * each.dtype.itemsize for each in (*feeds.values(), *run.results.values()))
    return Replay(run, names, feeds, workspace) if size <= _MOST_BYTES else None


def _is_plain(given: object) -> bool:
    """Whether it holds numbers that the checks pass on as they are."""
    return type(given) is np.ndarray and given.dtype.isnative and given.dtype.kind not in "OSTU"


def _used_inputs(run: Repeat) -> list[str]:
    return [run.segment.inputs[number] for number in run.plan.used_inputs]


def _forms(feeds: Mapping[str, Any]) -> dict[str, object]:
    return {name: type(each) is np.ndarray and (each.shape, each.dtype) for name, each in feeds.items()}
