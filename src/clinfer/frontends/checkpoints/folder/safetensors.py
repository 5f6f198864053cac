"""A folder's safetensors. They are views of the mapped files, where the safetensors package would copy them."""

import json
import math
import mmap
import re
from collections.abc import Iterator
from pathlib import Path, PurePath

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.checkpoints.folder.documents import interpreting, read_json
from clinfer.frontends.checkpoints.formats import TYPES, Stored, as_f32
from clinfer.frontends.checkpoints.quantizing import FLOATS, as_float32
from clinfer.frontends.sources import mapped

INDEX = "model.safetensors.index.json"
_LONGEST_HEADER = 10**8  # the format's own limit
_UNUSED = re.compile(r"vision_tower\.|multi_modal_projector\.|\.inv_freq$")


def file_names(folder: Path) -> list[str]:
    if not (folder / INDEX).exists():
        return ["model.safetensors"]
    with interpreting(folder / INDEX):
        names = sorted(set(read_json(folder / INDEX)["weight_map"].values()))
        if any(PurePath(name).name != name for name in names):
            raise ModelError(f"'{folder / INDEX}' names a file outside its folder")
    return names


def read(folder: Path) -> tuple[dict[str, Stored], list[mmap.mmap]]:
    files = {folder / name: mapped(folder / name) for name in file_names(folder)}
    return {name: each for path, data in files.items() for name, each in _tensors(path, data)}, list(files.values())


def _tensors(path: Path, data: mmap.mmap) -> Iterator[tuple[str, Stored]]:
    start = 8 + int.from_bytes(data[:8], "little")
    if data[8:9] != b"{" or start > min(len(data), _LONGEST_HEADER):
        raise ModelError(f"'{path}' is not a safetensors file, or is truncated")
    with interpreting(path):
        for name, entry in json.loads(data[8:start]).items():
            if name == "__metadata__" or _UNUSED.search(name):
                continue
            kind, shape, (first, end) = entry["dtype"], entry["shape"], entry["data_offsets"]
            if kind not in FLOATS:
                raise ModelError(f"'{path}': tensor {name!r:.80} has the format {kind}, not {' or '.join(FLOATS)}")
            if start + end > len(data):
                raise ModelError(f"'{path}' is truncated: tensor {name!r:.80} reaches to byte {start + end}")
            if not 0 <= first < end or end - first != math.prod(map(int, shape)) * FLOATS[kind].itemsize:
                raise ModelError(f"'{path}' is damaged: the shape of tensor {name!r:.80} does not fit its bytes")
            array = np.frombuffer(data, np.uint8, end - first, start + first).view(FLOATS[kind]).reshape(shape)
            yield name, Stored(TYPES[kind], array.view(np.uint8)) if array.ndim > 1 else as_f32(as_float32(array))
