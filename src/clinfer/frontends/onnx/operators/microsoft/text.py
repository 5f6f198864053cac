"""What scikit-learn's text pipelines need besides ONNX's own operators on strings."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.onnx.host import Host
from clinfer.frontends.onnx.operators.microsoft import DOMAIN
from clinfer.frontends.onnx.operators.strings import compiled, texts_of
from clinfer.frontends.onnx.registry import operator
from clinfer.frontends.onnx.tensors import STRING

_WORD = 2**32


@operator("Tokenizer", domain=DOMAIN)
def tokenize(
    x: Any,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: Sequence[str] = (),
    tokenexp: str = "",
    host: Host,
) -> list[Any]:
    if bool(separators) == bool(tokenexp):
        raise ModelError("it needs either separators or tokenexp")

    def tokens_of(text: str) -> list[str]:
        if tokenexp == "." or list(separators) == [""]:
            return list(text)
        tokens = [each.group() for each in compiled(tokenexp, longest=True).finditer(text)] if tokenexp else [text]
        for separator in separators:
            tokens = [part for each in tokens for part in compiled(separator, longest=True).split(each)]
        return [each for each in tokens if len(each) >= max(mincharnum, 1)]

    rows = list(map(tokens_of, texts_of(x, host)))
    rows = [["\x02", *row, "\x03"] for row in rows] if mark and any(rows) else rows
    width = max(map(len, rows), default=0)
    padded = np.array([token for row in rows for token in row + [pad_value] * (width - len(row))], STRING)
    return [padded.reshape((*x.shape, width) if rows else x.shape)]


@operator("MurmurHash3", domain=DOMAIN)
def murmur_hash(x: Any, *, positive: int = 1, seed: int = 0, host: Host) -> list[Any]:
    keys = (each.encode() if isinstance(each, str) else each.tobytes() for each in host.read(x).flat)
    hashes = np.array([_murmur(key, seed % _WORD) for key in keys], np.uint32).reshape(x.shape)
    return [hashes if positive else hashes.view(np.int32)]


def _murmur(key: bytes, state: int) -> int:
    """MurmurHash3's 32-bit form for x86."""
    for start in range(0, len(key), 4):
        word = int.from_bytes(key[start : start + 4], "little")
        state ^= _rotated(word * 0xCC9E2D51 % _WORD, 15) * 0x1B873593 % _WORD
        if start + 4 <= len(key):
            state = (_rotated(state, 13) * 5 + 0xE6546B64) % _WORD
    state ^= len(key)
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1):
        state = (state ^ state >> shift) * factor % _WORD
    return state


def _rotated(word: int, places: int) -> int:
    return (word << places | word >> 32 - places) % _WORD
