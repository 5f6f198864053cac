"""The less usual forms of attention and of its caches, and the states of hybrid models."""

import numpy as np
import pytest

from tests.cases import assert_close
from tests.onnx.microsoft.models import angles_of, check, check_spelled_out, grouped, run, run_peer, step_of

STEP = "q, k, v, pk, pv, last, total"


def test_keys_that_another_layer_cached(case):
    for length in 1, 3:
        feeds = step_of(case, length, 6, [6])
        check(grouped(), [feeds | {name: feeds[name][:, :0] for name in "kv"}], "y a1 a2")


def test_norms_of_queries_and_keys(case):
    norms = "".join(
        f"{x}1 = Reshape({x}, heads) {x}2 = SimplifiedLayerNormalization<epsilon={small}>({x}1, {gain}) "
        f"{x}3 = Reshape({x}2, flat) "
        for x, gain, small in (("q", "g", 0.5), ("k", "h", 0.1))
    )
    fused = grouped(", do_rotary=1, qk_norm_epsilon=0.1, q_norm_epsilon=0.5", f"{STEP}, cos, sin, , , , , , g, h")
    plain = norms + grouped(", do_rotary=1", "q3, k3, v, pk, pv, last, total, cos, sin")
    weights = angles_of(case, 8) | {"g": case.array([16]), "h": case.array([16])}
    check_spelled_out(fused, plain, step_of(case, 2, 4, [6]), "y a1", heads=[0, 0, -1, 16], flat=[0, 0, -1], **weights)


