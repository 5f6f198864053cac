"""A Hugging Face folder of safetensors as a checkpoint. It means what it means to transformers."""

import re
from dataclasses import replace
from pathlib import Path

from clinfer.errors import ModelError
from clinfer.frontends.checkpoints.checkpoint import Checkpoint, Name
from clinfer.frontends.checkpoints.folder import generation, safetensors, tokens
from clinfer.frontends.checkpoints.folder.config import Config
from clinfer.frontends.checkpoints.formats import Stored, as_f32
from clinfer.frontends.checkpoints.naming import Naming, require_layers, unfused
from clinfer.frontends.sources import locate, locate_folder

_NAMING = Naming(
    re.compile(
        r"(?:language_model\.|model\.)*(?:layers\.(?P<layer>[0-9]{1,9})\.)?(?P<module>.+)(?:\.weight|(?P<bias>\.bias))"
    ),
    "model.layers.{}.",
    {
        "embed_tokens": "embeddings", "norm": "output_norm", "lm_head": "output", "input_layernorm": "attention_norm",
        "self_attn.q_proj": "query", "self_attn.k_proj": "key", "self_attn.v_proj": "value",
        "self_attn.qkv_proj": "qkv", "self_attn.q_norm": "query_norm", "self_attn.k_norm": "key_norm",
        "self_attn.o_proj": "attention_output", "post_attention_layernorm": "ffn_norm", "mlp.gate_proj": "gate",
        "mlp.up_proj": "up", "mlp.gate_up_proj": "gate_up", "mlp.down_proj": "down",
    },
)  # fmt: skip
# Where blocks have a norm after them, the first of these names means what it says.
_POST_NORMS = {
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffn_norm",
}


def read(folder: Path, name: str | None = None) -> Checkpoint:
    name, config = name or str(folder), Config(folder)
    stored, files = safetensors.read(folder)
    has_post_norms = any("post_feedforward_layernorm" in each for each in stored)
    naming = replace(_NAMING, modules={**_NAMING.modules, **_POST_NORMS}) if has_post_norms else _NAMING
    tensors = naming.read(name, stored)
    if config.ties_embeddings:
        for ours, other in ("output", "embeddings"), ("embeddings", "output"):
            if (None, other) in tensors:
                tensors.setdefault((None, ours), tensors[None, other])
    require_layers(name, config.count("num_hidden_layers"), tensors)
    settings = config.settings(naming.vocabulary(name, tensors))
    tensors = unfused(tensors, settings)
    _check_biases(name, config, tensors, naming)
    if config.dialect.has_gains_less_one:
        tensors |= {key: as_f32(each.decoded() + 1) for key, each in tensors.items() if key[1].endswith("norm")}
    asked, ends = generation.read(folder, config)
    vocabulary = tokens.read(folder, name, config.kind, settings.vocabulary, ends)
    return Checkpoint(name, settings, tensors, naming.spell, lambda: vocabulary, asked, files)


def download(name: str) -> Path:
    folder = locate_folder(name, ["config.json", safetensors.INDEX, generation.FILE, *tokens.FILES])
    if not (folder / "config.json").exists():
        raise ModelError(f"'{name}' has no config.json; if it holds GGUF files, name one: {name}/FILE.gguf")
    Config(folder)  # refuses another architecture before gigabytes are fetched
    for file in safetensors.file_names(folder):
        locate(f"{name}/{file}")
    return folder


def _check_biases(name: str, config: Config, tensors: dict[Name, Stored], naming: Naming) -> None:
    """A family adds whichever biases it finds, so they must be those that the settings promise."""
    groups = {"attention_bias": ("query", "key", "value", "attention_output"), "mlp_bias": ("gate", "up", "down")}
    for key in config.dialect.bias_keys:
        is_promised = bool(config.entries.get(key))
        for layer, module in tensors:
            if module in groups[key] and ((bias := (layer, f"{module}.bias")) in tensors) != is_promised:
                verb = "lacks" if is_promised else "has"
                raise ModelError(f"'{name}' {verb} the tensor {naming.spell(bias)!r}, though {key} is {is_promised}")
