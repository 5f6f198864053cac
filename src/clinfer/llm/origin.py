"""Where a language model came from, so that another process or machine can load the same one."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from clinfer.errors import Error
from clinfer.frontends.pickling import stamp_of
from clinfer.frontends.sources import is_remote


class Origin:
    def __init__(self, model: str | os.PathLike[str], paths: Sequence[Path]) -> None:
        self.model = str(model) if is_remote(model) else str(Path(model).absolute())
        self._folder = paths[0].absolute().parent
        self._stamps = {each.absolute().relative_to(self._folder).as_posix(): stamp_of(each) for each in paths}

    @cached_property
    def digests(self) -> dict[str, str]:
        """Of its files, by their names."""
        if any(stamp_of(self._folder / name) != stamp for name, stamp in self._stamps.items()):
            raise Error(f"the model cannot be pickled, since '{self.model}' is no longer what it loaded")
        return {name: _digest(self._folder / name) for name in self._stamps}

    def matches(self, digests: Mapping[str, str]) -> bool:
        return all(self.digests.get(name) == digest for name, digest in digests.items())


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
