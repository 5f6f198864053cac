"""The files with which sentence-transformers says how a text becomes an embedding."""

import json
from pathlib import Path, PurePath
from typing import Any

from clinfer.errors import ModelError
from clinfer.frontends.checkpoints.checkpoint import Pooling
from clinfer.frontends.checkpoints.folder.documents import interpreting, read_json
from clinfer.frontends.sources import mapped

FILES = "modules.json", "1_Pooling/config.json", "sentence_bert_config.json", "config_sentence_transformers.json"
_KINDS: dict[str, Any] = {
    "mean": "mean",
    "mean_tokens": "mean",
    "cls": "first",
    "cls_token": "first",
    "lasttoken": "last",
}


def read(folder: Path) -> Pooling | None:
    if not (path := folder / "modules.json").exists():
        return None
    with interpreting(path):
        modules = {each["type"].rpartition(".")[2]: each["path"] for each in json.loads(mapped(path)[:])}
        if others := modules.keys() - {"Transformer", "Pooling", "Normalize"}:
            raise ModelError(f"'{path}' has the module {min(others)!r:.40}, which is not supported")
        if PurePath(modules["Pooling"]).name != modules["Pooling"]:
            raise ModelError(f"'{path}' names a file outside its folder")
    own = read_json(path := folder / modules["Pooling"] / "config.json")
    text, prompts = (read_json(folder / name, is_needed=False) for name in FILES[2:])
    with interpreting(path):
        modes = own.get("pooling_mode") or [
            key.removeprefix("pooling_mode_") for key, each in own.items() if key.startswith("pooling_mode_") and each
        ]
        modes = [modes] if isinstance(modes, str) else modes
        if len(modes) != 1 or modes[0] not in _KINDS:
            raise ModelError(f"'{path}' pools by {modes!r:.80}, which is not supported")
        prefix = str((prompts.get("prompts") or {}).get(prompts.get("default_prompt_name")) or "")
        if prefix and not own.get("include_prompt", True):
            raise ModelError(f"'{path}' has include_prompt = False, which is not supported")
        longest = text.get("max_seq_length")
        return Pooling(
            _KINDS[modes[0]], "Normalize" in modules, longest and int(longest), prefix, bool(text.get("do_lower_case"))
        )
