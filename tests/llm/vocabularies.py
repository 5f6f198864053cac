"""Small vocabularies of both kinds, as a GGUF file's metadata."""

import numpy as np
from gguf.vocab import bytes_to_unicode

from clinfer.frontends.checkpoints.gguf import tokens
from clinfer.llm.text.tokenizer import Tokenizer

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CONTROLS = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|user|>"]
ADDED = ["<think>", "</think>"]
MERGES = ["h e", "l l", "he ll", "hell o", "Ġ hello", "Ċ Ċ", "1 2", "12 3", "123 4", "a B", "' s", "< s", "<s >"]
PIECES = ["he", "ll", "hell", "hello", "▁hello", "▁▁", "▁▁▁", "<s", "▁", *"helo<s>"]


def byte_level(pre="qwen2", **more):
    ordinary = [*bytes_to_unicode().values(), *(each.replace(" ", "") for each in MERGES[:-1]), "whole"]
    return _metadata(ordinary, [1] * len(ordinary), {"model": "gpt2", "pre": pre, "merges": MERGES, **more})


def sentencepiece(**more):
    ordinary = [*(f"<0x{byte:02X}>" for byte in range(256)), *PIECES]
    scores = -np.arange(len(CONTROLS + ADDED + ordinary), dtype=np.float32)
    return _metadata(ordinary, [6] * 256 + [1] * len(PIECES), {"model": "llama", "scores": scores, **more})


def tokenizer_of(metadata):
    return Tokenizer(tokens.read("small", metadata))


def _metadata(ordinary, types, entries):
    types = np.array([3] * len(CONTROLS) + [4] * len(ADDED) + types)
    entries = {
        "tokens": CONTROLS + ADDED + ordinary,
        "token_type": types,
        "bos_token_id": 0,
        "eos_token_id": 1,
    } | entries
    return {f"tokenizer.ggml.{key}": value for key, value in entries.items()}
