"""The GGUF format. Tensors are views of the mapped file, so nothing is loaded until it is used."""

import math
import mmap
import os
import re
import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.checkpoints.formats import TYPES, BlockType, Stored
from clinfer.frontends.sources import mapped

# Far beyond any real model, yet low enough that a damaged count in a large file fails quickly.
_MOST_ENTRIES = 2**16  # keys, and tensors
_MOST_STRINGS = 2**22  # in one array
_LONGEST_STRING = 2**27  # some files hold a whole tokenizer.json
_MOST_AXES = 4

_NUMBERS = {0: "u1", 1: "i1", 2: "<u2", 3: "<i2", 4: "<u4", 5: "<i4", 6: "<f4", 7: "?", 10: "<u8", 11: "<i8", 12: "<f8"}
_STRING, _ARRAY = 8, 9
_SUPPORTED = {each.number: each for each in TYPES.values()}
_UNSUPPORTED = {
    9: "Q8_1", 15: "Q8_K", 24: "I8", 25: "I16", 26: "I32", 27: "I64", 28: "F64", 31: "Q4_0_4_4", 32: "Q4_0_4_8",
    33: "Q4_0_8_8", 41: "Q1_0",
}  # fmt: skip
_PART = re.compile(r"(?P<stem>.*)-\d{5}-of-(?P<count>(?!00000)\d{5})\.gguf")


class Contents(NamedTuple):
    metadata: dict[str, Any]  # Python numbers and strings, NumPy arrays of numbers, and lists of strings
    tensors: dict[str, Stored]
    files: list[mmap.mmap]


def read(path: str | os.PathLike[str]) -> Contents:
    """Of a model that is split over several files, any one may be named."""
    path = Path(path)
    named = _File(path).contents()
    count = named.metadata.get("split.count", 1)
    if not isinstance(count, int):
        raise ModelError(f"'{path}' is damaged: split.count is not a whole number")
    if count <= 1:
        return named

    names = part_names(path.name)
    if len(names) != count:
        raise ModelError(f"'{path}' is one of {count} parts, whose names must end like -00001-of-{count:05}.gguf")
    parts = [named if name == path.name else _File(path.with_name(name)).contents() for name in names]
    metadata, tensors = parts[0].metadata, {name: each for part in parts for name, each in part.tensors.items()}
    promised = metadata.get("split.tensors.count")
    if not isinstance(promised, int) or not promised == len(tensors) == sum(len(part.tensors) for part in parts):
        raise ModelError(f"the {count} parts of '{path}' do not belong together: they should hold {promised} tensors")
    return Contents(metadata, tensors, [file for part in parts for file in part.files])


def is_gguf(path: Path) -> bool:
    try:
        return mapped(path)[:4] == b"GGUF"
    except ModelError:
        return False


def part_names(name: str) -> list[str]:
    """The names of all the files of a model, given one of them."""
    part = _PART.fullmatch(name)
    if not part:
        return [name]
    return [f"{part['stem']}-{index + 1:05}-of-{part['count']}.gguf" for index in range(int(part["count"]))]


class _Placement(NamedTuple):
    type: BlockType
    shape: tuple[int, ...]  # of its bytes
    offset: int


