"""The one transformer decoder that all architectures are. Its caller keeps the cache, and makes values of weights."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from clinfer.frontends.gguf import rope
from clinfer.frontends.gguf.checkpoint import Checkpoint
from clinfer.frontends.gguf.contents import Contents
from clinfer.frontends.gguf.formats import Stored
from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import Array
from clinfer.ir.expr import Size
from clinfer.ir.value import Value, apply, constant, iota, where
from clinfer.ir.views import narrow
from clinfer.nn.indexing import take
from clinfer.nn.linear import project
from clinfer.nn.reductions import rms_norm

Tensors: TypeAlias = Mapping[str, Stored | Array]  # matrices stay packed, and the rest is float32
Weights: TypeAlias = Mapping[str, Value]  # the same, as values


@dataclass(frozen=True)
class Layer:
    tensors: Tensors
    rope: rope.Rope
    window: int | None


def as_constants(tensors: Tensors) -> Weights:
    return {name: each.value() if isinstance(each, Stored) else constant(each) for name, each in tensors.items()}


class Decoder:
    """A position's heads lie side by side: those of the keys, then the values, then the queries."""

    def __init__(self, checkpoint: Checkpoint, context: int) -> None:
        file = Contents(checkpoint)
        self._architecture, depth = file.architecture, file.count("block_count")
        self.context = min(context, file.count("context_length"))
        self.width, self.heads = file.count("embedding_length"), file.count("attention.head_count")
        self.shared_heads = file.count("attention.head_count_kv", self.heads)  # of keys, and of values
        self.head_size = file.count("attention.key_length", self.width // self.heads)
        if self.heads % self.shared_heads or self.head_size > self.width * 16:
            raise file.error(f"has {self.heads} heads of size {self.head_size} that share {self.shared_heads} keys")
        if file.count("expert_count", 0, least=0):
            raise file.error("is a mixture of experts, which is not supported")
        self._epsilon = file.number("attention.layer_norm_rms_epsilon")
        self._logit_limit = file.number("final_logit_softcapping", 0)
        self.scale = (
            self.width // self.heads if depth == self._architecture.depth_with_own_scale else self.head_size
        ) ** -0.5

        embeddings = file.take("token_embd.weight", None, self.width)
        self.vocabulary = embeddings.shape[0]
        self.input_tensors: Tensors = {"embeddings": embeddings}
        self.output_tensors: Tensors = {
            "output": file.take("output.weight", *embeddings.shape) if file.has("output.weight") else embeddings,
            **_vector(file, "output_norm", "output_norm.weight", self.width, is_needed=True),
            **_vector(file, "output_bias", "output.bias", self.vocabulary),
        }
        self.layers: list[Layer] = []
        for number in range(depth):
            tensors, window = self._read_layer(file, f"blk.{number}."), self._window(file, number)
            if not number:  # only now is the head size known to be that of real tensors
                global_rope, local_rope = rope.read(file, self.head_size, self.context)
            self.layers.append(Layer(tensors, local_rope if window else global_rope, window))
        file.require_all_taken()

    def embed(self, weights: Weights, ids: Value) -> Value:
        return self.scale_embeddings(take(weights["embeddings"], ids, 0))

    def scale_embeddings(self, x: Value) -> Value:
        return x * math.sqrt(self.width) if self._architecture.scales_embeddings else x

    def apply_layer(
        self, layer: Layer, weights: Weights, x: Value, turns: Value, attend: Callable[[Value], Value]
    ) -> Value:
        """Of [positions, width]. `attend` takes the new positions' heads, and ends by calling `attention`."""

        def linear(x: Value, *names: str) -> Value:
            y = project(x, *(weights[name] for name in names))
            return y + weights[f"{names[0]}_bias"] if f"{names[0]}_bias" in weights else y

        def norm(x: Value, name: str) -> Value:
            return rms_norm(x, self._epsilon) * weights[name] if name in weights else x

        count = 2 * self.shared_heads + self.heads
        heads = linear(norm(x, "attn_norm"), "attn_k", "attn_v", "attn_q").reshape([x.shape[0], count, self.head_size])
        is_value = apply("equal", iota(count).reshape([count, 1]) / self.shared_heads, 1)
        mixed = attend(where(is_value, heads, layer.rope.rotate(norm(heads, "head_norm"), turns)))
        x = x + norm(linear(mixed, "attn_output"), "post_attention_norm")
        normed = norm(x, "ffn_norm")
        hidden = self._architecture.activation(linear(normed, "ffn_gate")) * linear(normed, "ffn_up")
        return x + norm(linear(hidden, "ffn_down"), "post_ffw_norm")

    def split(self, heads: Value) -> tuple[Value, Value]:
        """The keys and values, which a cache keeps, and the queries."""
        return narrow(heads, 1, 0, 2 * self.shared_heads), narrow(heads, 1, 2 * self.shared_heads, self.heads)

    def attention(self, layer: Layer, queries: Value, kept: Value, past: Size) -> Value:
        """`kept` has the keys and values of `past` earlier positions, and then those of the queries' own."""
        keys, values = (narrow(kept, 1, start, self.shared_heads) for start in (0, self.shared_heads))
        inputs = (each.permute([1, 0, 2]) for each in (queries, keys, values))
        q, k, v = (each.reshape([1, *each.shape]) for each in inputs)
        mixed = build.attention(q, k, v, None, p.Attention(self.scale, past, layer.window))
        return mixed.permute([0, 2, 1, 3]).reshape([queries.shape[0], self.heads * self.head_size])

    def logits(self, weights: Weights, x: Value) -> Value:
        y = project(rms_norm(x, self._epsilon) * weights["output_norm"], weights["output"])
        y = y + weights["output_bias"] if "output_bias" in weights else y
        return apply("tanh", y / self._logit_limit) * self._logit_limit if self._logit_limit else y

    def _window(self, file: Contents, number: int) -> int | None:
        period = self._architecture.global_period
        pattern = file.setting("attention.sliding_window_pattern", period) if period > 1 else 1
        if isinstance(pattern, np.ndarray):
            slides = bool(pattern[number : number + 1].any())
        else:
            slides = pattern != 1 and (number + 1) % file.count("attention.sliding_window_pattern", period) > 0
        return (file.count("attention.sliding_window", 0, least=0) or None) if slides else None

    def _read_layer(self, file: Contents, prefix: str) -> Tensors:
        width, hidden = self.width, file.count("feed_forward_length")
        rows = {name: count * self.head_size for name, count in self._head_counts().items()}
        tensors: dict[str, Stored | Array] = {
            **_matrices(file, prefix, "attn_qkv", rows, width),
            **_matrices(file, prefix, "ffn_up", {"ffn_gate": hidden, "ffn_up": hidden}, width),
            "attn_output": file.take(prefix + "attn_output.weight", width, rows["attn_q"]),
            "ffn_down": file.take(prefix + "ffn_down.weight", width, hidden),
        }
        needed = ("attn_norm.weight", "ffn_norm.weight", *self._architecture.needs)
        for name in ("attn_norm", "ffn_norm", "post_attention_norm", "post_ffw_norm"):
            tensors |= _vector(file, name, f"{prefix}{name}.weight", width, is_needed=f"{name}.weight" in needed)
        for name, size in {"attn_output": width, "ffn_gate": hidden, "ffn_up": hidden, "ffn_down": width}.items():
            tensors |= _vector(file, f"{name}_bias", f"{prefix}{name}.bias", size)
        if file.has(prefix + "attn_qkv.bias"):
            tensors["attn_k_bias"] = np.roll(
                file.take(prefix + "attn_qkv.bias", sum(rows.values())).decoded(), -rows["attn_q"]
            )
        elif file.has(prefix + "attn_q.bias"):
            biases = [
                file.take(f"{prefix}{name}.bias", rows[name]).decoded() for name in ("attn_k", "attn_v", "attn_q")
            ]
            tensors["attn_k_bias"] = np.concatenate(biases)
        if "attn_q_norm.weight" in needed:
            gains = [file.take(f"{prefix}attn_{name}_norm.weight", self.head_size).decoded() for name in "kq"]
            tensors["head_norm"] = np.repeat(gains, [2 * self.shared_heads, self.heads], 0)
        return tensors

    def _head_counts(self) -> dict[str, int]:
        return {"attn_q": self.heads, "attn_k": self.shared_heads, "attn_v": self.shared_heads}


def _vector(file: Contents, role: str, name: str, size: int, *, is_needed: bool = False) -> dict[str, Array]:
    return {role: file.take(name, size).decoded()} if is_needed or file.has(name) else {}


def _matrices(file: Contents, prefix: str, joined: str, rows: Mapping[str, int], width: int) -> dict[str, Stored]:
    """Matrices that a file holds either each on its own or one after another in one tensor."""
    if file.has(f"{prefix}{next(iter(rows))}.weight") or not file.has(f"{prefix}{joined}.weight"):
        return {name: file.take(f"{prefix}{name}.weight", count, width) for name, count in rows.items()}
    whole = file.take(f"{prefix}{joined}.weight", sum(rows.values()), width)
    parts = np.split(whole.data, np.cumsum(list(rows.values()))[:-1])
    return {name: replace(whole, data=part) for name, part in zip(rows, parts, strict=True)}
