"""What `clinfer tune` has measured on a device, kept in a JSON file for each device and driver."""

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

# For each class of kernel, each candidate's time as a share of the default's. None marks one that failed its check.
Shares: TypeAlias = Mapping[str, float | None]
Results: TypeAlias = Mapping[str, Shares]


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
            return self.read()
        except Error as failure:
            warnings.warn(f"{failure}; using the defaults", stacklevel=1)
            return {}

    def add(self, key: str, shares: Shares) -> None:
        """Reads the file again first, so that it keeps what another process has added."""
        results = self.read()
        results = {**results, key: {**results.get(key, {}), **shares}}
        document = {"version": VERSION, **self._identity, "results": results}
        try:
            write_atomically(self.path, json.dumps(document, indent=1).encode())
        except OSError as failure:
            raise Error(f"cannot write the tuning results to '{self.path}': {failure}") from failure
