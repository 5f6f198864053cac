"""Mixtures of experts. Each token reads only the experts that its router chose."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from clinfer.errors import ModelError
from clinfer.frontends.checkpoints.formats import TYPES
from clinfer.frontends.onnx.operators.microsoft import DOMAIN
from clinfer.frontends.onnx.operators.microsoft.packed import integer_weights, zero_points
from clinfer.frontends.onnx.registry import operator
from clinfer.ir import build
from clinfer.ir.dtypes import FLOAT16, FLOAT32, UINT32
from clinfer.ir.value import Value, apply, full, iota, require_shape, where
from clinfer.ir.views import along_axis, narrow
from clinfer.nn.activations import clip, gelu_tanh, relu, sigmoid, silu
from clinfer.nn.casts import bitcast
from clinfer.nn.indexing import take
from clinfer.nn.linear import project_chosen
from clinfer.nn.reductions import softmax
from clinfer.nn.sorting import top_k

_JITTER = 0.01  # SparseMixer's, which onnxruntime fixes
_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "relu": relu, "relu2": lambda x: relu(x) * x, "gelu": gelu_tanh, "geglu": gelu_tanh, "silu": silu,
    "identity": lambda x: x,
}  # fmt: skip


class _Layer(NamedTuple):
    weights: Value  # [experts, outputs, inputs]
    bias: Value | None

    def __call__(self, x: Value, choices: Value) -> Value:
        y = project_chosen(x, self.weights, choices, clamps=True)
        return y + take(self.bias, choices, 0, clamps=True).cast(FLOAT32) if self.bias else y


def _route(logits: Value, scores: Value | None, k: int, normalizes: int, use_sparse_mixer: int) -> list[Value]:
    """Each token's experts, and their weights."""
    best, choices = top_k(logits, k, 1, largest=True)
    if use_sparse_mixer:  # each choice is weighed against the rivals that come close to it
        top, rivals = best.reshape([*best.shape, 1]), logits.reshape([logits.shape[0], 1, logits.shape[1]])
        is_close = top - rivals <= apply("max", apply("abs", rivals), top) * (2 * _JITTER)
        is_taken = apply("equal", narrow(choices, 1, 0, 1).reshape([best.shape[0], 1, 1]), iota(logits.shape[1]))
        is_rival = is_close & ~(is_taken & (along_axis(iota(k), 1, 3) > 0))
        totals = build.reduce("add", where(is_rival, apply("exp", rivals - top), 0), [2])
        return [choices, 1 / totals.reshape(best.shape)]
    weights = build.gather(scores or softmax(logits, 1).copy(), choices, 1, clamps=True)
    return [choices, weights / (build.reduce("add", weights, [1]) + 1e-30) if normalizes else weights]


def _mixture(
    x: Value, logits: Value, scores: Value | None, first: _Layer, second: _Layer, third: _Layer | None,
    *, k: int = 1, normalize_routing_weights: int = 0, use_sparse_mixer: int = 0, activation_type: str = "relu",
    activation_alpha: float = 1, activation_beta: float = 0, swiglu_fusion: int = 0, swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
) -> Value:  # fmt: skip
    width = x.shape[-1]
    rows = x.size // width
    require_shape(logits, [rows, first.weights.shape[0]], "router_probs")
    choices, weights = _route(
        logits.cast(FLOAT32), scores and scores.cast(FLOAT32), k, normalize_routing_weights, use_sparse_mixer
    )
    choices = choices.reshape([rows * k])
    copies = x.cast(FLOAT32).reshape([rows, 1, width]).broadcast_to([rows, k, width]).reshape([rows * k, width])
    gate, up = first(copies, choices), third and third(copies, choices)
    if activation_type in ("swiglu", "geglu") and not up:
        half = gate.shape[1] // 2
        start, step = (half, 1) if swiglu_fusion == 2 else (1, 2)
        gate, up = narrow(gate, 1, 0, half, step), narrow(gate, 1, start, half, step)
    if activation_type == "swiglu" and up:
        gate = gate if swiglu_limit_after_activation else clip(gate, None, swiglu_limit)
        gate = gate * sigmoid(gate * activation_alpha)
        gate = clip(gate, None, swiglu_limit) if swiglu_limit_after_activation else gate
        hidden = gate * (clip(up, -swiglu_limit, swiglu_limit) + activation_beta)
    elif activation_type in _ACTIVATIONS:
        hidden = _ACTIVATIONS[activation_type](gate) * up if up else _ACTIVATIONS[activation_type](gate)
    else:
        raise ModelError(f"the activation {activation_type!r} is not supported")
    each = second(hidden, choices).reshape([rows, k, width])
    return build.reduce("add", each * weights.reshape([rows, k, 1]), [1]).reshape(x.shape).cast(x.dtype)


