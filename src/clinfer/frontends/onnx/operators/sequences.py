"""Sequences and optionals. The host keeps the lists; the tensors in them stay on the device."""

from typing import Any

import numpy as np

from clinfer.errors import InputError
from clinfer.frontends.onnx.host import Host
from clinfer.frontends.onnx.registry import operator


def _position(given: Any, length: int, host: Host, default: int, most: int) -> int:
    position = default if given is None else int(host.read(given).item())
    if not -length <= position <= most:
        raise InputError(f"position {position} is out of range for a sequence of {length}")
    return position + length if position < 0 else position


@operator("SequenceEmpty")
def empty(*, dtype: int = 1, host: Host) -> list[Any]:
    return [[]]


@operator("SequenceConstruct")
def construct(*tensors: Any, host: Host) -> list[Any]:
    return [list(tensors)]


@operator("SequenceLength")
def length(sequence: list[Any], *, host: Host) -> list[Any]:
    return [np.array(len(sequence), np.int64)]


@operator("SequenceAt")
def at(sequence: list[Any], position: Any, *, host: Host) -> list[Any]:
    return [sequence[_position(position, len(sequence), host, 0, len(sequence) - 1)]]


@operator("SequenceInsert")
def insert(sequence: list[Any], tensor: Any, position: Any = None, *, host: Host) -> list[Any]:
    place = _position(position, len(sequence), host, len(sequence), len(sequence))
    return [[*sequence[:place], tensor, *sequence[place:]]]


@operator("SequenceErase")
def erase(sequence: list[Any], position: Any = None, *, host: Host) -> list[Any]:
    place = _position(position, len(sequence), host, -1, len(sequence) - 1)
    return [sequence[:place] + sequence[place + 1 :]]


@operator("ConcatFromSequence")
def concat(sequence: list[Any], *, axis: int, new_axis: int = 0, host: Host) -> list[Any]:
    return [host.join(sequence, axis, is_new_axis=bool(new_axis))]


@operator("SplitToSequence")
def split(x: Any, parts: Any = None, *, axis: int = 0, keepdims: int = 1, host: Host) -> list[Any]:
    extent, sizes = x.shape[axis], 1 if parts is None else host.read(parts).tolist()
    if isinstance(sizes, int):
        sizes = [min(sizes, extent - start) for start in range(0, extent, sizes)]
    return [host.split(x, axis, sizes, keeps_axis=bool(keepdims) or parts is not None)]


@operator("Optional")
def optional(contents: Any = None, *, type: Any = None, host: Host) -> list[Any]:
    return [contents]


@operator("OptionalHasElement")
def has_element(contents: Any = None, *, host: Host) -> list[Any]:
    return [np.array(contents is not None)]


@operator("OptionalGetElement")
def get_element(contents: Any = None, *, host: Host) -> list[Any]:
    if contents is None:
        raise InputError("the optional is empty")
    return [contents]
