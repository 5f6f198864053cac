"""The com.microsoft operators against onnxruntime."""

import numpy as np
import pytest
from pyopencl.array import to_device

import clinfer
from clinfer import compiler
from tests.cases import assert_close
from tests.onnx.microsoft.models import angles_of, check, grouped, model_of, step_of

_SIZES = [(2, 3), (3, 5)]  # rows and positions


@pytest.mark.parametrize(
    ("nodes", "outputs"),
    [
        ("a = ms.Gelu(x) b = ms.BiasGelu(x, g) c = ms.FastGelu(x) d = ms.FastGelu(x, g) y = Sum(a, b, c, d)", "y"),
        ("a = ms.QuickGelu(x) b = ms.QuickGelu<alpha=1.0>(x) y = Add(a, b)", "y"),
        ("y, r = SimplifiedLayerNormalization<epsilon=0.1>(x, g)", "y r"),
        ("s = Sin(x) y, , , t = ms.SkipLayerNormalization<epsilon=0.1>(x, s, g, h, g)", "y t"),
        ("s = Sin(x) y = ms.SkipLayerNormalization(x, s, g)", "y"),
        ("s = Sin(x) y, , , t = ms.SkipSimplifiedLayerNormalization<epsilon=0.1>(x, s, g, h)", "y t"),
        ("y = ms.FusedMatMul<transB=1, alpha=0.5>(x, x)", "y"),
        ("y = ms.FusedMatMul<transA=1, transBatchA=1, transBatchB=1>(x, x)", "y"),
        ("y = ms.FusedMatMul<transB=1>(x, g)", "y"),
    ],
)
@pytest.mark.sampled
def test_layers(case, nodes, outputs):
    check(nodes, [{"x": case.array([*size, 8])} for size in _SIZES], outputs, g=case.array([8]), h=case.array([8]))


@pytest.mark.parametrize(
    "activation",
    ['"Relu"', '"Tanh"', '"Sigmoid"', '"LeakyRelu", activation_params=[0.2]', '"Clip", activation_params=[-1.0, 2.0]',
     '"HardSigmoid", activation_params=[0.3, 0.4]'],
)  # fmt: skip
def test_fused_conv(case, activation):
    feeds = [{"x": case.array([2, 4, 5, 6]), "z": case.array([2, 6, 5, 6])}]
    nodes = f"y = ms.FusedConv<activation={activation}, group=2, pads=[1, 1, 1, 1]>(x, w, b, z)"
    check(nodes, feeds, w=case.array([6, 2, 3, 3]), b=case.array([6]))


@pytest.mark.parametrize(
    "activation",
    ['"Softplus"', '"Softsign"', '"Elu", activation_alpha=0.5', '"ThresholdedRelu", activation_alpha=0.5',
     '"Selu", activation_alpha=0.5, activation_gamma=2.0', '"HardSigmoid", activation_beta=0.3, activation_alpha=0.1'],
)  # fmt: skip
def test_fused_gemm(case, activation):
    nodes = f"y = ms.FusedGemm<activation={activation}, transB=1, alpha=0.5>(x, w, b)"
    check(nodes, [{"x": case.array([3, 7])}], w=case.array([5, 7]), b=case.array([5]))


@pytest.mark.parametrize("inputs", ["i, s, w, p, e, g, h, m, q", "i, , w, p, , g, h"])
def test_embed_layer_norm(case, inputs):
    feeds = [
        {name: case.generator.integers(0, 2 if name == "m" else 9, size, np.int32) for name in "ismq"}
        for size in _SIZES
    ]
    weights = {name: case.array([9, 8]) for name in "wpe"} | {name: case.array([8]) for name in "gh"}
    check(f"y, n, t = ms.EmbedLayerNormalization({inputs})", feeds, "y n t", **weights)


def test_quantized_embed_layer_norm(case):
    feeds = [
        {name: case.generator.integers(0, 2 if name == "m" else 9, size, np.int32) for name in "ism"} for size in _SIZES
    ]
    weights = {name: case.array([9, 8] if name in "wpe" else [8], "uint8") for name in "wpegh"}
    weights |= {f"{name}s": abs(case.array([1])).reshape(()) for name in "wpegh"}
    weights |= {f"{name}z": case.array([], "uint8") for name in "wpegh"}
    inputs = "i, s, w, p, e, g, h, m, ws, ps, es, gs, hs, wz, pz, ez, gz, hz"
    check(f"y, n = ms.QEmbedLayerNormalization({inputs})", feeds, "y n", **weights)


def _mask(case, form, rows, queries, keys):
    ends = case.generator.integers(2, keys + 1, rows, np.int32)
    if form in ("ends", "ends and starts"):
        return ends if form == "ends" else np.concatenate([ends, ends - 2])
    mask = case.generator.integers(0, 2, (rows, keys) if form == "keys" else (rows, queries, keys), np.int32)
    mask[..., 0] = 1
    return mask