def _as_blocks(weights: Value) -> Value:
    """As blocks of one weight, since the kernels that choose a matrix for each row take packed ones."""
    single, none = weights.reshape([*weights.shape, 1]), [*weights.shape, 0]
    if not weights.is_constant:
        return weights.cast(FLOAT32)
    if weights.dtype == FLOAT16:
        return build.dequantize(TYPES["F16"].format, single, full(none, 0, UINT32))
    return build.dequantize(TYPES["F32"].format, full(none, 0, FLOAT16), bitcast(single.cast(FLOAT32), UINT32))


@operator("MoE", domain=DOMAIN)
def mixture(
    x: Value, logits: Value, w1: Value, b1: Value | None, w2: Value, b2: Value | None = None,
    w3: Value | None = None, b3: Value | None = None, **attributes: Any,
) -> Value:  # fmt: skip
    first, second = _Layer(_as_blocks(w1), b1), _Layer(_as_blocks(w2), b2)
    return _mixture(x, logits, None, first, second, _Layer(_as_blocks(w3), b3) if w3 else None, **attributes)


@operator("QMoE", domain=DOMAIN)
def quantized_mixture(
    x: Value, logits: Value, w1: Value, s1: Value, b1: Value | None, w2: Value, s2: Value, b2: Value | None = None,
    w3: Value | None = None, s3: Value | None = None, b3: Value | None = None,
    z1: Value | None = None, z2: Value | None = None, z3: Value | None = None, scores: Value | None = None,
    *float_scales: Value | None, expert_weight_bits: int = 4, fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0, fc3_expert_weight_bits: int = 0, block_size: int = 0, quant_type: str = "int",
    weights_prepacked: int = -1, accuracy_level: int = 0, **attributes: Any,
) -> Value:  # fmt: skip
    if quant_type != "int" or weights_prepacked == 1 or any(float_scales):
        raise ModelError(f"its {quant_type!r} weights are laid out for CUDA; export the model for the CPU")

    def layer(packed: Value, scales: Value, zeros: Value | None, bias: Value | None, bits: int) -> _Layer:
        bits = bits or expert_weight_bits
        depth = int(packed.shape[2]) * 8 // bits
        zeros = zeros and zero_points(zeros, scales, bits)
        if scales.rank == 3:
            return _Layer(integer_weights(packed, scales, zeros, bits, block_size or depth), bias)
        block = math.gcd(depth, 128)  # a row has one scale, which each of its blocks repeats

        def repeated(each: Value) -> Value:
            return each.reshape([*each.shape, 1]).broadcast_to([*each.shape, depth // block])

        return _Layer(integer_weights(packed, repeated(scales), zeros and repeated(zeros), bits, block), bias)

    first, second = layer(w1, s1, z1, b1, fc1_expert_weight_bits), layer(w2, s2, z2, b2, fc2_expert_weight_bits)
    third = layer(w3, s3, z3, b3, fc3_expert_weight_bits) if w3 and s3 else None
    return _mixture(x, logits, scores, first, second, third, **attributes)
