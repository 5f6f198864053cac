"""A folder's safetensors. They are views of the mapped files, where the safetensors package would copy them."""

import json
import math
import mmap
import re
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.checkpoints.folder.documents import interpreting, read_json
from clinfer.frontends.checkpoints.quantizing import FLOATS
from clinfer.frontends.sources import mapped
from clinfer.ir.dtypes import Array

INDEX = "model.safetensors.index.json"
_LONGEST_HEADER = 10**8  # the format's own limit
_TYPES = FLOATS | dict.fromkeys(("U8", "F8_E4M3", "F8_E8M0"), np.dtype(np.uint8))
# What takes images or sound, drafts tokens, serves training, or can be worked out.
_UNUSED = re.compile(
    r"(^|\.)((vision|audio)_(tower|model|embedder)|visual|embed_(vision|audio)|multi_modal_projector|mtp|pooler|cls)\."
    r"|\.(inv_freq|position_ids|activation_scale|input_scale)$|^lm_head\.(dense|layer_norm|decoder)\."
)


class Raw(NamedTuple):
    type: str
    array: Array


def file_names(folder: Path) -> list[str]:
    if not (folder / INDEX).exists():
        return ["model.safetensors"]
    with interpreting(folder / INDEX):
        names = sorted(set(read_json(folder / INDEX)["weight_map"].values()))
        if any(PurePath(name).name != name for name in names):
            raise ModelError(f"'{folder / INDEX}' names a file outside its folder")
    return names


def read(folder: Path) -> tuple[dict[str, Raw], list[mmap.mmap]]:
    files = {folder / name: mapped(folder / name) for name in file_names(folder)}
    return {name: each for path, data in files.items() for name, each in _tensors(path, data)}, list(files.values())


def _tensors(path: Path, data: mmap.mmap) -> Iterator[tuple[str, Raw]]:
    start = 8 + int.from_bytes(data[:8], "little")
    if data[8:9] != b"{" or start > min(len(data), _LONGEST_HEADER):
        raise ModelError(f"'{path}' is not a safetensors file, or is truncated")
    with interpreting(path):
        for name, entry in json.loads(data[8:start]).items():
            if name == "__metadata__" or _UNUSED.search(name):
                continue
            kind, shape, (first, end) = entry["dtype"], entry["shape"], entry["data_offsets"]
            if kind not in _TYPES:
                raise ModelError(f"'{path}': tensor {name!r:.80} has the format {kind}, which is not supported")
            if start + end > len(data):
                raise ModelError(f"'{path}' is truncated: tensor {name!r:.80} reaches to byte {start + end}")
            if not 0 <= first < end or end - first != math.prod(map(int, shape)) * _TYPES[kind].itemsize:
                raise ModelError(f"'{path}' is damaged: the shape of tensor {name!r:.80} does not fit its bytes")
            flat = np.frombuffer(data, np.uint8, end - first, start + first)
            yield name, Raw(kind, flat.view(_TYPES[kind]).reshape(shape))
