import numpy as np
import pytest

import clinfer
from clinfer.codegen import signature
from clinfer.ir import build, reference
from clinfer.ir.functions import FUNCTIONS
from clinfer.ir.value import apply, where
from clinfer.ir.views import narrow
from clinfer.nn import indexing
from tests import graphs

_TYPES = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
]
_UNARY = {"neg", "abs", "sqrt", "exp", "log", "log1p", "tanh", "erf", "sin", "cos", "floor", "ceil", "round"}
_UNARY |= {"expm1", "tan", "sinh", "cosh", "asin", "acos", "atan", "asinh", "acosh", "atanh"}


def test_doubles_round_to_even(case, schedule):
    ties = np.array([0.5, 1.5, 2.5, 3.5, 2**20 + 0.5, 2**20 + 1.5])
    x = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [1e-300, 1, 2]])
    case.check(apply("round", case.fed(np.concatenate([x, -x]))))


def _edge_values(dtype):
    if dtype.kind == "f":
        return np.array([0, -0.0, 0.5, 1.5, -2.5, 1, -1, 3, -7.25, np.inf, -np.inf, np.nan], dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    limits = np.iinfo(dtype)
    return np.array([0, 1, 2, 7, limits.max, limits.min, *([-1, -3] if limits.min else [])], dtype)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int64", "float32", "float64"])
def test_each_function_on_edge_values(case, schedule, dtype):
    dtype = np.dtype(dtype)
    values = _edge_values(dtype)
    a, b = case.fed(np.repeat(values, len(values))), case.fed(np.tile(values, len(values)))
    names = [name for name, function in FUNCTIONS.items() if dtype.kind in function.kinds and name != "where"]
    results = [apply(name, a) if name in _UNARY else apply(name, a, b) for name in names]
    case.check(*results, where(case.input(a.shape, "bool"), a, b))


def test_erf_plus_one_is_as_accurate_as_the_sum_would_be(case, schedule):
    x = case.fed(np.append(np.linspace(-6, 6, 4000), [np.nan, np.inf, -np.inf, 1e30, -1e30, 0]).astype(np.float32))
    (exact,) = reference.evaluate([apply("erf", x.cast(np.dtype("float64"))) + 1], case.feeds())
    np.testing.assert_allclose(case.run(apply("erf", x) + 1)[0], exact, rtol=0, atol=2**-22)


@pytest.mark.parametrize(
    ("function", "low", "high"),
    [("exp", -87, 88.7), ("erf", -5, 5), ("erf", -1e-3, 1e-3), ("tanh", -1, 1), ("tanh", -50, 50)],
)
def test_inlined_functions_are_accurate_to_a_few_ulp(case, schedule, function, low, high):
    x = case.fed(np.linspace(low, high, 2000, dtype=np.float32))
    (exact,) = reference.evaluate([apply(function, x.cast(np.dtype("float64")))], case.feeds())
    ratio = apply(function, x).cast(exact.dtype) / case.fed(exact)
    case.check(apply("abs", ratio - 1) < 1e-6)


@pytest.mark.seeds(96)
def test_casts(case, schedule):
    source, wanted = map(np.dtype, case.sample(_TYPES, 2))
    x = case.input(
        [case.size(), case.size()], source, lambda shape: np.abs(case.array(shape, source) * 3).astype(source)
    )
    case.check(x.cast(wanted))


@pytest.mark.seeds(128)
def test_views_joins_and_gathers(case, schedule):
    case.check(*graphs.random_graph(case, graphs.VIEWS + graphs.ELEMENTWISE, length=5))


def test_more_operands_than_a_kernel_takes(case, schedule):
    parts = [case.input([2, 3]) for _ in range(70)]
    case.check(sum(parts[1:], parts[0]), build.concat(parts, 1))


@pytest.mark.parametrize("position", [5, -6, 2**32, -(2**63)])
def test_a_gather_out_of_range_is_an_error(case, schedule, position):
    with pytest.raises(clinfer.Error, match="an index is out of range for an axis of size 5"):
        case.check(indexing.take(case.input([5, 4]), case.fed(np.array([0, position])), 0))


@pytest.mark.seeds(32)
def test_kernels_with_64_bit_indices(case, schedule, monkeypatch):
    monkeypatch.setattr(signature, "_LARGEST_32_BIT_SIZE", -1)
    plan = case.check(*graphs.random_graph(case, [graphs.conv, graphs.matmul, graphs.normalise, graphs.take], length=4))
    assert all("#define index long" in launch.code.source for launch in plan.launches)


@pytest.mark.parametrize("width", [16, 33])
def test_halves_lie_at_any_address(case, schedule, width):
    x, y = case.input([5, width + 1], np.float16), case.input([5, 1])
    case.check((narrow(x, 1, 1, width).cast(y.dtype) * y).cast(x.dtype))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("length", [1, 8])
def test_signed_arithmetic_wraps_even_where_its_sign_is_used(case, dtype, length):
    most = np.iinfo(dtype).max
    x = case.fed(np.array([most, -most - 1, most // 2 + 1], dtype)[:, None].repeat(length, 1))
    halves = apply("and", x, most)
    results = x * 2, x + 1, x - 1, -x, apply("abs", x), x / -1, build.reduce("add", halves, [0]) + 0 * x
    case.check(*(each < x for each in results[1:3]), *(each < 0 for each in results))
