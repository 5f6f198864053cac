"""A folder's safetensors, named and arranged as in GGUF."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path, PurePath

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.gguf.folder.config import Config
from clinfer.frontends.gguf.folder.documents import interpreting, read_json
from clinfer.frontends.gguf.formats import TYPES, Stored
from clinfer.frontends.gguf.quantizing import FLOATS, as_float32
from clinfer.frontends.sources import mapped
from clinfer.ir.dtypes import Array

INDEX = "model.safetensors.index.json"
_LONGEST_HEADER = 10**8  # the format's own limit

_NAME = re.compile(r"(?:language_model\.|model\.)*(?:layers\.(?P<layer>\d+)\.)?(?P<module>.+)\.(?P<part>weight|bias)")
_UNUSED = re.compile(r"vision_tower\.|multi_modal_projector\.|\.inv_freq$")
_MODULES = {
    "embed_tokens": "token_embd", "norm": "output_norm", "lm_head": "output",
    "input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm",
    "self_attn.q_proj": "attn_q", "self_attn.k_proj": "attn_k", "self_attn.v_proj": "attn_v",
    "self_attn.qkv_proj": "attn_qkv", "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm", "self_attn.k_norm": "attn_k_norm",
    "mlp.gate_proj": "ffn_gate", "mlp.up_proj": "ffn_up", "mlp.gate_up_proj": "ffn_up", "mlp.down_proj": "ffn_down",
}  # fmt: skip
_GEMMA_MODULES = _MODULES | {
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
}


def file_names(folder: Path) -> list[str]:
    if not (folder / INDEX).exists():
        return ["model.safetensors"]
    with interpreting(folder / INDEX):
        names = sorted(set(read_json(folder / INDEX)["weight_map"].values()))
        if any(PurePath(name).name != name for name in names):
            raise ModelError(f"'{folder / INDEX}' names a file outside its folder")
    return names


def read(folder: Path, config: Config) -> dict[str, Stored]:
    is_gemma = config.architecture == "gemma3"
    modules = _GEMMA_MODULES if is_gemma else _MODULES
    tensors = {name: _as_f32(divisors) for name, divisors in config.rope_divisors().items()}
    for path in (folder / name for name in file_names(folder)):
        for name, kind, array in _safetensors(path):
            parts = _NAME.fullmatch(name)
            if not parts or parts["module"] not in modules:
                raise ModelError(f"'{path}' has the tensor {name!r:.80}, which a {config.architecture} model does not")
            module, layer = modules[parts["module"]], f"blk.{parts['layer']}." if parts["layer"] else ""
            if config.architecture == "llama" and module in ("attn_q", "attn_k"):
                with interpreting(path):
                    array = _pair_up(array, config.head_size)
            if array.ndim > 1:
                stored = Stored(TYPES[kind], array.view(np.uint8))
            else:  # Gemma keeps each gain less one
                vector = as_float32(array)
                stored = _as_f32(vector + 1 if is_gemma and module.endswith("norm") else vector)
            tensors[f"{layer}{module}.{parts['part']}"] = stored
    if "token_embd.weight" not in tensors:
        raise ModelError(f"'{folder}' lacks the tensor 'model.embed_tokens.weight'")
    return tensors


def _pair_up(rows: Array, head_size: int) -> Array:
    """RoPE's partners lie half a head apart in transformers, and side by side in GGUF's llama."""
    return rows.reshape(-1, 2, head_size // 2, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)


def _as_f32(vector: Array) -> Stored:
    return Stored(TYPES["F32"], np.atleast_1d(vector).astype("<f4").view(np.uint8))


def _safetensors(path: Path) -> Iterator[tuple[str, str, Array]]:
    """Views of the mapped file, where the safetensors package would copy the whole model into memory."""
    data = mapped(path)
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
            yield (
                name,
                kind,
                np.frombuffer(data, np.uint8, end - first, start + first).view(FLOATS[kind]).reshape(shape),
            )