class _File:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._bytes: mmap.mmap = mapped(path)
        self._at = 0
        self._reading = "its header"

    def contents(self) -> Contents:
        self._check_signature()
        tensor_count, key_count = self._count("tensors", _MOST_ENTRIES), self._count("keys", _MOST_ENTRIES)
        metadata: dict[str, Any] = {}
        for _ in range(key_count):
            key = self._new_name("key", metadata)
            metadata[key] = self._value(self._integer(4))
        placements: dict[str, _Placement] = {}
        for _ in range(tensor_count):
            name = self._new_name("tensor", placements)
            placements[name] = self._placement()

        alignment = metadata.get("general.alignment", 32)
        if not isinstance(alignment, int) or alignment < 1 or alignment.bit_count() != 1:
            raise ModelError(f"'{self._path}' is damaged: general.alignment is not a power of two")
        start = self._at + -self._at % alignment
        tensors = {}
        for name, (kind, shape, offset) in placements.items():
            self._reading, self._at = f"tensor {name!r:.80}", start + offset
            if offset % alignment:
                raise self._damaged(f"has the offset {offset}, which is not a multiple of {alignment}")
            size = math.prod(shape)
            tensors[name] = Stored(kind, np.frombuffer(self._bytes, np.uint8, size, self._pass(size)).reshape(shape))
        return Contents(metadata, tensors, [self._bytes])

    def _check_signature(self) -> None:
        magic = self._bytes[:4]
        if magic[::-1] in (b"ggml", b"ggmf", b"ggjt"):
            raise ModelError(f"'{self._path}' is in GGML's format from before GGUF: convert the model again")
        if not b"GGUF".startswith(magic):
            raise ModelError(f"'{self._path}' is not a GGUF file: it starts with {self._bytes[:16]!r}")
        self._pass(4)
        version = self._integer(4)
        if version in (2 << 24, 3 << 24):
            raise ModelError(f"'{self._path}' is big-endian, but clinfer reads only little-endian GGUF files")
        if version not in (2, 3):
            raise ModelError(f"'{self._path}' is of GGUF version {version}, but clinfer reads versions 2 and 3")

    def _new_name(self, what: str, taken: dict[str, Any]) -> str:
        self._reading = f"the name of {what} {len(taken) + 1}"
        [name] = self._strings(1)
        self._reading = f"{what} {name!r:.80}"
        if name in taken:
            raise self._damaged("occurs twice")
        return name

    def _value(self, kind: int) -> Any:
        if kind == _STRING:
            return self._strings(1)[0]
        if kind != _ARRAY:
            return self._numbers(kind, 1).item()
        kind = self._integer(4)
        if kind == _ARRAY:
            raise ModelError(f"'{self._path}': {self._reading} is an array of arrays, which clinfer does not read")
        if kind == _STRING:
            return self._strings(self._count("strings", _MOST_STRINGS))
        return self._numbers(kind, self._integer(8)).copy()  # a view would keep the file mapped

    def _placement(self) -> _Placement:
        axes = self._integer(4)
        if axes > _MOST_AXES:
            raise self._damaged(f"has {axes} axes, and the limit is {_MOST_AXES}")
        shape = [self._integer(8) for _ in range(axes)][::-1] or [1]
        number, offset = self._integer(4), self._integer(8)
        if number not in _SUPPORTED:
            raise ModelError(
                f"'{self._path}': {self._reading} has the format {_UNSUPPORTED.get(number, f'number {number}')}, "
                f"which clinfer lacks; it has {', '.join(TYPES)}"
            )
        kind = _SUPPORTED[number]
        blocks, rest = divmod(shape[-1], kind.format.length)
        if rest or not all(shape):
            raise self._damaged(f"has the shape {shape}, but {kind.format.name} has blocks of {kind.format.length}")
        return _Placement(kind, (*shape[:-1], blocks * kind.size), offset)

    def _numbers(self, kind: int, count: int) -> Any:
        if kind not in _NUMBERS:
            raise self._damaged(f"has the unknown type {kind}")
        dtype = np.dtype(_NUMBERS[kind])
        return np.frombuffer(self._bytes, dtype, count, self._pass(count * dtype.itemsize))

    def _strings(self, count: int) -> list[str]:
        """A vocabulary and its merges are half a million of these, so the loop calls no method."""
        data, at, end, length_at = self._bytes, self._at, len(self._bytes), struct.Struct("<Q").unpack_from
        strings = []
        for _ in range(count):
            start = at + 8
            if start > end:
                raise self._truncated(start)
            at = start + length_at(data, at)[0]
            if at - start > _LONGEST_STRING:
                raise self._damaged(f"has a string of {at - start} bytes, and the limit is {_LONGEST_STRING}")
            strings.append(data[start:at].decode("utf-8", "replace"))
        self._pass(at - self._at)
        return strings

    def _count(self, what: str, limit: int) -> int:
        count = self._integer(8)
        if count > limit:
            raise self._damaged(f"counts {count} {what}, and the limit is {limit}")
        return count

    def _integer(self, size: int) -> int:
        return int.from_bytes(self._bytes[self._pass(size) : self._at], "little")

    def _pass(self, size: int) -> int:
        """Moves past some bytes, and gives where they start."""
        self._at += size
        if self._at > len(self._bytes):
            raise self._truncated(self._at)
        return self._at - size

    def _truncated(self, needed: int) -> ModelError:
        return ModelError(
            f"'{self._path}' is truncated or damaged: it has {len(self._bytes)} bytes, "
            f"but {self._reading} reaches to byte {needed}"
        )

    def _damaged(self, how: str) -> ModelError:
        return ModelError(f"'{self._path}' is damaged: {self._reading} {how}")