@pytest.mark.parametrize(("length", "total"), [(3, 3), (9, 9), (1, 5), (1, 6), (1, 12), (4, 11)])
@pytest.mark.sampled
def test_a_sliding_cache(case, length, total):
    nodes = grouped(", local_window_size=3, sliding_window_cache=1, do_rotary=1", f"{STEP}, cos, sin, , a")
    feeds, angles = step_of(case, length, 5, [total]), angles_of(case, 8)
    (y, keys), (wanted, their_keys) = (each(nodes, feeds, "y a1", **angles) for each in (run, run_peer))
    kept = total - 3 * -(-max(total - 5, 0) // 3)
    assert_close(y, wanted)
    assert_close(keys[:, :, :kept], their_keys[:, :, :kept])


def test_padded_chunks(case):
    feeds = step_of(case, 3, 9, [4, 9]) | {"n": np.int32([1, 3])}
    nodes, angles = grouped(", do_rotary=1", f"{STEP}, cos, sin, , , , , , , , n"), angles_of(case, 8)
    (y, keys), (wanted, their_keys) = (each(nodes, feeds, "y a1", **angles) for each in (run, run_peer))
    for row, (count, end) in enumerate([(1, 4), (3, 9)]):
        assert_close(y[row, :count], wanted[row, :count])
        assert_close(keys[row, :, :end], their_keys[row, :, :end])


@pytest.mark.parametrize(("bits", "kind"), [(8, "PER_TENSOR"), (8, "PER_CHANNEL"), (4, "PER_CHANNEL")])
def test_a_quantised_cache(case, bits, kind):
    shape, dtype = (1, 2, 4, 2 * bits), np.int8 if bits == 8 else np.uint8
    feeds = step_of(case, 2, 4, [6]) | {x: case.generator.integers(0, 256, shape).astype(dtype) for x in ("pk", "pv")}
    scale = (np.abs(case.array([1] if kind == "PER_TENSOR" else [1, 2, 1, 16])) + 1) / 2 ** (bits - 1)
    attributes = f', k_quant_type="{kind}", v_quant_type="{kind}", kv_cache_bit_width={bits}'
    check(grouped(attributes, f"{STEP}, , , , , , s, s"), [feeds], "y a1 a2", s=scale)


@pytest.mark.parametrize("stage", [1, 2])
def test_the_scores_as_an_output(case, stage):
    nodes = grouped(f", qk_output={stage}, local_window_size=4, softcap=2.0", f"{STEP}, , , , a").replace("a2", "a2, s")
    check(nodes, [step_of(case, 2, 4, [6])], "y s")


def test_sparse_blocks(case):
    feeds = step_of(case, 40, 48, [40])
    layout = {"r": np.int32([[0, 1, 3, 5], [0, 1, 2, 4]]), "c": np.int32([[0, 0, 1, 1, 2], [0, 1, 0, 2, -1]])}
    mask = (
        np.array([[[1, 0, 0], [1, 1, 0], [0, 1, 1]], [[1, 0, 0], [0, 1, 0], [1, 0, 1]]] * 2).repeat(16, 1).repeat(16, 2)
    )
    nodes = "y = ms.SparseAttention<num_heads=4, kv_num_heads=2, sparse_block_size=16>(q, k, v, pk, pv, r, c, total, n)"
    bias = np.where(mask[None, :, :40, :40], 0, -1e4).astype(np.float32)
    check_spelled_out(nodes, grouped("", f"{STEP}, , , , b"), feeds, n=np.int32([40]), b=bias, **layout)


@pytest.mark.parametrize("mask", [[[1], [0]], [[0]], [3, 2, 0, 3, 6, 0, 3, 6]], ids=["rows", "one", "cumulative"])
def test_rare_masks(case, mask):
    flat = np.ndim(mask) == 1
    nodes = (
        "y = ms.MultiHeadAttention<num_heads=2>(x, x, x, , m)" if flat else "y = ms.Attention<num_heads=2>(x, w, b, m)"
    )
    check(nodes, [{"x": case.array([2, 3, 8]), "m": np.int32(mask)}], w=case.array([8, 24]), b=case.array([24]))


def test_a_decoder_with_beams_in_a_shared_buffer(case):
    feeds = {name: case.array([4, 1, 8]) for name in "qkv"} | {x: case.array([4, 2, 7, 4]) for x in ("pk", "pv")}
    feeds |= {"n": np.int32([3]), "w": np.int32([2]), "i": case.generator.integers(0, 2, [2, 2, 7], np.int32)}
    row, position = np.ogrid[:4, :3]
    rows = row // 2 * 2 + feeds["i"].reshape(4, 7)[:, :3]
    gathered = {f"{x}3": feeds[x][rows, :, position].swapaxes(1, 2) for x in ("pk", "pv")}
    nodes = "ms.DecoderMaskedMultiHeadAttention<num_heads=2, past_present_share_buffer=1>(q, k, v, , , pk, pv, n, w, i)"
    plain = "y, a, b = ms.MultiHeadAttention<num_heads=2>(q, k, v, , , , pk3, pv3)"
    check_spelled_out(f"y, a, b = {nodes}", plain, feeds | gathered)
    feeds["pk"][:, :, 3] = feeds["k"].reshape(4, 2, 4)
    assert_close(run(f"y, a, b = {nodes}", feeds, "y a")[1], feeds["pk"])


def test_attention_that_rotates(case):
    angles = np.arange(5)[:, None] * 10000 ** -np.arange(0, 1, 1 / 4)
    weights = {"w": case.array([8, 48]) / 3, "b": case.array([48]), "zero": [0]}
    plain = """p = MatMul(x, w) all = Add(p, b) q, k, v = Split<axis=2, num_outputs=3>(all)
        q1 = ms.RotaryEmbedding(q, zero, cos, sin) k1 = ms.RotaryEmbedding<scale=2.0>(k, zero, cos, sin)
        y = ms.MultiHeadAttention<num_heads=2>(q1, k1, v)"""
    weights |= {"cos": np.float32(np.cos(angles)), "sin": np.float32(np.sin(angles))}
    check_spelled_out(
        "y = ms.Attention<num_heads=2, do_rotary=1>(x, w, b)", plain, {"x": case.array([2, 5, 8])}, **weights
    )


@pytest.mark.parametrize("layout", [0, 1])
def test_three_positions(case, layout):
    feeds = [{"x": case.array([2, 3, 32]), "p": case.generator.integers(0, 40, [3, 2, 3])}]
    attributes = f"mrope_section=[4, 3, 1], mrope_layout={layout}, num_heads=2, scale=2.0"
    nodes = f"y = ms.MRotaryEmbedding<{attributes}>(x, p, cos, sin)"
    check(nodes, feeds, **angles_of(case, 8))


@pytest.mark.parametrize("is_bidirectional", [0, 1])
def test_relative_positions(case, is_bidirectional):
    table, offsets, buckets = case.array([32, 3]), np.arange(150) - np.arange(150)[:, None], 32 >> is_bidirectional
    distances = np.abs(offsets) if is_bidirectional else np.maximum(-offsets, 0)
    far = buckets // 2 * (1 + np.log2(np.maximum(distances, 1) / (buckets // 2)) / np.log2(256 / buckets))
    chosen = np.where(distances < buckets // 2, distances, np.minimum(far.astype(int), buckets - 1))
    nodes = f"y = ms.RelativePositionBias<max_distance=128, is_bidirectional={is_bidirectional}>(t, n, n)"
    (found,) = run(nodes, {"n": np.array(150)}, t=table.T.reshape(32, 3))
    assert_close(found, table.T[None, :, chosen + (offsets > 0) * is_bidirectional * buckets])


@pytest.mark.parametrize(
    ("attributes", "past"), [('activation="silu"', [2, 6, 3]), ("dilation=2, channels_last=1", [2, 6, 6])]
)
def test_a_short_convolution(case, attributes, past):
    feeds = [{"x": case.array([2, n, 6] if "last" in attributes else [2, 6, n]), "p": case.array(past)} for n in (1, 5)]
    check(
        f"y, s = ms.CausalConvWithState<{attributes}>(x, w, b, p)",
        feeds,
        "y s",
        w=case.array([6, 1, 4]),
        b=case.array([6]),
    )


@pytest.mark.parametrize(
    ("rule", "heads", "key_heads"), [("gated_delta", 2, 2), ("gated", 8, 4), ("delta", 4, 4), ("linear", 2, 4)]
)
@pytest.mark.sampled
def test_linear_attention(case, rule, heads, key_heads):
    sizes = {"q": 8 * heads, "k": 8 * key_heads, "v": 20, "a": 4, "b": 4}
    feeds = [
        {x: case.array([2, n, size]) / 3 for x, size in sizes.items()} | {"p": case.array([2, 4, 8, 5])} for n in (1, 5)
    ]
    gates = f"{'g' * ('gated' in rule)}, {'r' * ('delta' in rule)}".rstrip(", ")
    nodes = f"""g, r = ms.LinearAttentionGate(a, bias, scale, b) y, s = ms.LinearAttention
        <q_num_heads={heads}, kv_num_heads=4, update_rule="{rule}">(q, k, v, p{", " * bool(gates)}{gates})"""
    check(nodes, feeds, "y s", bias=case.array([4]), scale=-np.abs(case.array([4])))


@pytest.mark.parametrize(("inputs", "gate"), [("q, k, v", "qwen"), ("all, , ", "sigmoid")])
def test_gated_delta_net(case, inputs, gate):
    shapes = {"q": [2, 8], "k": [2, 8], "v": [4, 5], "all": [52], "a": [4], "b": [4]}
    feeds = [{x: case.array([2, 3, *shape]) for x, shape in shapes.items()} | {"p": case.array([2, 4, 5, 8])}]
    attributes = f'gate_activation="{gate}", beta_activation="sigmoid", qk_l2_norm=1'
    nodes = f"y, s = ms.GatedDeltaNet<{attributes}>({inputs}, , a, b, p, l, d)"
    check(nodes, feeds, "y s", l=case.array([4]), d=case.array([4]))
