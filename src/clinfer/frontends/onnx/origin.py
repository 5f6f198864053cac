"""Where a model came from, so that another process or machine can load the same one."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from google.protobuf.message import EncodeError

from clinfer.errors import Error
from clinfer.frontends.sources import is_remote


class Origin:
    def __init__(self, source: Any, *, has_external_data: bool) -> None:
        self._portable: bytes | str | None = None
        self._file: tuple[Path, object] | None = None  # is read only when it is needed, which saves holding it
        if is_remote(source):
            self._portable = source
        elif isinstance(source, str | os.PathLike):
            path = Path(source).absolute()
            self._portable, self._file = str(path) if has_external_data else None, (path, _stamp(path))
        elif isinstance(source, bytes | bytearray | memoryview):
            self._portable = bytes(source)
        elif hasattr(source, "opset_import"):
            with suppress(EncodeError, ValueError):  # it is over 2 GiB
                self._portable = source.SerializeToString()  # now, since its owner may go on to change it

    def portable(self) -> bytes | str:
        """The model itself, or its name if it is on the hub or has external data."""
        if self._file:
            path, stamp = self._file
            if stamp is None or stamp != _stamp(path):
                raise Error(f"the session cannot be pickled, since '{path}' is no longer what it loaded")
            return self._portable or path.read_bytes()
        if self._portable is None:
            raise Error("the session cannot be pickled: save its model, and open that by its path")
        return self._portable


def _stamp(path: Path) -> object:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.is_file() else None
