"""Weights that a model keeps in other files, which must lie in its own folder."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.sources import Remote, locate, mapped
from clinfer.ir.dtypes import Array, DType


class ExternalData:
    def __init__(self, model: Path | None, remote: Remote | None = None) -> None:
        self._model, self._remote = model, remote
        self.is_used = False
        self.arrays: list[Array] = []  # all that it has read

    def read(self, tensor: Any, dtype: DType, count: int) -> Array:
        fields = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = fields.get("location", ""), int(fields.get("offset", 0))
        path, self.is_used = self._find(location), True
        if not count:
            return np.empty(0, dtype)
        try:
            contents = mapped(path)
        except ModelError as failure:
            raise ModelError(f"the model's external data is not usable: {failure}") from failure
        with contents:
            if not 0 <= offset <= len(contents) - count * dtype.itemsize:
                raise ValueError(f"{location!r} is too short to hold it")
            # A copy, so that the session does not depend on what becomes of the file.
            self.arrays.append(np.frombuffer(contents, dtype.newbyteorder("<"), count, offset).copy())
        return self.arrays[-1]

    def _find(self, location: str) -> Path:
        if self._model is None:
            raise ModelError(f"the model keeps weights in {location!r}, so it must be loaded by its path")
        relative = Path(os.path.normpath(location))
        path = self._model.parent / relative
        if relative.anchor or ".." in relative.parts or not any(map(_real(path).is_relative_to, _homes(self._model))):
            raise ModelError(f"the model names external data outside its own folder: {location!r}")
        if self._remote and not path.exists():
            locate(str(self._remote.beside(self._model, relative.as_posix())))
        return path


def _real(path: Path) -> Path:
    """Unlike `Path.resolve`, it leaves a loop of links for whoever opens it to report."""
    return Path(os.path.realpath(path))


def _homes(model: Path) -> list[Path]:
    """Where links may lead. In the Hugging Face cache they go to the repository's blobs, or to shared ones."""
    repositories = [each.parent for each in _real(model.parent).parents if each.name == "snapshots"]
    blobs = [folder / "blobs" for each in repositories for folder in (each, each.parent)]
    return [_real(model.parent), _real(model).parent, *blobs]
