"""Writes a Llama checkpoint as an ONNX decoder with a KV cache, in the operators that PyTorch's exporter uses."""

import json

import ml_dtypes
import numpy as np

from clinfer.frontends.sources import locate
from tests.models import parse

_START = """
    ids_shape = Shape(ids) length = Gather(ids_shape, one) past_shape = Shape(past_k0) seen = Gather(past_shape, two)
    total = Add(seen, length) places = Range(seen, total, one) all_places = Range(zero, total, one)
    column = Unsqueeze(places, second) is_later = Greater(all_places, column) mask = Where(is_later, lowest, nothing)
    position = Cast<to=1>(column) angles = Mul(position, frequencies) cos = Cos(angles) sin = Sin(angles)
    h0 = Gather(embed_tokens, ids)
"""


def _norm(x, weight, y):
    return f"""
        {y}_square = Pow({x}, square) {y}_mean = ReduceMean({y}_square, last) {y}_safe = Add({y}_mean, epsilon)
        {y}_root = Sqrt({y}_safe) {y}_unit = Div({x}, {y}_root) {y} = Mul({y}_unit, {weight})
    """


def _heads(name, n):
    y = f"{name}{n}"
    return f"""
        {y}_flat = MatMul(a{n}, layers_{n}_self_attn_{name}_proj) {y}_split = Reshape({y}_flat, into_heads)
        {y} = Transpose<perm=[0, 2, 1, 3]>({y}_split)
    """


def _rotated(x):
    return f"""
        {x}_low, {x}_high = Split<axis=-1, num_outputs=2>({x}) {x}_minus = Neg({x}_high)
        {x}_turned = Concat<axis=-1>({x}_minus, {x}_low) {x}_cos = Mul({x}, cos) {x}_sin = Mul({x}_turned, sin)
        {x}_rotated = Add({x}_cos, {x}_sin)
    """


def _cached(x, new):
    """Appends to the cache, and repeats each of its heads for the queries that share it."""
    return f"""
        present_{x} = Concat<axis=2>(past_{x}, {new}) {x}_apart = Unsqueeze(present_{x}, third)
        {x}_copies = Expand({x}_apart, copies) {x}_all = Reshape({x}_copies, all_heads)
    """


def _layer(n):
    return f"""
        {_norm(f"h{n}", f"layers_{n}_input_layernorm", f"a{n}")} {_heads("q", n)} {_heads("k", n)} {_heads("v", n)}
        {_rotated(f"q{n}")} {_rotated(f"k{n}")} {_cached(f"k{n}", f"k{n}_rotated")} {_cached(f"v{n}", f"v{n}")}
        keys{n} = Transpose<perm=[0, 1, 3, 2]>(k{n}_all) dots{n} = MatMul(q{n}_rotated, keys{n})
        scores{n} = Mul(dots{n}, scale) masked{n} = Add(scores{n}, mask) shares{n} = Softmax(masked{n})
        mixed{n} = MatMul(shares{n}, v{n}_all) rows{n} = Transpose<perm=[0, 2, 1, 3]>(mixed{n})
        joined{n} = Reshape(rows{n}, from_heads) o{n} = MatMul(joined{n}, layers_{n}_self_attn_o_proj)
        r{n} = Add(h{n}, o{n}) {_norm(f"r{n}", f"layers_{n}_post_attention_layernorm", f"m{n}")}
        gate{n} = MatMul(m{n}, layers_{n}_mlp_gate_proj) open{n} = Sigmoid(gate{n}) silu{n} = Mul(gate{n}, open{n})
        up{n} = MatMul(m{n}, layers_{n}_mlp_up_proj) inner{n} = Mul(silu{n}, up{n})
        down{n} = MatMul(inner{n}, layers_{n}_mlp_down_proj) h{n + 1} = Add(r{n}, down{n})
    """


def _weights(path):
    """From a safetensors file of bfloat16, with each projection's inputs first."""
    contents = np.memmap(path, mode="r")
    start = 8 + int(contents[:8].view("<u8")[0])
    for name, entry in json.loads(contents[8:start].tobytes()).items():
        if name.endswith(".weight"):
            array = contents[start:][slice(*entry["data_offsets"])].view(ml_dtypes.bfloat16).reshape(entry["shape"])
            yield "_".join(name.split(".")[1:-1]), np.asarray(array.T if "proj" in name else array, np.float32)


def decoder(repository):
    """Its inputs are `ids` and then the cache; its outputs are `logits` and then the longer cache."""
    config = json.loads(locate(f"hf:{repository}/config.json").read_text())
    layers, heads, groups = (config[f"num_{each}"] for each in ("hidden_layers", "attention_heads", "key_value_heads"))
    width = config["hidden_size"] // heads
    past, present = (
        ", ".join(f"float[batch, {groups}, {time}, {width}] {time}_{x}{n}" for n in range(layers) for x in "kv")
        for time in ("past", "present")
    )
    end = f"{_norm(f'h{layers}', 'norm', 'final')} head = Transpose(embed_tokens) logits = MatMul(final, head)"
    reals = {
        "frequencies": np.tile(config["rope_theta"] ** (-np.arange(0, width, 2) / width), 2),
        "epsilon": config["rms_norm_eps"], "scale": width**-0.5, "square": 2, "nothing": 0, "lowest": -3e38,
    }  # fmt: skip
    return parse(
        f"(int64[batch, length] ids, {past}) => (float[batch, length, tokens] logits, {present})",
        _START + "".join(map(_layer, range(layers))) + end,
        zero=0, one=1, two=2, second=[1], third=[2], last=[-1], copies=[1, 1, heads // groups, 1, 1],
        into_heads=[0, 0, -1, width], all_heads=[0, heads, -1, width], from_heads=[0, 0, -1],
        **{name: np.float32(each) for name, each in reals.items()},
        **dict(_weights(locate(f"hf:{repository}/model.safetensors"))),
    )  # fmt: skip
