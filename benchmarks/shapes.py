"""GGUF files of random weights in the shapes of published models. Equal layers share their bytes on the host."""

from pathlib import Path

import gguf
import numpy as np
from gguf.vocab import bytes_to_unicode

from benchmarks.weights import random_stored
from benchmarks.writing import finish
from clinfer.frontends.checkpoints.formats import Stored, as_f32
from clinfer.frontends.checkpoints.gguf.file import Contents

_DISTINCT_ROWS = 4096  # a larger matrix repeats them


class _Random:
    def __init__(self, kind: str) -> None:
        self._kind, self._generator = kind, np.random.default_rng(0)

    def matrix(self, *shape: int, spread: float | None = None) -> Stored:
        rows, spread = int(np.prod(shape[:-1])), spread or 0.5 * shape[-1] ** -0.5
        some = random_stored(self._generator, self._kind, min(rows, _DISTINCT_ROWS + 1), shape[-1], spread)
        return Stored(some.type, np.resize(some.data, (*shape[:-1], some.data.shape[1])))

    def floats(self, *shape: int, centre: float = 1, spread: float = 0.1) -> Stored:
        return as_f32(centre + spread * self._generator.standard_normal(shape))

    def attention(self, width: int, heads: int, kv_heads: int, size: int, *, is_gated: bool) -> dict[str, Stored]:
        return {
            "attn_q.weight": self.matrix(heads * size * (1 + is_gated), width),
            "attn_k.weight": self.matrix(kv_heads * size, width),
            "attn_v.weight": self.matrix(kv_heads * size, width),
            "attn_output.weight": self.matrix(width, heads * size),
            "attn_q_norm.weight": self.floats(size),
            "attn_k_norm.weight": self.floats(size),
        }

    def model(self, name: str, layers: list[dict[str, Stored]], width: int, vocabulary: int, keys: dict) -> Contents:
        tensors = {f"blk.{n}.{key}": Stored(x.type, x.data) for n, own in enumerate(layers) for key, x in own.items()}
        # Large embeddings, so that tokens choose their own experts.
        tensors["token_embd.weight"] = self.matrix(vocabulary, width, spread=4)
        tensors |= {"output.weight": self.matrix(vocabulary, width), "output_norm.weight": self.floats(width)}
        keys = keys | {"block_count": len(layers), "embedding_length": width, "vocab_size": vocabulary}
        keys |= {"context_length": 32768, "attention.layer_norm_rms_epsilon": 1e-6, "rope.freq_base": 1e6}
        named = {f"{name}.{key}": each for key, each in keys.items()}
        return Contents({"general.architecture": name, "tokenizer.ggml.model": "none", **named}, tensors, [])


def qwen3_moe(kind: str, layers: int = 48, experts: int = 128, vocabulary: int = 151936) -> Contents:
    """By default Qwen3-30B-A3B."""
    random, width, hidden = _Random(kind), 2048, 768
    layer = random.attention(width, 32, 4, 128, is_gated=False) | {
        "attn_norm.weight": random.floats(width),
        "ffn_norm.weight": random.floats(width),
        "ffn_gate_inp.weight": random.floats(experts, width, centre=0, spread=width**-0.5),
        "ffn_gate_exps.weight": random.matrix(experts, hidden, width),
        "ffn_up_exps.weight": random.matrix(experts, hidden, width),
        "ffn_down_exps.weight": random.matrix(experts, width, hidden),
    }
    keys = {
        "feed_forward_length": 6144, "expert_feed_forward_length": hidden, "expert_count": experts,
        "expert_used_count": 8, "attention.head_count": 32, "attention.head_count_kv": 4, "attention.key_length": 128,
        "attention.value_length": 128,
    }  # fmt: skip
    return random.model("qwen3moe", [layer] * layers, width, vocabulary, keys)


def qwen3_5(kind: str, layers: int = 32, width: int = 4096, heads: int = 32, vocabulary: int = 248320) -> Contents:
    """By default Qwen3.5-9B."""
    random, hidden, keys, values = _Random(kind), 3 * width, 16 * 128, heads * 128
    both = {
        "attn_norm.weight": random.floats(width),
        "post_attention_norm.weight": random.floats(width),
        "ffn_gate.weight": random.matrix(hidden, width),
        "ffn_up.weight": random.matrix(hidden, width),
        "ffn_down.weight": random.matrix(width, hidden),
    }
    recurrent = both | {
        "attn_qkv.weight": random.matrix(2 * keys + values, width),
        "attn_gate.weight": random.matrix(values, width),
        "ssm_alpha.weight": random.matrix(heads, width),
        "ssm_beta.weight": random.matrix(heads, width),
        "ssm_conv1d.weight": random.floats(2 * keys + values, 4, centre=0, spread=0.5),
        "ssm_a": random.floats(heads, centre=-0.5),
        "ssm_dt.bias": random.floats(heads, centre=-2),
        "ssm_norm.weight": random.floats(128),
        "ssm_out.weight": random.matrix(width, values),
    }
    attending = both | random.attention(width, heads // 2, heads // 8, 256, is_gated=True)
    settings = {
        "feed_forward_length": hidden, "attention.head_count": heads // 2, "attention.head_count_kv": heads // 8,
        "attention.key_length": 256, "attention.value_length": 256, "rope.dimension_count": 64,
        "rope.dimension_sections": np.int32([11, 11, 10, 0]), "full_attention_interval": 4, "ssm.conv_kernel": 4,
        "ssm.state_size": 128, "ssm.group_count": 16, "ssm.time_step_rank": heads, "ssm.inner_size": values,
    }  # fmt: skip
    own = [recurrent if (number + 1) % 4 else attending for number in range(layers)]
    return random.model("qwen35", own, width, vocabulary, settings)


def with_vocabulary(contents: Contents) -> Contents:
    """A word for each token, and none that ends a reply."""
    count = contents.tensors["token_embd.weight"].shape[0]
    keys = {"model": "gpt2", "pre": "gpt-2", "tokens": [f"Ġw{n}" for n in range(count)], "merges": ["Ġ w"]}
    keys["tokens"][:256] = bytes_to_unicode().values()
    keys["tokens"][256] = "Ġw"
    return Contents(contents.metadata | {f"tokenizer.ggml.{x}": each for x, each in keys.items()}, contents.tensors, [])


def write(contents: Contents, path: Path) -> Path:
    writer = gguf.GGUFWriter(path, contents.metadata["general.architecture"])
    adders = {int: writer.add_uint32, float: writer.add_float32, str: writer.add_string}
    for key, each in list(contents.metadata.items())[1:]:
        adders.get(type(each), writer.add_array)(key, each.tolist() if isinstance(each, np.ndarray) else each)
    finish(writer, contents.tensors)
    return path