@pytest.mark.parametrize("form", ["ends", "ends and starts", "keys", "pairs"])
@pytest.mark.sampled
def test_attention_masks(case, form):
    feeds = [
        {"x": case.array([n, s, 6]), "m": _mask(case, form, n, s, s), "a": case.array([1, 2, s, s])} for n, s in _SIZES
    ]
    nodes = "y = ms.Attention<num_heads=2, qkv_hidden_sizes=[8, 8, 4], scale=0.2>(x, w, b, m, , a)"
    check(nodes, feeds, w=case.array([6, 20]), b=case.array([20]))


def test_quantized_attention(case):
    feeds = [{"x": case.array([n, s, 6], "uint8"), "m": _mask(case, "keys", n, s, s)} for n, s in _SIZES]
    weights = {"w": case.array([6, 24], "int8"), "b": case.array([24]), "ws": abs(case.array([24])) / 8}
    weights |= {"xs": np.float32(0.1), "xz": np.uint8(4), "wz": case.array([24], "int8")}
    check("y = ms.QAttention<num_heads=2>(x, w, b, xs, ws, m, xz, wz)", feeds, **weights)


def test_half_precision(case):
    feeds = [step_of(case, *step) for step in [(5, 0, [5, 5]), (1, 5, [6, 4])]]
    feeds = [{name: x.astype("f2") if x.dtype.kind == "f" else x for name, x in each.items()} for each in feeds]
    check(grouped(), feeds, "y a1 a2")
    large = {"x": case.array([2, 3, 8], "f2") * 400}  # whose squares do not fit
    check("y = ms.SkipSimplifiedLayerNormalization(x, x, g)", [large], g=case.array([8], "f2"))
    check("y = ms.SkipLayerNormalization(x, x, g)", [large], g=case.array([8], "f2"))


def test_attention_with_a_past(case):
    feeds = [{"x": case.array([2, s, 6]), "p": case.array([2, 2, 2, past, 4])} for s, past in [(3, 0), (1, 3), (2, 4)]]
    nodes = "y, present = ms.Attention<num_heads=2, unidirectional=1>(x, w, b, , p)"
    check(nodes, feeds, "y present", w=case.array([6, 24]) / 2, b=case.array([24]))


@pytest.mark.parametrize("form", ["ends", "keys", "pairs"])
@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.sampled
def test_multi_head_attention(case, form, unidirectional):
    feeds = [
        {name: case.array([n, s, 8]) for name in "qkv"}
        | {"m": _mask(case, form, n, s, s + 4), "a": case.array([n, 1, s, s + 4])}
        | {name: case.array([n, 2, 4, 4]) for name in ("pk", "pv")}
        for n, s in _SIZES
    ]
    nodes = f"y, a1, a2 = ms.MultiHeadAttention<num_heads=2, unidirectional={unidirectional}>(q, k, v, b, m, a, pk, pv)"
    check(nodes, feeds, "y a1 a2", b=case.array([24]))


@pytest.mark.parametrize("shapes", [[(2, 7, 8), (2, 7, 6)], [(2, 2, 7, 4), (2, 2, 7, 4)]])
def test_cross_attention(case, shapes):
    feeds = {"q": case.array([2, 3, 8]), "k": case.array(shapes[0]), "v": case.array(shapes[1])}
    bias = case.array([22 if len(shapes[0]) == 3 else 24])
    check("y = ms.MultiHeadAttention<num_heads=2>(q, k, v, b)", [feeds], b=bias)


@pytest.mark.parametrize("count", [2, 3])
def test_packed_attention_equals_unpacked(case, count):
    """onnxruntime takes these forms only on a GPU."""
    feeds = {name: case.array([2, 3, 8]) for name in "qkv"}
    packed = {"q": feeds["q"], "p": np.stack([feeds[name].reshape(2, 3, 2, 4) for name in "qkv"[-count:]], 3)}
    results = [
        clinfer.InferenceSession(model_of(f"y = ms.MultiHeadAttention<num_heads=2>({inputs})", fed)).run(None, fed)[0]
        for inputs, fed in [("q, k, v", feeds), ("p" if count == 3 else "q, p", packed)]
    ]
    np.testing.assert_allclose(*results, atol=1e-5)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(("more", "pairs"), [("", 4), (", num_heads=2, rotary_embedding_dim=4", 2)])
def test_rotary_embedding(case, interleaved, more, pairs):
    nodes = f"y = ms.RotaryEmbedding<interleaved={interleaved}{more}>(x, p, cos, sin)"
    feeds = [{"x": case.array([*size, 16]), "p": case.generator.integers(0, 40, size)} for size in _SIZES]
    check(nodes, feeds, **angles_of(case, pairs))
    check(nodes, [{"x": case.array([2, 2, 5, 8]), "p": np.array([7])}], **angles_of(case, pairs))


