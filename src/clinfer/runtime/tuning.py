"""What has been measured on a device, kept in a JSON file for each device and driver."""

import hashlib
import json
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import platformdirs

from clinfer.errors import Error
from clinfer.runtime.disk import write_atomically

VERSION = 1

# For each class of kernel, each candidate's time as a share of the default's. None marks one that is ruled out.
Shares: TypeAlias = Mapping[str, float | None]
Results: TypeAlias = Mapping[str, Shares]

_unsaved: dict[Path, dict[str, Shares]] = {}


class Tuning:
    def __init__(self, identity: Mapping[str, str]) -> None:
        self._identity = identity
        folder = Path(os.environ.get("CLINFER_TUNING") or Path(platformdirs.user_data_dir("clinfer")) / "tuning")
        self.path = folder / f"{hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]}.json"

    def read(self) -> Results:
        try:
            document = json.loads(self.path.read_bytes())
            if document["version"] != VERSION:
                raise ValueError(f"it has version {document['version']!r}, and this clinfer reads version {VERSION}")
            return {
                key: {name: None if share is None else float(share) for name, share in shares.items()}
                for key, shares in document["results"].items()
            }
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as failure:
            raise Error(f"cannot read the tuning results in '{self.path}': {failure}") from failure

    def usable(self) -> Results:
        """A model runs without them, only slower."""
        try:
            return {**self.read(), **_unsaved.get(self.path, {})}
        except Error as failure:
            warnings.warn(f"{failure}; using the defaults", stacklevel=1)
            return dict(_unsaved.get(self.path, {}))

    def keep(self, key: str, shares: Shares) -> None:
        """As `add`, for what nobody asked to have measured. If that cannot be saved, it lasts for this process."""
        try:
            self.add(key, shares)
        except Error:
            _unsaved.setdefault(self.path, {})[key] = shares

    def add(self, key: str, shares: Shares) -> None:
        """Reads the file again first, so that it keeps what another process has added."""
        results = self.read()
        results = {**results, key: {**results.get(key, {}), **shares}}
        document = {"version": VERSION, **self._identity, "results": results}
        try:
            write_atomically(self.path, json.dumps(document, indent=1).encode())
        except OSError as failure:
            raise Error(f"cannot write the tuning results to '{self.path}': {failure}") from failure
