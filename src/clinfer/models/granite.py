"""Granite 3 and 4 (IBM): Llama with multipliers. The hybrids have experts, and Mamba-2 (Dao and Gu, 2024)."""

from clinfer.ir.value import Value, apply
from clinfer.models import experts
from clinfer.models.layer import Layer, split
from clinfer.models.llama import Llama
from clinfer.models.sequences import Sequences
from clinfer.models.settings import ACTIVATIONS
from clinfer.models.weights import Weights
from clinfer.nn.activations import clip, silu, softplus
from clinfer.nn.reductions import rms_norm


class Granite(Llama, name="granite"):
    def embed(self, weights: Weights, sequences: Sequences) -> Value:
        return super().embed(weights, sequences) * weights.model.embedding_scale

    def mix(self, layer: Layer, x: Value) -> Value:
        mixer = self.attention if layer.attends else self.mamba
        return x + mixer(layer, layer.rms_norm("attention_norm", x)) * layer.model.residual_scale

    def feed(self, layer: Layer, x: Value) -> Value:
        return x + experts.feed_forward(layer, layer.rms_norm("ffn_norm", x)) * layer.model.residual_scale

    def logits(self, weights: Weights, hidden: Value) -> Value:
        return super().logits(weights, hidden) / weights.model.logit_divisor

    def mamba(self, layer: Layer, x: Value) -> Value:
        own, rows = layer.recurrence, x.shape[0]
        inner, keys = own.heads * own.value_size, own.key_heads * own.key_size
        sizes = inner, inner + 2 * keys, own.heads
        gate, xbc, steps = split(layer.linear("mixer_input", x, sum(sizes)), *sizes)
        x, b, c = split(ACTIVATIONS[layer.model.activation](layer.convolve(xbc)), inner, keys, keys)
        b, c = (each.reshape([rows, own.key_heads, own.key_size]) for each in (b, c))
        x = x.reshape([rows, own.heads, own.value_size])

        steps = softplus(steps + layer.weight("step.bias", own.heads))
        steps = clip(steps, *own.step_limits) if own.step_limits else steps
        decays = apply("exp", steps * layer.weight("decay_rates", own.heads))
        y = layer.sequences.recur(c, b, x * steps.reshape([rows, own.heads, 1]), decays)
        y = (y + x * layer.weight("skip", own.heads, 1)).reshape([rows, inner]) * silu(gate)
        normed = rms_norm(y.reshape([rows, own.key_heads, inner // own.key_heads]), layer.model.epsilon)
        return layer.linear("mixer_output", normed.reshape([rows, inner]) * layer.weight("mixer_norm", inner))
