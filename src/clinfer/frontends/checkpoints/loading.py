"""From whatever names a language model to its checkpoint."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path

from clinfer.errors import InputError
from clinfer.frontends.checkpoints import folder, gguf
from clinfer.frontends.checkpoints.checkpoint import Checkpoint, Tensor
from clinfer.frontends.checkpoints.formats import TYPES, Stored
from clinfer.frontends.checkpoints.gguf.file import is_gguf, part_names
from clinfer.frontends.checkpoints.quantizing import FLOATS, QUANTIZERS, Quantized, can_quantize
from clinfer.frontends.sources import is_remote, locate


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
        return model.lower().endswith(".gguf") or model.rstrip("/").count("/") < 2
    path = Path(model)
    return path.suffix.lower() == ".gguf" or path.is_dir() or is_gguf(path)


def _open(path: Path) -> Checkpoint:
    if path.suffix == ".safetensors":
        raise InputError(f"'{path}' holds only weights: name the folder that holds it and its config.json")
    return folder.read(path) if path.is_dir() else gguf.read(path)


def _download(name: str) -> Checkpoint:
    parts = name.removeprefix("hf:").split("/")
    if len(parts) < 2 or not all(parts) or (len(parts) > 2 and not name.lower().endswith(".gguf")):
        raise InputError(f"'{name}' must have the form hf:owner/repo or hf:owner/repo/path/in/repo.gguf")
    if len(parts) == 2:
        return folder.read(folder.download(name), name)
    paths = [locate(part) for part in part_names(name)]
    return gguf.read(paths[0])


def _quantized(checkpoint: Checkpoint, format: str) -> Checkpoint:
    """The matrix that gives the logits always gets 8 bits, since nothing after it averages out its errors."""
    tensors = checkpoint.tensors
    if any(each.type.format.name not in FLOATS for each in tensors.values()):
        raise InputError(f"'{checkpoint.name}' is quantised already, so it cannot be quantised to {format}")

    @cache  # so that tied weights stay one
    def packed(tensor: Tensor) -> Tensor:
        kind = TYPES["Q8_0" if tensor is tensors.get((None, "output")) else format]
        return Quantized(kind, tensor) if isinstance(tensor, Stored) and can_quantize(tensor) else tensor

    return replace(checkpoint, tensors={name: packed(each) for name, each in tensors.items()})
