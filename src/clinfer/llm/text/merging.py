"""Ordinary text to tokens and back, for each kind of vocabulary. The tokenizers library does the merging."""

import importlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from clinfer.errors import Error, ModelError
from clinfer.frontends.checkpoints.vocabulary import BYTE_TOKENS, SPACE_MARK, BytePairs, Pipeline, Scores

# Byte-level tokens spell each byte as a visible character: its own in Latin-1, or else the next from 256 on.
_VISIBLE = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
_BYTE_OF = {chr(byte): byte for byte in _VISIBLE} | {
    chr(256 + place): byte for place, byte in enumerate(sorted(set(range(256)) - set(_VISIBLE)))
}


class ByteLevel:
    def __init__(self, ids: Mapping[str, int], rule: BytePairs) -> None:
        steps = [_split(each) for each in rule.splits]
        steps.append({"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False})
        model = {"vocab": ids, "merges": rule.merges, "ignore_merges": rule.whole_words}
        self._library = _build(model, {"type": "Sequence", "pretokenizers": steps})

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [self._library.encode(text).ids for text in texts]

    def decode(self, token: str) -> bytes:
        return b"".join(bytes([_BYTE_OF[each]]) if each in _BYTE_OF else each.encode() for each in token)


class SentencePiece:
    """Any two neighbours merge if they make a token, the best score first.

    The library wants those pairs listed. Listing Gemma's half a million takes seconds, so each call lists only the
    few that occur in its texts.
    """

    def __init__(self, ids: Mapping[str, int], rule: Scores) -> None:
        self._ids, self._scores = ids, rule.scores.tolist()
        self._cuts = _split(f"{SPACE_MARK}[^{SPACE_MARK}]*") if rule.splits_words else None
        self._lengths = set(map(len, ids))
        # The library insists on all bytes. Those that the vocabulary lacks get ids beyond it, and are dropped.
        self._bytes = {text: ids.get(text, len(self._scores) + byte) for byte, text in enumerate(BYTE_TOKENS)}

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        texts = [text.replace(" ", SPACE_MARK) for text in texts]
        parts = (text[at : at + size] for text in texts for size in self._lengths for at in range(len(text) - size + 1))
        ids = {part: self._ids[part] for part in filter(self._ids.__contains__, parts) if part not in self._bytes}
        # Among equal scores the leftmost pair should win, which for a run of spaces is the longest.
        ranked = sorted(ids, key=lambda token: (-self._scores[ids[token]], -len(token)))
        pairs = ((token[:cut], token[cut:]) for token in ranked for cut in range(len(token) - 1, 0, -1))
        merges = [pair for pair in pairs if pair[0] in ids and pair[1] in ids]
        library = _build({"vocab": ids | self._bytes, "merges": merges, "byte_fallback": True}, self._cuts)
        return [[each for each in library.encode(text).ids if each < len(self._scores)] for text in texts]

    def decode(self, token: str) -> bytes:
        return bytes.fromhex(token[3:5]) if token in self._bytes else token.replace(SPACE_MARK, " ").encode()


class Other:
    def __init__(self, steps: Pipeline) -> None:
        self._library = _build(steps.model, steps.pre_tokenizer, steps.normalizer)
        self._continuation = steps.model.get("continuing_subword_prefix")

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [self._library.encode(text).ids for text in texts]

    def decode(self, token: str) -> bytes:
        if self._continuation:
            return (
                token.removeprefix(self._continuation) if token.startswith(self._continuation) else f" {token}"
            ).encode()
        return bytes.fromhex(token[3:5]) if token in BYTE_TOKENS else token.replace(SPACE_MARK, " ").encode()


def require_library(name: str = "tokenizers") -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as failure:
        raise Error(f"language models need the {name} package: pip install 'clinfer[llm]'") from failure


def _split(pattern: str) -> dict[str, Any]:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def _build(model: dict[str, Any], pre_tokenizer: Any = None, normalizer: Any = None) -> Any:
    """By way of JSON, which versions 0.2x and 1 of the library share, unlike their classes."""
    library = require_library()
    steps = {"normalizer": normalizer, "pre_tokenizer": pre_tokenizer, "model": {"type": "BPE", **model}}
    document = {"version": "1.0", "added_tokens": (), **steps}
    try:
        tokenizer = library.Tokenizer.from_str(json.dumps(document))
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    except Exception as failure:  # 0.2x raises nothing narrower
        raise ModelError(f"the model's vocabulary is damaged: {failure!s:.200}") from failure