@pytest.mark.parametrize(
    "nodes",
    [
        grouped(", local_window_size=2, softcap=1.5, scale=0.3, smooth_softmax=1"),
        grouped(", do_rotary=1", "qkv, , , pk, pv, last, total, cos, sin"),
        grouped(
            ", do_rotary=1, rotary_interleaved=1, softcap=2.0", "q, k, v, pk, pv, last, total, cos, sin, p, a, sink"
        ),
        grouped(", causal=0"),
    ],
    ids=["window", "packed", "positions", "bidirectional"],
)
@pytest.mark.sampled
def test_group_query_attention(case, schedule, nodes):
    steps = [(5, 0, [5, 5]), (5, 9, [5, 3]), (1, 5, [6, 4]), (1, 9, [7, 3]), (3, 4, [7])]
    check(nodes, [step_of(case, *step) for step in steps], "y a1 a2", sink=case.array([4]), **angles_of(case, 8))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("length", [1, 3])
@pytest.mark.sampled
def test_a_step_takes_four_launches_and_a_shared_cache_is_not_copied(case, schedule, dtype, length):
    def cast(arrays):
        return {name: x.astype(dtype) if x.dtype.kind == "f" else x for name, x in arrays.items()}

    feeds = cast(step_of(case, length, 30, [9]))
    nodes = grouped(", do_rotary=1", "qkv, , , pk, pv, last, total, cos, sin")
    session = clinfer.InferenceSession(model_of(nodes, feeds, "y a1 a2", **cast(angles_of(case, 8))))
    wanted = session.run(None, feeds)
    assert len(session._profile(feeds)) <= 4

    caches = {name: to_device(session.device.queue, feeds[name]) for name in ("pk", "pv")}
    y, keys, values = session.run(None, feeds | caches, out={"a1": caches["pk"], "a2": caches["pv"]})
    assert keys is caches["pk"] and values is caches["pv"] and session.stats().launches <= 4
    assert_close(y, wanted[0])
    for name, present in zip(caches, wanted[1:], strict=True):
        # A copy would have zeros after the new positions.
        assert_close(caches[name].get(), np.concatenate([present[:, :, :9], feeds[name][:, :, 9:]], 2))


def test_lengths_that_do_not_fit_leave_a_shared_cache_as_it_was(case):
    feeds = step_of(case, 1, 8, [5]) | {"last": np.int32([6])}
    session = clinfer.InferenceSession(model_of(grouped(), feeds, "y a1 a2"))
    keys = to_device(session.device.queue, feeds["pk"])
    with pytest.raises(clinfer.Error, match="seqlens_k does not fit"):
        session.run(None, feeds | {"pk": keys}, out={"a1": keys})
    assert (keys.get() == feeds["pk"]).all()


def test_a_growing_cache_needs_no_new_plan(case, monkeypatch):
    plans, draft = [], compiler.draft
    monkeypatch.setattr(compiler, "draft", lambda *arguments: plans.append(arguments) or draft(*arguments))
    feeds = [step_of(case, 1, past, [past + 1]) for past in range(5, 10)]
    nodes = grouped(", do_rotary=1", "q, k, v, pk, pv, last, total, cos, sin")
    check(nodes, feeds, "y a1 a2", **angles_of(case, 8))
    assert len(plans) == 1


@pytest.mark.parametrize(
    ("nodes", "totals", "message"),
    [
        (grouped(), [9], "seqlens_k does not fit"),
        (grouped(', k_quant_type="PER_TENSOR"'), [5], "needs its scale"),
        (grouped(", do_rotary=1"), [5], "needs cos_cache"),
        ("y = ms.MultiHeadAttention<num_heads=3>(k, k, v)", [5], "3 heads"),
        ('f = Flatten(k) y = ms.FusedGemm<transB=1, activation="Swirl">(f, f)', [5], "'Swirl'"),
    ],
)
def test_what_cannot_run_is_named(case, nodes, totals, message):
    feeds = step_of(case, 1, 4, totals)
    with pytest.raises(clinfer.Error, match=message):
        clinfer.InferenceSession(model_of(nodes, feeds)).run(None, feeds)


@pytest.mark.parametrize(
    ("bits", "zeros"),
    [(2, "none"), (2, "packed"), (4, "none"), (4, "packed"), (4, "float"), (4, "shuffled"), (8, "packed")],
)
def test_matmul_n_bits(case, bits, zeros):
    depth, columns, blocks = 48 if zeros == "shuffled" else 40, 7, 3
    weights = {"w": case.generator.integers(0, 256, [columns, blocks, 2 * bits], np.uint8), "b": case.array([columns])}
    weights |= {"s": case.array([columns, blocks]), "real": case.array([columns, blocks]) + 8}
    weights["packed"] = case.generator.integers(0, 256, [columns, -(-blocks * bits // 8)], np.uint8)
    weights["order"] = case.generator.permutation(np.arange(48, dtype=np.int32) // 16)
    # With an order, onnxruntime misreads packed zero points.
    inputs = {"none": ", ", "packed": "packed, ", "float": "real, ", "shuffled": "real, order"}[zeros]
    nodes = f"y = ms.MatMulNBits<K={depth}, N={columns}, bits={bits}, block_size=16>(x, w, s, {inputs}, b)"
    check(nodes, [{"x": case.array([*size, depth])} for size in _SIZES], **weights)
