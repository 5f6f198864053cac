"""Small language models with random weights, as GGUF files that llama.cpp loads too."""

import gguf
import numpy as np

from benchmarks.weights import random_stored

ARCHITECTURES = ("llama", "qwen2", "qwen3", "gemma3", "phi3")
TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", *"abcdefghijklmnopqrstuvwxyz"]


def write_model(
    path, architecture="llama", formats=("F32",), *, layers=2, width=64, seed=0, settings=(), extra=(), factors=(),
    **split,
):  # fmt: skip
    """Matrices take the `formats` in turn, and those named in `factors` are that much larger.

    A setting of None is left out, and `extra` adds float32 tensors.
    """
    generator, writer = np.random.default_rng(seed), gguf.GGUFWriter(path, architecture, **split)
    heads, shared, hidden = 4, 2, 2 * width
    size = width // (2 if architecture in ("qwen3", "gemma3") else heads)
    known = {
        "block_count": layers, "context_length": 1024, "embedding_length": width, "feed_forward_length": hidden,
        "attention.head_count": heads, "attention.head_count_kv": shared, "attention.key_length": size,
        "attention.value_length": size, "attention.layer_norm_rms_epsilon": 1e-5, "rope.freq_base": 5e4,
    }  # fmt: skip
    if architecture == "gemma3":
        known |= {"attention.sliding_window": 8, "attention.sliding_window_pattern": 2, "rope.scaling.factor": 8.0}
    if architecture == "phi3":
        known |= {"rope.dimension_count": size * 3 // 4}
    for key, setting in (known | dict(settings)).items():
        if setting is not None:
            adders = {bool: writer.add_bool, int: writer.add_uint32, float: writer.add_float32, str: writer.add_string}
            add = adders.get(type(setting), writer.add_array)
            add(key if key.startswith("tokenizer.") else f"{architecture}.{key}", setting)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(TOKENS)
    writer.add_token_scores([0.0] * len(TOKENS))
    writer.add_token_types([2, 3, 3] + [6] * 256 + [1] * 27)

    def matrix(name, rows, columns):
        kind = formats[len(writer.tensors[0]) % len(formats)]
        spread = columns**-0.5 * dict(factors).get(name.rpartition(".")[2], 1)
        data = random_stored(generator, kind, rows, columns, spread).data
        writer.add_tensor(f"{name}.weight", data, raw_dtype=gguf.GGMLQuantizationType[kind])

    def vector(name, length, centre=1):
        writer.add_tensor(name, (centre + 0.2 * generator.standard_normal(length)).astype(np.float32))

    matrix("token_embd", len(TOKENS), width)
    vector("output_norm.weight", width)
    if architecture not in ("gemma3", "qwen3"):
        matrix("output", len(TOKENS), width)
    projections = {"attn_q": heads * size, "attn_k": shared * size, "attn_v": shared * size}
    rows = projections | {"ffn_gate": hidden, "ffn_up": hidden}
    if architecture == "phi3":
        rows = {"attn_qkv": sum(projections.values()), "ffn_up": 2 * hidden}
    for prefix in (f"blk.{number}." for number in range(layers)):
        for name, count in rows.items():
            matrix(prefix + name, count, width)
        matrix(prefix + "attn_output", width, heads * size)
        matrix(prefix + "ffn_down", width, hidden)
        for name in ("attn_norm", "ffn_norm", *("post_attention_norm", "post_ffw_norm") * (architecture == "gemma3")):
            vector(f"{prefix}{name}.weight", width)
        for name in ("attn_q_norm", "attn_k_norm") * (architecture in ("qwen3", "gemma3")):
            vector(f"{prefix}{name}.weight", size)
        for name, count in projections.items() if architecture == "qwen2" else ():
            vector(f"{prefix}{name}.bias", count, 0)
    for name, array in dict(extra).items():
        writer.add_tensor(name, np.asarray(array, np.float32))

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
