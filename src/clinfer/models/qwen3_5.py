"""Qwen 3.5 and Qwen 3 Next: three layers of the gated delta rule (Yang et al., 2024) to each of gated attention."""

from clinfer.ir import build
from clinfer.ir.indexing import axes_of
from clinfer.ir.value import Value, apply
from clinfer.ir.views import narrow
from clinfer.models import experts
from clinfer.models.layer import Layer, split
from clinfer.models.llama import Llama
from clinfer.models.settings import ACTIVATIONS
from clinfer.nn.activations import sigmoid, softplus


class Qwen35(Llama, name="qwen3_5"):
    def attention(self, layer: Layer, x: Value) -> Value:
        if not layer.attends:
            return self.delta_rule(layer, x)
        found = layer.attend(layer.rope(layer.qk_norm(layer.qkv(x))), bias=self.hidden_keys(layer, x))
        gate = sigmoid(layer.linear("attention_gate", x, int(found.shape[1])))
        return layer.linear("attention_output", found * gate)

    def hidden_keys(self, layer: Layer, x: Value) -> Value | None:
        return None

    def delta_rule(self, layer: Layer, x: Value) -> Value:
        own, rows = layer.recurrence, x.shape[0]
        keys, values = own.key_heads * own.key_size, own.heads * own.value_size
        sizes = {"mixer_input": 2 * keys + values, "mixer_gate": values, "rates": own.heads, "steps": own.heads}
        qkv, gate, rates, steps = split(layer.linears(x, needs_bias=False, **sizes), *sizes.values())
        qk, v = split(ACTIVATIONS[layer.model.activation](layer.convolve(qkv)), 2 * keys, values)
        qk = qk.reshape([rows, 2 * own.key_heads, own.key_size])
        qk = qk * (1 / apply("sqrt", build.reduce("add", qk * qk, [2]) + 1e-6))
        q, k = (narrow(qk, 1, start, own.key_heads) for start in (0, own.key_heads))
        if own.are_heads_tiled:
            row, head, feature = axes_of(shape := [rows, own.heads, own.key_size])
            q, k = (each.reindex(shape, [row, head % own.key_heads, feature]) for each in (q, k))

        steps = softplus(steps + layer.weight("step.bias", own.heads))
        decays = apply("exp", steps * layer.weight("decay_rates", own.heads))
        y = layer.sequences.recur(q, k, v.reshape([rows, own.heads, own.value_size]), decays, sigmoid(rates))
        y = layer.rms_norm("mixer_norm", y * own.key_size**-0.5) * ACTIVATIONS[own.gate](gate.reshape(y.shape))
        return layer.linear("mixer_output", y.reshape([rows, values]))

    def feed_forward(self, layer: Layer, x: Value) -> Value:
        if not layer.settings.experts:
            return layer.gated(x, layer.settings.hidden)
        share = sigmoid(build.reduce("add", x * layer.weight("shared_router", layer.model.width), [1]))
        shared = layer.gated(x, layer.experts.shared_hidden, "shared_")
        return experts.mixture(layer, x, experts.route(layer, x)) + shared * share
