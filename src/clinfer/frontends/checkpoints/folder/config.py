"""A folder's config.json. Each entry is checked as it is read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from clinfer.errors import ModelError
from clinfer.frontends.checkpoints.folder.documents import read_json


class Config(dict[str, Any]):
    def __init__(self, folder: Path) -> None:
        """Of a model that also takes images or sound, the text model's."""
        self.path = folder / "config.json"
        document = read_json(self.path)
        text = document.get("text_config")
        super().__init__(document | (text if isinstance(text, dict) else {}))
        if document.get("tie_word_embeddings"):
            self["tie_word_embeddings"] = True

    def take_defaults(self, defaults: Mapping[str, Any]) -> None:
        for key, value in defaults.items():
            self.setdefault(key, value)

    def count(self, entry: str, default: int | None = None, *, least: int = 1) -> int:
        found: Any = default if self.get(entry) is None else self[entry]
        if found is None:
            raise self.error(f"lacks the entry {entry!r}")
        if not isinstance(found, int) or not least <= found < 2**31:
            raise self.error(f"needs a whole number from {least} up as its {entry}, but has {found!r:.40}")
        return found

    def positive(self, entry: str) -> float:
        if not (found := float(self[entry])) > 0:
            raise self.error(f"needs a positive number as its {entry}, but has {found}")
        return found

    def optional(self, entry: str) -> float | None:
        return None if self.get(entry) is None else self.positive(entry)

    def require(self, entry: str, *allowed: object) -> None:
        """It may always be missing or null."""
        if self.get(entry) not in (None, *allowed):
            raise self.error(f"has {entry} = {self[entry]!r:.40}, which is not supported")

    def error(self, problem: str) -> ModelError:
        return ModelError(f"'{self.path}' {problem}")
