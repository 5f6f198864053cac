"""The layers of hybrid language models: short convolutions and linear attention, each with a state."""

from clinfer.errors import InputError, ModelError
from clinfer.frontends.onnx.operators.microsoft import DOMAIN, refuse
from clinfer.frontends.onnx.registry import operator
from clinfer.ir import build
from clinfer.ir.dtypes import FLOAT32, INT32
from clinfer.ir.expr import product
from clinfer.ir.indexing import axes_of
from clinfer.ir.sizes import current, equal
from clinfer.ir.value import Value, apply, full, require_shape, scalar
from clinfer.ir.views import narrow, replaced, split_axis
from clinfer.nn.activations import sigmoid, silu, softplus

_RULES = {"linear": (False, False), "gated": (True, False), "delta": (False, True), "gated_delta": (True, True)}


@operator("CausalConvWithState", domain=DOMAIN)
def causal_conv(
    x: Value, weights: Value, bias: Value | None = None, past: Value | None = None,
    *, ndim: int = 1, activation: str = "none", dilation: int = 1, channels_last: int = 0,
    state_channels_last: int = -1, **others: int,
) -> list[Value]:  # fmt: skip
    refuse(ndim=ndim != 1, state_channels_last=state_channels_last not in (-1, channels_last), **others)
    channels, taps = weights.shape[0], int(weights.shape[2])
    reach = (taps - 1) * dilation

    def by_token(each: Value) -> Value:
        return each.reshape([*each.shape[:2], channels]) if channels_last else each.permute([0, 2, 1])

    def as_given(each: Value) -> Value:
        return each.reshape([*each.shape[:2], *x.shape[2:]]) if channels_last else each.permute([0, 2, 1])

    batch, tokens, _ = (new := by_token(x)).shape
    earlier = by_token(past) if past else full([batch, reach, channels], 0, x.dtype)
    require_shape(earlier, [batch, reach, channels], "the past, with its channels last,")
    joined = build.concat([earlier, new], 1)
    terms = (
        narrow(joined, 1, n * dilation, tokens) * narrow(weights, 2, n, 1).reshape([channels]) for n in range(taps)
    )
    y = sum(terms, bias or scalar(0, x.dtype))
    y = {"none": y, "silu": silu(y), "swish": silu(y)}[activation]
    return [as_given(y), as_given(narrow(joined, 1, tokens, reach))]


@operator("LinearAttentionGate", domain=DOMAIN)
def linear_attention_gate(a: Value, bias: Value, scale: Value, b: Value | None = None) -> list[Value]:
    return [(softplus(a.cast(FLOAT32) + bias) * scale).cast(a.dtype), *([sigmoid(b)] if b else [])]


