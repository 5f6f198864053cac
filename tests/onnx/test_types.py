"""The narrow types, against ml_dtypes, and random numbers."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import clinfer
from tests.models import of_node

_FLOATS = ["bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn"]


def run(nodes, x, **weights):
    return clinfer.InferenceSession(of_node(nodes, {"x": x}, 24, **weights)).run(None, {"x": x})[0]


@pytest.mark.parametrize("name", _FLOATS)
def test_every_number_and_every_tie_of_a_narrow_float(schedule, name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    every = np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=f"u{dtype.itemsize}").view(dtype)
    with np.errstate(all="ignore"):
        exact = every.astype(np.float32)
        ordered = np.sort(exact[np.isfinite(exact)])
        ties = ordered[:-1] / 2 + ordered[1:] / 2
        x = np.concatenate([ordered, ties, np.nextafter(ties, np.inf), np.float32([1e30, -np.inf])])
    np.testing.assert_array_equal(run("y = Cast<to=1>(x)", every), exact)
    found = run(f"y = Cast<to={onnx.helper.np_dtype_to_tensor_dtype(dtype)}, saturate=0>(x)", x)
    assert found.dtype == dtype
    np.testing.assert_array_equal(found.astype(np.float32), x.astype(dtype).astype(np.float32))


@pytest.mark.parametrize("name", ["int4", "uint4", "int2", "uint2", "bfloat16", "float8_e5m2"])
def test_narrow_weights_are_unpacked(name):
    weights = np.array([1, 0, -1 if name[0] != "u" else 3, 1, 0]).astype(getattr(ml_dtypes, name))
    found = run("f = Cast<to=1>(w) y = Mul(x, f)", np.full(5, 2, np.float32), w=weights)
    assert found.tolist() == (2 * weights.astype(np.float32)).tolist()


def test_a_product_in_bfloat16(case):
    x, w = (case.array(shape).astype(ml_dtypes.bfloat16) for shape in ([3, 20], [20, 9]))
    found = run("y = MatMul(x, w)", x, w=w)
    assert found.dtype == x.dtype
    np.testing.assert_allclose(
        found.astype(np.float32), x.astype(np.float32) @ w.astype(np.float32), rtol=2**-8, atol=1e-6
    )


@pytest.mark.parametrize(
    ("nodes", "mean", "deviation"),
    [
        ("y = RandomNormalLike<mean=3.0, scale=2.0, seed=1.0>(x)", 3, 2),
        ("y = RandomUniformLike<low=-1.0, high=5.0, seed=1.0>(x)", 2, 3**0.5),
        ("y = Bernoulli<seed=1.0>(x)", 0.2, 0.4),
        ("y = Dropout<seed=1>(x, half, yes)", 0.2, 0.2),
        ("y = Multinomial<seed=1.0, sample_size=40000>(logits)", 0.75, 0.433),
    ],
)
def test_distributions(schedule, nodes, mean, deviation):
    logits = np.log(np.float32([[1, 3]]))
    y = run(nodes, np.full(40000, 0.2, np.float32), half=np.float32(0.5), yes=True, logits=logits).ravel()
    assert (y.mean(), y.std()) == pytest.approx((mean, deviation), abs=0.02 * deviation)
    assert abs(np.corrcoef(y[1:], y[:-1])[0, 1]) < 0.02


@pytest.mark.parametrize("attribute", ["", "<seed=7.0>"])
def test_runs_differ_and_only_a_seed_repeats_them(attribute):
    feeds = {"x": np.zeros(8, np.float32)}
    sessions = [clinfer.InferenceSession(of_node(f"y = RandomUniformLike{attribute}(x)", feeds)) for _ in range(2)]
    first, second = ([session.run(None, feeds)[0].tolist() for _ in range(2)] for session in sessions)
    assert first[0] != first[1] and (first == second) == bool(attribute)


def test_a_narrow_input_whose_contents_decide_a_size():
    one, stop = np.array(1, ml_dtypes.bfloat16), np.array(4, ml_dtypes.bfloat16)
    assert run("y = Range(one, x, one)", stop, one=one).tolist() == [1, 2, 3]
