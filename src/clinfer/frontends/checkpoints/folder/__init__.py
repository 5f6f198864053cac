"""A Hugging Face folder of safetensors as a checkpoint. It means what it means to transformers."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.checkpoints.arranging import arranged
from clinfer.frontends.checkpoints.checkpoint import Checkpoint, Name
from clinfer.frontends.checkpoints.folder import generation, packing, pooling, safetensors, tokens
from clinfer.frontends.checkpoints.folder.config import Config
from clinfer.frontends.checkpoints.folder.dialects import Dialect, dialect_of
from clinfer.frontends.checkpoints.folder.documents import interpreting
from clinfer.frontends.checkpoints.formats import as_f32
from clinfer.frontends.checkpoints.naming import Naming
from clinfer.frontends.checkpoints.tensors import Tensor
from clinfer.frontends.sources import list_files, locate, locate_folder

_DOCUMENTS = "config.json", safetensors.INDEX, generation.FILE, *tokens.FILES, *pooling.FILES


def read(folder: Path, name: str | None = None) -> Checkpoint:
    name, dialect = name or str(folder), _dialect(folder)
    config, (raw, files), pooled = dialect.config, safetensors.read(folder), pooling.read(folder)
    with interpreting(config.path):
        stored = packing.joined(name, raw, config)
        naming = dialect.naming(stored)
        tensors = naming.read(name, stored, dialect.depth, config.count("num_nextn_predict_layers", 0, least=0))
        _prepare(tensors, dialect)
        settings = dialect.settings(naming.vocabulary(name, tensors))
    if not settings.has_logits or (pooled and (None, "output") not in tensors):
        settings = replace(settings, has_logits=False)
        tensors = {key: each for key, each in tensors.items() if key[1] not in ("output", "output.bias")}
    tensors = arranged(name, tensors, settings, naming.spell)
    _check_biases(name, dialect, tensors, naming)
    asked, ends = generation.read(folder, config)
    vocabulary = tokens.read(folder, name, config["model_type"], settings.vocabulary, ends)
    paths = [folder / each for each in (*_DOCUMENTS, *safetensors.file_names(folder)) if (folder / each).is_file()]
    return Checkpoint(name, settings, tensors, naming.spell, lambda: vocabulary, asked, files, pooled, paths)


def download(name: str) -> Path | None:
    """None if the repository is no such folder. Some hold a config.json beside GGUF files."""
    folder = locate_folder(name, _DOCUMENTS)
    if not (folder / "config.json").exists():
        return None
    if not (folder / "tokenizer.json").exists() and any(each.endswith(".gguf") for each in list_files(name)):
        return None
    _dialect(folder)  # refuses another architecture before gigabytes are fetched
    for file in safetensors.file_names(folder):
        locate(f"{name}/{file}")
    return folder


def _dialect(folder: Path) -> Dialect:
    with interpreting((config := Config(folder)).path):
        packing.check_method(config)
    return dialect_of(config)


def _prepare(tensors: dict[Name, Tensor], dialect: Dialect) -> None:
    for ours, other in ("output", "embeddings"), ("embeddings", "output"):
        if dialect.config.get("tie_word_embeddings") and (None, other) in tensors:
            tensors.setdefault((None, ours), tensors[None, other])
    for layer, name in list(tensors):
        if name == "log_decay_rates":
            tensors[layer, "decay_rates"] = as_f32(-np.exp(tensors.pop((layer, name)).decoded()))
        elif dialect.has_gains_less_one and name.endswith("norm") and name != "mixer_norm":
            tensors[layer, name] = as_f32(tensors[layer, name].decoded() + 1)
    dialect.prepare(tensors)


def _check_biases(name: str, dialect: Dialect, tensors: dict[Name, Tensor], naming: Naming) -> None:
    """A family adds whichever biases it finds, so they must be those that the settings promise."""
    groups = {"attention_bias": ("query", "key", "value", "attention_output"), "mlp_bias": ("gate", "up", "down")}
    for key in dialect.bias_keys:
        is_promised = bool(dialect.config.get(key))
        for layer, module in tensors:
            if module in groups[key] and ((bias := (layer, f"{module}.bias")) in tensors) != is_promised:
                verb = "lacks" if is_promised else "has"
                raise ModelError(f"'{name}' {verb} the tensor {naming.spell(bias)!r}, though {key} is {is_promised}")
