"""A GGUF file as a checkpoint."""

import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from clinfer.frontends.checkpoints.arranging import arranged
from clinfer.frontends.checkpoints.checkpoint import Checkpoint, Generation, Name, Pooling
from clinfer.frontends.checkpoints.gguf import architectures, file, rope, settings, tokens
from clinfer.frontends.checkpoints.gguf.keys import Keys
from clinfer.frontends.checkpoints.naming import Naming
from clinfer.frontends.checkpoints.tensors import Tensor
from clinfer.models.settings import Settings

_PATTERN = re.compile(r"(?:blk\.(?P<layer>[0-9]{1,9})\.)?(?P<module>.+?)(?:\.weight|(?P<bias>\.bias))?")
_UNUSED = re.compile(r"(v|a|mm|mtp)\.")  # for images, sound and drafts
_SAMPLING = {"temp": "temperature", "penalty_repeat": "repetition_penalty"} | {
    x: x for x in ("top_k", "top_p", "min_p")
}
_POOLINGS = {0: None, 1: Pooling("mean"), 2: Pooling("first"), 3: Pooling("last")}


def read(path: str | os.PathLike[str]) -> Checkpoint:
    return replace(interpret(str(path), file.read(path)), paths=list(map(Path, file.part_names(str(path)))))


def interpret(name: str, contents: file.Contents) -> Checkpoint:
    keys = Keys(name, contents.metadata)
    stored = {key: each for key, each in contents.tensors.items() if not _UNUSED.match(key)}
    divisors = {each: stored.pop(each).decoded() for each in rope.DIVISORS if each in stored}
    naming = Naming(_PATTERN, "blk.{}.", architectures.NAMES).with_modules(keys.architecture.names)
    drafts = keys.count("nextn_predict_layers", 0, least=0)
    depth = keys.count("block_count", least=drafts + 1) - drafts
    if (pooling := keys.count("pooling_type", 0, least=0)) not in _POOLINGS:
        raise keys.error(f"has {keys.prefix}.pooling_type = {pooling}, which is not supported")
    tensors = naming.read(name, stored, depth, drafts)
    found = settings.read(keys, depth, naming.vocabulary(name, tensors), tensors, divisors)
    _imply(tensors, found)
    recommended = {ours: contents.metadata.get(f"general.sampling.{key}") for key, ours in _SAMPLING.items()}
    sampling = {key: max(round(each, 6), 0) for key, each in recommended.items() if isinstance(each, int | float)}
    generation = Generation(tokens.suppressed(name, contents.metadata), sampling=sampling)
    return Checkpoint(
        name, found, arranged(name, tensors, found, naming.spell), naming.spell,
        partial(tokens.read, name, contents.metadata), generation,
        contents.files, _POOLINGS[pooling],
    )  # fmt: skip


def _imply(tensors: dict[Name, Tensor], found: Settings) -> None:
    """The format has no keys for these: weights that are tied are stored once, and a joined gate and up are up."""
    if found.has_logits:
        tensors.setdefault((None, "output"), tensors[None, "embeddings"])
    for layer, own in enumerate(found.layers):
        if (up := tensors.get((layer, "up"))) and up.shape[0] == 2 * own.hidden and (layer, "gate") not in tensors:
            tensors[layer, "gate_up"] = tensors.pop((layer, "up"))
        if found.family == "gemma4" and not own.window and (layer, "key") in tensors:
            tensors.setdefault((layer, "value"), tensors[layer, "key"])
