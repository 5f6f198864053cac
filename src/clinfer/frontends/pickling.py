"""Objects that pickle as what they were opened from."""

import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from clinfer.errors import Error

_reopening = threading.RLock()


def stamp_of(path: Path) -> object:
    """It changes when the file does."""
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.is_file() else None


class Reopening:
    """It opens at its first use: a scheduler that only passes it on needs no device, and pools lose errors here."""

    _PICKLE_VERSION: ClassVar[int]

    def _state(self) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def _reopened(cls, state: dict[str, Any]) -> "Reopening":
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return vars(self).get("_pickled") or {"version": self._PICKLE_VERSION, **self._state()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._pickled = state

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            if name.startswith("_") and not name.startswith("__"):
                with _reopening:
                    if state := vars(self).get("_pickled"):
                        if state["version"] > self._PICKLE_VERSION:
                            raise Error(
                                f"it was pickled by a newer clinfer, in version {state['version']} of the format"
                            )
                        vars(self).update(vars(self._reopened(state)))
                        del self._pickled
            return object.__getattribute__(self, name)
