"""Plans in the disposable cache on disk, so that a later process need not trace or compile."""

import hashlib
import io
import os
import pickle
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from clinfer.ir import primitives as p
from clinfer.ir.dtypes import Array
from clinfer.ir.value import constant
from clinfer.runtime import disk
from clinfer.runtime.workspace import Workspace

_MOST_VARIANTS = 8  # under one key


class Store:
    def __init__(self, workspace: Workspace, model: str, weights: Mapping[Any, Array]) -> None:
        """`model` stands for all that the plans depend on besides their keys. They only name its `weights`."""
        device, self._weights = workspace.device, weights
        identity = _release(), device.name, device.platform, device.driver, os.environ.get("CLINFER_PORTABLE"), model
        self._prefix = hashlib.sha256(ascii((*identity, workspace.target)).encode()).hexdigest()

    def load(self, key: Hashable) -> Iterator[Any]:
        """What was saved under a key, the latest first. A key counts by its `repr`."""
        for variant in self._variants(key):
            yield _Unpickler(variant, self._weights).load()

    def save(self, key: Hashable, contents: object) -> None:
        with suppress(RecursionError):  # a recipe of thousands of steps
            _Pickler(file := io.BytesIO(), self._weights).dump(contents)
            disk.save(self._name(key), pickle.dumps([file.getvalue(), *self._variants(key)[: _MOST_VARIANTS - 1]]))

    def _variants(self, key: Hashable) -> list[bytes]:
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
