"""A GGUF file as a checkpoint."""

import os
import re
from functools import partial

from clinfer.frontends.checkpoints.checkpoint import Checkpoint, Generation
from clinfer.frontends.checkpoints.gguf import file, settings, tokens
from clinfer.frontends.checkpoints.gguf.keys import Keys
from clinfer.frontends.checkpoints.naming import Naming, require_layers, unfused

_NAMING = Naming(
    re.compile(r"(?:blk\.(?P<layer>[0-9]{1,9})\.)?(?P<module>\w+)(?:\.weight|(?P<bias>\.bias))"),
    "blk.{}.",
    {
        "token_embd": "embeddings", "output_norm": "output_norm", "output": "output",
        "attn_norm": "attention_norm", "attn_q": "query", "attn_k": "key", "attn_v": "value", "attn_qkv": "qkv",
        "attn_q_norm": "query_norm", "attn_k_norm": "key_norm", "attn_output": "attention_output",
        "post_attention_norm": "post_attention_norm", "ffn_norm": "ffn_norm", "ffn_gate": "gate", "ffn_up": "up",
        "ffn_down": "down", "post_ffw_norm": "post_ffn_norm",
    },
)  # fmt: skip


def read(path: str | os.PathLike[str]) -> Checkpoint:
    return interpret(str(path), file.read(path))


def interpret(name: str, contents: file.Contents) -> Checkpoint:
    keys, stored = Keys(name, contents.metadata), dict(contents.tensors)
    divisors = {each: stored.pop(each).decoded() for each in settings.ROPE_DIVISORS if each in stored}
    tensors = _NAMING.read(name, stored)
    require_layers(name, keys.count("block_count"), tensors)
    found = settings.read(keys, _NAMING.vocabulary(name, tensors), divisors)
    # The format has no key for these two: tied weights are stored once, and a fused gate and up are called up.
    tensors.setdefault((None, "output"), tensors[None, "embeddings"])
    for layer, own in enumerate(found.layers):
        if (up := tensors.get((layer, "up"))) and up.shape[0] == 2 * own.hidden and (layer, "gate") not in tensors:
            tensors[layer, "gate_up"] = tensors.pop((layer, "up"))
    vocabulary = partial(tokens.read, name, contents.metadata)
    generation = Generation(tokens.suppressed(name, contents.metadata))
    return Checkpoint(name, found, unfused(tensors, found), _NAMING.spell, vocabulary, generation, contents.files)
