"""Hugging Face folders that hold the same small models as `write_model`."""

import json

import gguf
import numpy as np
from safetensors.numpy import save_file

from tests.llm.vocabularies import CHATML, MERGES, byte_level

MODULES = {
    "token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head",
    "attn_norm": "input_layernorm", "ffn_norm": "post_attention_layernorm", "attn_qkv": "self_attn.qkv_proj",
    "attn_output": "self_attn.o_proj", "attn_q_norm": "self_attn.q_norm", "attn_k_norm": "self_attn.k_norm",
    **{f"attn_{each}": f"self_attn.{each}_proj" for each in "qkv"},
    **{f"ffn_{each}": f"mlp.{each}_proj" for each in ("gate", "up", "down")},
}  # fmt: skip
OWN_MODULES = {
    "phi3": {"ffn_up": "mlp.gate_up_proj"},
    "gemma3": {
        "post_attention_norm": "post_attention_layernorm",
        "ffn_norm": "pre_feedforward_layernorm",
        "post_ffw_norm": "post_feedforward_layernorm",
    },
}
TOKENS = byte_level()["tokenizer.ggml.tokens"]
TOKENIZER = {
    "added_tokens": [{"id": each, "content": TOKENS[each], "special": each < 5} for each in range(7)],
    "pre_tokenizer": {
        "type": "Sequence",
        "pretokenizers": [{"type": "Digits", "individual_digits": True}, {"type": "ByteLevel", "use_regex": True}],
    },
    "model": {"type": "BPE", "vocab": {text: each for each, text in enumerate(TOKENS)}, "merges": MERGES},
}


def write_folder(folder, source, *, shards=1, dtype=np.float32, prefix="", config=()):
    """`source` is a file of F32 tensors from `write_model`."""
    reader = gguf.GGUFReader(source)
    family = reader.fields["general.architecture"].contents()
    size = reader.fields[f"{family}.attention.key_length"].contents()
    modules, arrays = MODULES | OWN_MODULES.get(family, {}), {}
    for tensor in reader.tensors:
        *layer, module, part = tensor.name.split(".")
        array = np.array(tensor.data)
        if family == "llama" and module in ("attn_q", "attn_k"):
            heads = np.split(array, len(array) // size)
            array = np.concatenate([half for head in heads for half in (head[::2], head[1::2])])
        name = f"model.layers.{layer[1]}.{modules[module]}" if layer else modules[module]
        arrays[f"{prefix}{name}.{part}"] = (array - (family == "gemma3" and module.endswith("norm"))).astype(dtype)

    folder.mkdir()
    files = (
        [f"model-{each + 1:05}-of-{shards:05}.safetensors" for each in range(shards)]
        if shards > 1
        else ["model.safetensors"]
    )
    places = {name: files[place % shards] for place, name in enumerate(arrays)}
    for file in files:
        save_file({name: arrays[name] for name in arrays if places[name] == file}, folder / file, {"format": "pt"})
    settings = {
        "model_type": family, "num_hidden_layers": 2, "max_position_embeddings": 1024, "hidden_size": 64,
        "intermediate_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": size,
        "rms_norm_eps": 1e-5, "rope_theta": 5e4, "rope_scaling": None,
        "tie_word_embeddings": family in ("gemma3", "qwen3"),
    }  # fmt: skip
    if family == "gemma3":
        settings |= {
            "query_pre_attn_scalar": size,
            "sliding_window": 8,
            "sliding_window_pattern": 2,
            "rope_scaling": {"rope_type": "linear", "factor": 8},
        }
    if family == "phi3":
        settings |= {"partial_rotary_factor": 0.75}
    documents = {
        "config.json": settings | dict(config),
        "tokenizer.json": TOKENIZER,
        "tokenizer_config.json": {"bos_token": "<s>", "eos_token": {"content": "</s>"}, "chat_template": CHATML},
        **({"model.safetensors.index.json": {"weight_map": places}} if shards > 1 else {}),
    }
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document))
    return folder


def edit(path, **entries):
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))
