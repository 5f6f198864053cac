"""Plans in the disposable cache on disk, so that a later process need not trace or compile."""

import hashlib
import io
import os
import pickle
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, get_args

import numpy as np

from clinfer.codegen.multiply import Use, trial_key
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import Array
from clinfer.ir.value import constant
from clinfer.runtime import disk
from clinfer.runtime.plan import Plan
from clinfer.runtime.target import Code
from clinfer.runtime.workspace import Workspace

_MOST_VARIANTS = 8  # under one key
_FIRST_RUN = "first run"  # no plan's key


class Store:
    def __init__(self, workspace: Workspace, model: str, weights: Mapping[Any, Array]) -> None:
        """`model` stands for all that the plans depend on besides their keys. They only name its `weights`."""
        device, self._workspace, self._weights = workspace.device, workspace, weights
        identity = _release(), device.name, device.platform, device.driver, os.environ.get("CLINFER_PORTABLE"), model
        self._prefix = hashlib.sha256(ascii((*identity, workspace.target)).encode()).hexdigest()

    def load(self, key: Hashable) -> Iterator[tuple[Plan, Any]]:
        """What was saved under a key and tuned as the device now is, the latest first. A key counts by its `repr`."""
        for variant in self._entry(key):
            plan, note, tuned = _Unpickler(variant, self._weights).load()
            if tuned == self._tuned(plan):
                yield plan, note

    def save(self, key: Hashable, plan: Plan, note: object) -> None:
        with suppress(RecursionError):  # a recipe of thousands of steps
            _Pickler(file := io.BytesIO(), self._weights).dump((plan, note, self._tuned(plan)))
            disk.save(self._name(key), pickle.dumps([file.getvalue(), *self._entry(key)[: _MOST_VARIANTS - 1]]))

    def load_programs(self) -> list[list[Code]]:
        """Those of each plan that a first run took."""
        return self._entry(_FIRST_RUN)

    def save_programs(self, programs: list[list[Code]]) -> None:
        disk.save(self._name(_FIRST_RUN), pickle.dumps(programs))

    def _tuned(self, plan: Plan) -> list[object]:
        keys = [*(each.tuning_key or "" for each in plan.kernels), *map(trial_key, get_args(Use))]
        return [self._workspace.target.tuned.get(key) for key in dict.fromkeys(keys)]

    def _entry(self, key: Hashable) -> list[Any]:
        entry = disk.load(self._name(key))
        return pickle.loads(entry) if entry else []

    def _name(self, key: Hashable) -> bytes:
        return f"plan {self._prefix} {key!a}".encode()


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, weights: Mapping[Any, Array]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._weights = weights

    def persistent_id(self, thing: object) -> Hashable:
        return thing.key if isinstance(thing, p.Constant) and thing.key in self._weights else None


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, weights: Mapping[Any, Array]) -> None:
        super().__init__(io.BytesIO(data))
        self._constant = cache(lambda key: constant(weights[key], key=key).op)

    def persistent_load(self, key: Hashable) -> p.Primitive:
        return self._constant(key)


@cache
def _release() -> bytes:
    """A digest of clinfer's own files, since any change to them may change a plan, and of NumPy's version."""
    digest = hashlib.sha256(np.__version__.encode())
    for folder, inner, names in os.walk(Path(__file__).parents[1]):
        inner[:] = sorted(set(inner) - {"__pycache__"})
        for name in sorted(names):
            digest.update(Path(folder, name).read_bytes())
    return digest.digest()
