"""A folder's generation_config.json. What it says of tokens holds, and how it would sample is a recommendation."""

import operator
from pathlib import Path
from typing import Any

from clinfer.errors import ModelError
from clinfer.frontends.checkpoints.checkpoint import Generation
from clinfer.frontends.checkpoints.folder.config import Config
from clinfer.frontends.checkpoints.folder.documents import interpreting, read_json

FILE = "generation_config.json"
_SAMPLING = {"temperature": 1.0, "top_k": 50, "top_p": 1.0, "min_p": 0.0, "repetition_penalty": 1.0}  # its defaults
# With the value, besides null, at which each does nothing.
_UNSUPPORTED: dict[str, Any] = {
    "min_length": 0, "min_new_tokens": 0, "no_repeat_ngram_size": 0, "encoder_no_repeat_ngram_size": 0, "num_beams": 1,
    "encoder_repetition_penalty": 1, "guidance_scale": 1, "penalty_alpha": 0, "token_healing": False,
    "forced_bos_token_id": None, "forced_eos_token_id": None, "exponential_decay_length_penalty": None,
    "sequence_bias": [], "force_words_ids": [], "constraints": [], "dola_layers": None, "watermarking_config": None,
}  # fmt: skip


def read(folder: Path, config: Config) -> tuple[Generation, set[int]]:
    """And the tokens that end a reply."""
    path = folder / FILE
    path, entries = (path, read_json(path)) if path.exists() else (folder / "config.json", config)
    with interpreting(path):
        for key, neutral in _UNSUPPORTED.items():
            if entries.get(key) not in (None, neutral):
                raise ModelError(f"'{path}' has {key} = {entries[key]!r:.40}, which is not supported")
        ends = set(_ids(entries.get("eos_token_id")) or _ids(config.get("eos_token_id")))
        bad_words = [_ids(each) for each in entries.get("bad_words_ids") or []]
        if any(len(each) != 1 for each in bad_words):
            raise ModelError(f"'{path}' has bad_words_ids of several tokens, which are not supported")
        suppressed = _ids(entries.get("suppress_tokens")) + tuple(each for (each,) in bad_words if each not in ends)
        stops = tuple(str(each) for each in _listed(entries.get("stop_strings")) if each)
        return Generation(suppressed, _ids(entries.get("begin_suppress_tokens")), stops, _sampling(entries)), ends


def _sampling(entries: Any) -> dict[str, Any]:
    given = {key: entries[key] for key in _SAMPLING if entries.get(key) is not None}
    if not (given or "do_sample" in entries):
        return {}
    return _SAMPLING | given | ({} if entries.get("do_sample") else {"temperature": 0})


def _ids(entry: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, _listed(entry)))


def _listed(entry: Any) -> list[Any]:
    return entry if isinstance(entry, list) else [] if entry is None else [entry]
