"""Models that say what a test wants, over a vocabulary of single bytes and a few more tokens."""

import json

import numpy as np
from gguf.vocab import bytes_to_unicode
from safetensors.numpy import save_file

from clinfer.llm.sampling import Choice
from tests.llm.vocabularies import CHATML

SIZE = 320
END = "<|im_end|>"


def write_scripted(folder, template=CHATML, controls=(), added=(), sayings=(), settings=(), generation=None):
    """Within each of `sayings`, a token is followed by the next. After any other, all are equally likely."""
    controls = list(dict.fromkeys(["<s>", END, "<|im_start|>", *controls]))
    extra = list(dict.fromkeys([*controls, *added, *(each for saying in sayings for each in saying if len(each) > 1)]))
    ids = {chr(byte): byte for byte in range(256)} | {text: 256 + n for n, text in enumerate(extra)}
    head = np.zeros((SIZE, SIZE), np.float32)
    for saying in sayings:
        head[[ids[each] for each in saying[1:]], [ids[each] for each in saying[:-1]]] = 10
    ones, wide, tall = np.ones(SIZE, np.float32), np.zeros((32, SIZE), np.float32), np.zeros((SIZE, 32), np.float32)
    layer = dict.fromkeys([*(f"self_attn.{x}_proj" for x in "qkv"), "mlp.gate_proj", "mlp.up_proj"], wide)
    layer |= {
        "self_attn.o_proj": tall,
        "mlp.down_proj": tall,
        "input_layernorm": ones,
        "post_attention_layernorm": ones,
    }
    weights = {f"model.layers.0.{name}": each for name, each in layer.items()}
    weights |= {"model.embed_tokens": np.eye(SIZE, dtype=np.float32), "model.norm": ones, "lm_head": head}
    documents = {
        "config.json": {
            "model_type": "llama", "hidden_size": SIZE, "intermediate_size": 32, "head_dim": 32, "num_hidden_layers": 1,
            "num_attention_heads": 1, "max_position_embeddings": 8192, "tie_word_embeddings": False,
        },
        "tokenizer.json": {
            "added_tokens": [{"id": ids[each], "content": each, "special": each in controls} for each in extra],
            "pre_tokenizer": {"type": "ByteLevel", "use_regex": True},
            "model": {"type": "BPE", "vocab": {x: byte for byte, x in bytes_to_unicode().items()}, "merges": []},
        },
        "tokenizer_config.json": {"bos_token": "<s>", "eos_token": END, "chat_template": template, **dict(settings)},
        **({"generation_config.json": generation} if generation else {}),
    }  # fmt: skip
    folder.mkdir(exist_ok=True)
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document))
    save_file({f"{name}.weight": each for name, each in weights.items()}, folder / "model.safetensors")
    return folder


def dictate(model, said):
    """For a text that repeats tokens, this takes the place of the device. Any constraint must allow every token."""
    script = [*(model.tokenize(said) if isinstance(said, str) else said), *model.tokenize(END)]

    def choose(works, draws, following):
        tokens = [script[min(each.made, len(script) - 1)] for each in draws]
        for token, draw in zip(tokens, draws, strict=True):
            is_allowed = draw.allowed is None or draw.allowed[token // 8] >> token % 8 & 1
            assert is_allowed, f"refused at the end of {model.detokenize(script[: draw.made + 1])!r}"
        return list(map(Choice, tokens))

    model._engine._model.choose = choose
    return model
