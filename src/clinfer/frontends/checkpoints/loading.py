"""From whatever names a language model to its checkpoint."""

import os
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

from clinfer.errors import InputError
from clinfer.frontends.checkpoints import folder, gguf
from clinfer.frontends.checkpoints.checkpoint import Checkpoint
from clinfer.frontends.checkpoints.decoder import parts_of
from clinfer.frontends.checkpoints.gguf.choosing import pick
from clinfer.frontends.checkpoints.gguf.file import is_gguf, part_names
from clinfer.frontends.checkpoints.quantizing import FLOATS, QUANTIZERS, can_quantize
from clinfer.frontends.checkpoints.tensors import Tensor, quantized
from clinfer.frontends.sources import Remote, is_remote, list_files, locate


def load(model: str | os.PathLike[str], quantize: str | None = None) -> Checkpoint:
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"a language model is a path or an hf: name, not {type(model).__name__}")
    if quantize is not None and str(quantize).upper() not in QUANTIZERS:
        raise InputError(f"quantize is {quantize!r}, but must be {' or '.join(QUANTIZERS)}")
    checkpoint = _download(str(model).rstrip("/")) if is_remote(model) else _open(Path(model))
    return checkpoint if quantize is None else _quantized(checkpoint, quantize.upper())


def names_language_model(model: str) -> bool:
    """As opposed to an ONNX model. It downloads nothing."""
    if is_remote(model):
        return model.lower().endswith(".gguf") or not Remote.of(model).path
    path = Path(model)
    return path.suffix.lower() == ".gguf" or path.is_dir() or is_gguf(path)


def _open(path: Path) -> Checkpoint:
    if path.suffix == ".safetensors":
        raise InputError(f"'{path}' holds only weights: name the folder that holds it and its config.json")
    return folder.read(path) if path.is_dir() else gguf.read(path)


def _download(name: str) -> Checkpoint:
    stem, tag = found.groups() if (found := re.fullmatch(r"(hf:.*):([^/:]*)", name)) else (name, "")
    remote = Remote.of(stem)
    if remote.path and not name.lower().endswith(".gguf"):
        raise InputError(f"'{name}' must have the form hf:owner/repo, hf:owner/repo:Q4_K_M or hf:owner/repo/file.gguf")
    if not remote.path:
        if not tag and (local := folder.download(name)):
            return folder.read(local, name)
        name = f"{remote}/{pick(name, list_files(stem), tag)}"
    paths = [locate(part) for part in part_names(name)]
    return gguf.read(paths[0])


def _quantized(checkpoint: Checkpoint, format: str) -> Checkpoint:
    """The matrix that gives the logits always gets 8 bits, since nothing after it averages out its errors.

    A router stays as it is, since a small error there changes which experts a token gets.
    """
    tensors = checkpoint.tensors
    if any(each.type.format.name not in FLOATS for each in tensors.values()):
        raise InputError(f"'{checkpoint.name}' is quantised already, so it cannot be quantised to {format}")

    @cache  # so that tied weights stay one
    def packed(tensor: Tensor) -> Tensor:
        return quantized(tensor, "Q8_0" if tensor is tensors.get((None, "output")) else format)

    outer, blocks = parts_of(checkpoint)
    wanted = (item for each in (outer, *(block.tensors for block in blocks)) for item in each.items())
    matrices = {each[0] for (first, *_), each in wanted if first.is_packed and first.name != "router"}
    chosen = {name: packed(each) for name, each in tensors.items() if each in matrices and can_quantize(each.shape)}
    return replace(checkpoint, tensors={**tensors, **chosen})
