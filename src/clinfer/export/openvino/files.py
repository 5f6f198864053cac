"""Saving models in OpenVINO's format, where several may share one file of weights."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO
from xml.etree import ElementTree

from clinfer.errors import InputError
from clinfer.export.openvino.library import ov


def save(models: Mapping[Path, Any], weights: Path) -> None:
    """Writes each model's graph to its path, and each distinct constant of any of them to `weights` once."""
    offsets: dict[bytes, int] = {}
    try:
        with TemporaryDirectory(dir=weights.parent) as name:
            own, shared = Path(name, "own.xml"), Path(name, "shared.bin")
            graphs = {}
            with shared.open("wb") as target:
                for path, model in models.items():
                    ov.save_model(model, own, compress_to_fp16=False)
                    graphs[path] = ElementTree.parse(own)
                    with own.with_suffix(".bin").open("rb") as source:
                        for constant in graphs[path].iterfind(".//layer[@type='Const']/data"):
                            _move(constant, source, target, offsets)
            shared.replace(weights)
        for path, graph in graphs.items():
            graph.write(path)
    except OSError as failure:
        raise InputError(f"cannot write the export to '{weights.parent}': {failure.strerror}") from failure


def _move(constant: ElementTree.Element, source: BinaryIO, target: BinaryIO, offsets: dict[bytes, int]) -> None:
    source.seek(int(constant.attrib["offset"]))
    data = source.read(int(constant.attrib["size"]))
    digest = hashlib.sha256(data).digest()
    if digest not in offsets:
        target.write(bytes(-target.tell() % 8))  # the file is mapped, so elements must be aligned in it
        offsets[digest] = target.tell()
        target.write(data)
    constant.set("offset", str(offsets[digest]))
