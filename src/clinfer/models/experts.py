"""A mixture of experts: a router chooses a few feed-forward blocks for each token, and only those are read."""

import math
from collections.abc import Callable
from typing import NamedTuple

from clinfer.ir import build
from clinfer.ir.value import Value, apply, iota, where
from clinfer.ir.views import narrow
from clinfer.models.layer import Layer
from clinfer.models.settings import ACTIVATIONS, Experts
from clinfer.nn.activations import sigmoid
from clinfer.nn.indexing import take
from clinfer.nn.linear import project_chosen
from clinfer.nn.reductions import softmax
from clinfer.nn.sorting import top_k


class Routing(NamedTuple):
    choices: Value  # [rows, used]
    weights: Value


def feed_forward(layer: Layer, x: Value) -> Value:
    """The usual mixture, with any shared expert; or the dense block of a layer that has no experts."""
    if not layer.settings.experts:
        return layer.gated(x, layer.settings.hidden)
    y = mixture(layer, x, route(layer, x))
    return y + layer.gated(x, hidden, "shared_") if (hidden := layer.experts.shared_hidden) else y


def route(layer: Layer, x: Value) -> Routing:
    own = layer.experts
    logits = layer.linear("router", x, own.count)
    if own.scoring == "sigmoid":  # the bias evens out the load, and only helps to choose
        scores = sigmoid(logits)
        _, choices = top_k(
            _in_best_groups(scores + layer.weight("choice.bias", own.count), own), own.used, 1, largest=True
        )
        weights = build.gather(scores, choices, 1, clamps=True)
    else:
        best, choices = top_k(logits, own.used, 1, largest=True)
        if own.normalizes:
            weights = apply("exp", best - narrow(best, 1, 0, 1))
        else:
            weights = build.gather(softmax(logits, 1).copy(), choices, 1, clamps=True)
    if own.normalizes:  # term by term, so that for one token the kernel that weighs the experts can do this too
        weights = weights / sum((narrow(weights, 1, n, 1) for n in range(own.used)), 1e-20)
    weights = weights if own.scale == 1 else weights * own.scale
    return Routing(choices, build.inline(weights) if x.shape[0] == 1 else weights.copy())


def mixture(layer: Layer, x: Value, routing: Routing, gated: Callable[[Value, Value], Value] | None = None) -> Value:
    own, (rows, width), choices = layer.experts, x.shape, routing.choices.reshape([routing.choices.size])

    def linear(name: str, x: Value, outputs: int) -> Value:
        y = project_chosen(x, layer.matrix(name, own.count, outputs, int(x.shape[1])), choices, clamps=True)
        biases = layer.weight(f"{name}.bias", own.count, outputs) if layer.has(f"{name}.bias") else None
        return y + take(biases, choices, 0, clamps=True) if biases else y

    copies = x.reshape([rows, 1, width]).broadcast_to([rows, own.used, width]).reshape([choices.size, width])
    gate, up = linear("expert_gate", copies, own.hidden), linear("expert_up", copies, own.hidden)
    hidden = gated(gate, up) if gated else ACTIVATIONS[layer.model.activation](gate) * up
    each = linear("expert_down", hidden, int(width)).reshape([rows, own.used, width])
    return build.reduce("add", each * routing.weights.reshape([rows, own.used, 1]), [1]).reshape(x.shape)


def _in_best_groups(scores: Value, own: Experts) -> Value:
    """A group counts by its two best experts."""
    if own.used_groups == own.groups:
        return scores
    rows = scores.shape[0]
    grouped = scores.reshape([rows, own.groups, own.count // own.groups])
    merits = build.reduce("add", top_k(grouped, 2, 2, largest=True)[0], [2]).reshape([rows, 1, own.groups])
    _, best = top_k(merits, own.used_groups, 2, largest=True)
    is_best = build.reduce("max", apply("equal", best, iota(own.groups).reshape([own.groups, 1])), [2])
    return where(is_best, grouped, -math.inf).reshape(scores.shape)
