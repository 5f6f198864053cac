"""Where a model came from, so that another process or machine can load the same one."""

import hashlib
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from google.protobuf.message import EncodeError

from clinfer.errors import Error
from clinfer.frontends.onnx.external import ExternalData
from clinfer.frontends.pickling import stamp_of
from clinfer.frontends.sources import is_remote


class Origin:
    def __init__(self, source: Any, path: Path | None, external: ExternalData, digest: bytes | None = None) -> None:
        self._portable: bytes | str | None = None
        self._external, self._digest = external, digest
        # It is read again only when it is needed, which saves holding it.
        self._file = None if path is None else (path.absolute(), stamp_of(path))
        if is_remote(source):
            self._portable = source
        elif isinstance(source, str | os.PathLike):
            self._portable = str(Path(source).absolute()) if external.is_used else None
        elif isinstance(source, bytes | bytearray | memoryview):
            self._portable = bytes(source)
        elif hasattr(source, "opset_import"):
            with suppress(EncodeError, ValueError):  # it is over 2 GiB
                self._portable = source.SerializeToString()  # now, since its owner may go on to change it
        else:
            self._file = None

    def portable(self) -> bytes | str:
        """The model itself, or its name if it is on the hub or has external data."""
        if self._portable is None and self._file is None:
            raise Error("the session cannot be pickled: save its model, and open that by its path")
        return self._portable or self._file_as_loaded()

    @cached_property
    def digest(self) -> str | None:
        """A digest of all that was loaded, unless that was a message too large to serialise."""
        if self._digest is None and not isinstance(self._portable, bytes):
            return None
        digest = hashlib.sha256(self._digest or cast(bytes, self._portable))
        for array in self._external.arrays:
            digest.update(array.data)
        return digest.hexdigest()

    def _file_as_loaded(self) -> bytes:
        assert self._file is not None
        path, stamp = self._file
        if stamp is None or stamp != stamp_of(path):
            raise Error(f"the session cannot be pickled, since '{path}' is no longer what it loaded")
        return path.read_bytes()