def _repeated(x: Value, axis: int, heads: int) -> Value:
    if heads % int(x.shape[axis]):
        raise InputError(f"{heads} heads cannot share {current(x.shape[axis])}")
    index = axes_of(shape := replaced(x.shape, axis, heads))
    return x.cast(FLOAT32).reindex(shape, replaced(index, axis, index[axis] // (heads // x.shape[axis])))


def _recur(
    q: Value, k: Value, v: Value, past: Value | None, decay: Value | None, beta: Value | None, rule: str, scale: float
) -> list[Value]:
    """Of [batch, tokens, heads, size]. Where queries share a state, each gets a copy of it."""
    (batch, tokens, kv_heads, size), key_size, (decays, corrects) = v.shape, int(k.shape[3]), _RULES[rule]
    if (decays and not decay) or (corrects and not beta):
        raise ModelError(f"the update rule {rule!r} lacks its decay or its beta")
    if decay and decays and not equal(decay.size, batch * tokens * kv_heads):
        raise ModelError("a decay for each feature of the keys is not supported")
    heads, groups = max(int(q.shape[2]), int(kv_heads)), max(int(q.shape[2]), int(k.shape[2]))
    gates = apply("exp", _repeated(decay.reshape(v.shape[:3]), 2, heads)) if decay and decays else scalar(1, FLOAT32)
    first = _repeated(past, 1, heads) if past else full([batch, heads, key_size, size], 0, FLOAT32)
    y, last = build.linear_attention(
        _repeated(q, 2, groups), _repeated(k, 2, groups), _repeated(v, 2, heads), gates, first,
        full([batch, 1], tokens, INT32), _repeated(beta, 2, heads) if beta and corrects else None,
    )  # fmt: skip
    last = narrow(last.reshape(first.shape), 1, 0, kv_heads, heads // int(kv_heads))
    return [(y * (scale or key_size**-0.5)).cast(v.dtype), last]


@operator("LinearAttention", domain=DOMAIN)
def linear_attention(
    q: Value, k: Value, v: Value, past: Value | None = None, decay: Value | None = None, beta: Value | None = None,
    *, q_num_heads: int, kv_num_heads: int, scale: float = 0, update_rule: str = "gated_delta", state_window: int = 0,
    chunk_size: int = 0,
) -> list[Value]:  # fmt: skip
    refuse(state_window=state_window)
    key_size = int(q.shape[2]) // q_num_heads
    q, k = (split_axis(x, 2, int(x.shape[2]) // key_size, key_size) for x in (q, k))
    v = split_axis(v, 2, kv_num_heads, int(v.shape[2]) // kv_num_heads)
    y, last = _recur(q, k, v, past, decay, beta, update_rule, scale)
    return [y.reshape([*y.shape[:2], y.shape[2] * y.shape[3]]), last.cast((past or v).dtype)]


@operator("GatedDeltaNet", domain=DOMAIN)
def gated_delta_net(
    q: Value, k: Value | None = None, v: Value | None = None, cu_seqlens: Value | None = None,
    decay: Value | None = None, beta: Value | None = None, past: Value | None = None, a_log: Value | None = None,
    dt_bias: Value | None = None, capture_count: Value | None = None, state_update_active: Value | None = None,
    *, update_rule: str = "gated_delta", scale: float = 0, gate_activation: str = "none", gate_lower_bound: float = -5,
    beta_activation: str = "none", qk_l2_norm: int = 0, state_update_capacity: int = 0, chunk_size: int = 0,
) -> list[Value]:  # fmt: skip
    """Its states are [batch, heads, value size, key size]."""
    refuse(cu_seqlens=cu_seqlens, state_update_capacity=state_update_capacity)
    if not past:
        raise ModelError("initial_state is needed, since it gives the size of the batch")
    batch, (heads, size, key_size) = past.shape[0], map(int, past.shape[1:])
    if not k or not v:
        keys, last = (q.shape[-1] - heads * size) // 2, q.rank - 1
        v = split_axis(narrow(q, last, 2 * keys, heads * size), last, heads, size)
        q, k = (split_axis(narrow(q, last, start, keys), last, keys // key_size, key_size) for start in (0, keys))
    shape, tokens = v.shape, product(v.shape[:-2]) // batch
    q, k, v = (x.reshape([batch, tokens, *x.shape[-2:]]) for x in (q, k, v))
    if qk_l2_norm:
        wide = q.cast(FLOAT32), k.cast(FLOAT32)
        q, k = (x * (1 / apply("sqrt", build.reduce("add", x * x, [3]) + 1e-12)) for x in wide)
    if decay and gate_activation != "none":
        steps = decay.cast(FLOAT32) + dt_bias.cast(FLOAT32) if dt_bias else decay.cast(FLOAT32)
        rates = apply("exp", a_log.cast(FLOAT32)) if a_log else scalar(1, FLOAT32)
        bounded, unbounded = sigmoid(rates * steps) * gate_lower_bound, -rates * softplus(steps)
        decay = {"softplus": unbounded, "qwen": unbounded, "sigmoid": bounded, "kda": bounded}[gate_activation]
    beta = beta and {"none": beta, "sigmoid": sigmoid(beta)}[beta_activation].reshape([batch, tokens, heads])
    y, final = _recur(q, k, v, past.permute([0, 1, 3, 2]), decay, beta, update_rule, scale)
    return [y.reshape(shape), final.permute([0, 1, 3, 2])]
