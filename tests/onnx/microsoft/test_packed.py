"""Weights that stay packed: products, tables and experts."""

import ml_dtypes
import numpy as np
import pytest

import clinfer
from tests.cases import assert_close
from tests.onnx.microsoft.models import check, model_of, run


def random_bytes(case, *shape):
    return case.generator.integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize(("depth", "kind"), [(64, 0), (96, 1), (21, 1)])
@pytest.mark.sampled
def test_bitsandbytes(case, schedule, depth, kind):
    nodes = f"y = ms.MatMulBnb4<K={depth}, N=19, block_size=32, quant_type={kind}>(x, w, s)"
    feeds = [{"x": case.array([rows, depth])} for rows in (1, 9)]
    check(nodes, feeds, w=random_bytes(case, -(-19 * depth // 2)), s=case.array([-(-19 * depth // 32)]))


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(
    ("dtype", "bits", "axis", "across"),
    [
        ("uint8", 4, 0, 1),
        ("uint8", 8, 0, 1),
        ("uint8", 2, 0, 1),
        ("int4", 4, 0, 1),
        ("uint4", 4, 0, 0),
        ("int4", 4, 1, 0),
    ],
)
@pytest.mark.sampled
def test_a_quantised_table(case, dtype, bits, axis, across, has_zeros):
    blocks = (3, 48) if across == 0 else (40, 3)
    if dtype == "uint8":
        table, zeros = random_bytes(case, 40, 6 * bits), random_bytes(case, 40, -(-3 * bits // 8))
    else:
        table, zeros = (random_bytes(case, *shape).astype(getattr(ml_dtypes, dtype)) for shape in ((40, 48), blocks))
    attributes = f"bits={bits}, block_size=16, gather_axis={axis}, quantize_axis={across}"
    nodes = f"y = ms.GatherBlockQuantized<{attributes}>(t, i, s{', z' * has_zeros})"
    check(nodes, [{"i": np.array([[0, 39, -3], [17, 99, -99]])}], t=table, s=case.array(blocks), z=zeros)


def test_a_table_of_four_bits_takes_four_bits(case):
    table, feeds = random_bytes(case, 2048, 256).astype(ml_dtypes.int4), {"i": np.array([3, 5])}
    nodes = "y = ms.GatherBlockQuantized<block_size=128>(t, i, s)"
    session = clinfer.InferenceSession(model_of(nodes, feeds, t=table, s=case.array([2048, 2])))
    session.run(None, feeds)
    assert session.stats().device_bytes < 0.6 * table.size


def test_weights_of_eight_and_four_bit_floats(case, schedule):
    x, scales = case.array([3, 80]), np.abs(case.array([7, 5])).astype(ml_dtypes.float8_e4m3fn)
    spread, wide = scales.astype(np.float32).repeat(16, 1), case.array([7, 80]).astype(ml_dtypes.float8_e4m3fn)
    (y,) = run("y = ms.MatMulBlockQuantizedFp8Weight<block_size=32>(x, w, s)", {"x": x}, w=wide, s=spread[:, ::32])
    assert_close(y, x @ (wide.astype(np.float32) * spread[:, ::32].repeat(32, 1)[:, :80]).T)
    packed, nodes = random_bytes(case, 7, 40), "y = ms.MatMulBlockQuantizedFp4Weight(x, w, s, g)"
    codes = np.stack([packed & 15, packed >> 4], 2).reshape(7, 80).view(ml_dtypes.float4_e2m1fn).astype(np.float32)
    (y,) = run(nodes, {"x": x}, w=packed, s=scales.view(np.uint8), g=np.float32(3))
    assert_close(y, 3 * x @ (codes * spread).T)


SWIGLU = 'activation_type="swiglu", swiglu_fusion=1, activation_alpha=1.702, activation_beta=1.0, swiglu_limit=1.5'


def tokens(case):
    return [{"x": case.array([rows, 64]), "r": case.array([rows, 4])} for rows in (1, 11)]


@pytest.mark.parametrize(
    "attributes",
    ['activation_type="gelu"', 'activation_type="silu", normalize_routing_weights=1', "swiglu_fusion=0", SWIGLU],
)
@pytest.mark.sampled
def test_experts(case, schedule, attributes):
    wide = 64 if attributes == SWIGLU else 32
    weights = {"w": [4, wide, 64], "b": [4, wide], "u": [4, 64, 32], "c": [4, 64]}
    weights = {name: case.array(shape) / 6 for name, shape in weights.items()}
    check(f"y = ms.MoE<k=2, {attributes}>(x, r, w, b, u, c)", tokens(case), **weights)


@pytest.mark.parametrize(("bits", "block", "has_zeros"), [(4, 32, False), (8, 0, False), (4, 16, True), (4, 0, False)])
@pytest.mark.sampled
def test_quantised_experts(case, schedule, bits, block, has_zeros):
    weights = {"w": random_bytes(case, 4, 64, 8 * bits), "u": random_bytes(case, 4, 64, 4 * bits)}
    for name, depth in ("s", 64), ("t", 32):
        weights[name] = np.abs(case.array([4, 64, depth // block] if block else [4, 64])) / 2**bits / 4
    weights |= {"b": case.array([4, 64]), "y1": random_bytes(case, 4, 64, 2), "y2": random_bytes(case, 4, 64, 1)}
    attributes = (
        f"k=2, normalize_routing_weights=1, expert_weight_bits={bits}, {SWIGLU}{f', block_size={block}' * bool(block)}"
    )
    check(f"y = ms.QMoE<{attributes}>(x, r, w, s, b, u, t, b{', , , , y1, y2' * has_zeros})", tokens(case), **weights)


def test_a_third_matrix_and_the_sparse_mixer(case):
    x, logits = case.array([1, 32]), np.float32([[1, 0.99, 0.985, -2]])
    w, u, v = (case.array([4, 32, 32]) / 6 for _ in range(3))
    nodes = 'y = ms.MoE<k=2, activation_type="relu", use_sparse_mixer=1>(x, r, w, , u, , v)'
    shares = [1 / np.exp(logits[0, n:3] - logits[0, n]).sum() for n in (0, 1)]
    wanted = sum(shares[n] * (np.maximum(x @ w[n].T, 0) * (x @ v[n].T)) @ u[n].T for n in (0, 1))
    assert_close(run(nodes, {"x": x, "r": logits}, w=w, u=u, v=v)[0], wanted)
