"""Each operator against ggml's CPU code."""

import ctypes

import numpy as np
import pytest

from clinfer.frontends.checkpoints.formats import TYPES
from tests.cases import assert_close
from tests.ggml.oracle import ggml, type_number

F16, F32 = type_number("F16"), type_number("F32")


def slow(*values):
    return [pytest.param(*each if isinstance(each, tuple) else [each], marks=pytest.mark.slow) for each in values]


def halves(g, *shape):
    """Float32 inputs that lose nothing where ggml rounds an operand to half precision."""
    return g.fed(g.case.array(shape, np.float16).astype(np.float32))


def whole_numbers(g, *shape):
    """Inputs that lose nothing where ggml quantises an operand to bytes: each block's scale is 1."""
    array = g.case.generator.integers(-40, 40, shape).astype(np.float32)
    array[..., ::32] = 127
    return g.fed(array)


def close_as_halves(found, wanted):
    """For what ggml looks up in a table of halves, or sums in halves."""
    assert_close(found.astype(np.float16), wanted)


def side_by_side(g, tensors):
    """One output in place of many, which spares a kernel for each."""
    joined = tensors[0]
    for tensor in tensors[1:]:
        joined = g.concat(joined, tensor, 3)
    return joined


def test_arithmetic_repeats_its_second_operand(g):
    a = g.input(2, 4, 6, 6)
    shapes = {"add": (6,), "sub": (2, 3, 2), "mul": (2, 1, 2, 1), "div": (2, 4, 6, 3), "add1": (1,)}
    g.check(side_by_side(g, [getattr(g, name)(a, g.input(*shape)) for name, shape in shapes.items()]))


def test_arithmetic_on_halves_rounds_each_result(g):
    a, b = g.input(3, 8, dtype=np.float16), g.input(8)
    g.check_exactly(g.cast(g.mul(g.add(a, b), b), F32), g.sub(a, a))


def test_scale_clamp_and_fill(g):
    x = g.input(3, 7)
    results = [g.scale(x, 0.3), g.scale_bias(x, -2, 1.5), g.clamp(g.dup(x), -0.5, 0.25), g.clamp(g.dup(x), 1, -1)]
    g.check(side_by_side(g, [*results, g.fill(x, 4.5)]))


@pytest.mark.parametrize(
    "names",
    [
        "abs sgn neg step relu floor ceil round trunc sqr",
        "tanh elu sigmoid silu hardswish hardsigmoid softplus gelu_erf sin cos",
        "exp expm1",
    ],
)
def test_unary(g, names):
    x = g.fed(np.float32([*g.case.array([23]) * 2, 0, 0.5, -0.5, 1.5, 2.5, -2.5, 0.49999997, 3, -3]))
    g.check(side_by_side(g, [getattr(g, name)(x) for name in names.split()]))


def test_unary_on_positive_numbers_and_with_parameters(g):
    x, positive = g.input(2, 9), g.fed(np.abs(g.case.array([2, 9])))
    results = [g.sqrt(positive), g.log(positive), g.leaky_relu(x, 0.1, False), g.xielu(x, 0.8, 0.6, 0.5, -0.2)]
    g.check(side_by_side(g, results))


def test_gelu(g):
    x = halves(g, 2, 19)
    g.check(side_by_side(g, [g.gelu(x), g.gelu_quick(x)]), compare=close_as_halves)


@pytest.mark.parametrize("name", ["swiglu", "reglu", "geglu", "geglu_erf", "geglu_quick"])
def test_gated_units(g, name):
    x = halves(g, 2, 3, 10)
    split = getattr(g, f"{name}_split")(halves(g, 2, 3, 5), g.view_3d(x, 5, 3, 2, 40, 120, 8))
    results = [getattr(g, name)(x), getattr(g, f"{name}_swapped")(x), split]
    g.check(side_by_side(g, results), compare=close_as_halves if name in ("geglu", "geglu_quick") else assert_close)


def test_swiglu_with_limits(g):
    g.check(g.swiglu_oai(g.input(3, 10), g.input(3, 10), 1.702, 0.7), g.swiglu_oai(g.input(3, 10), None, 1.2, 0.4))


def test_norms(g):
    x = g.view_4d(g.input(2, 5, 3, 20), 17, 3, 5, 2, 80, 240, 1200, 8)
    g.check(g.norm(x, 0.1), g.rms_norm(x, 0.1), g.l2_norm(x, 4), g.group_norm(x, 2, 0.1), g.group_norm(x, 5, 0.1))


def test_sums(g):
    x = g.input(2, 3, 2, 11)
    g.check(g.sum(x), g.sum_rows(x), g.mean(x), g.cumsum(x))


def test_sorts(g):
    x = g.input(2, 3, 37)
    ties = g.fed(np.float32([[1, 3, 3, 0], [2, 2, 1, 0]]))
    orders = [g.argsort(x, order) for order in (ggml.GGML_SORT_ORDER_ASC, ggml.GGML_SORT_ORDER_DESC)]
    g.check_exactly(*orders, g.argsort_top_k(x, 4), g.argmax(ties))


def test_top_k_whose_order_ggml_leaves_open(g):
    g.check(g.top_k(g.input(2, 3, 37), 5), compare=lambda found, wanted: assert_close(np.sort(found), np.sort(wanted)))


def test_concat_repeat_and_pad(g):
    x = g.input(2, 3, 4, 5)
    g.check_exactly(
        g.concat(x, g.transpose(g.input(2, 3, 2, 4)), 0),
        g.concat(x, g.input(2, 1, 4, 5), 2),
        g.repeat_4d(x, 10, 4, 9, 4),
        g.pad_ext(x, 1, 2, 0, 3, 2, 0, 1, 1),
        g.pad_ext_circular(x, 4, 2, 0, 3, 2, 0, 1, 1),
    )


def test_casts(g):
    x = g.fed(g.case.array([3, 5]) * 100)
    integers = g.cast(x, type_number("I32"))
    g.check_exactly(g.cast(x, F16), integers, g.cast(integers, F32), g.cast(g.cast(x, type_number("BF16")), F32))


def test_get_rows(g):
    table = g.permute(g.input(2, 5, 3, 4), 0, 2, 1, 3)
    g.check_exactly(g.get_rows(table, g.indices(5, 2, 3, 6)), g.get_rows(g.indices(99, 4, 3), g.indices(4, 2)))


def test_set_rows_repeats_its_indices(g):
    rows = g.fed(np.int32([[[4, 0], [1, 2]]]))
    g.check_exactly(g.set_rows(g.input(2, 4, 5, 3), g.input(2, 4, 2, 3), rows))


def test_mul_mat_shares_matrices_among_neighbours(g):
    stack = g.permute(g.input(2, 5, 3, 7), 0, 2, 1, 3)
    g.check(g.mul_mat(stack, g.input(4, 6, 2, 7)), g.mul_mat(g.weights(9, 7), g.input(2, 3, 4, 7)))


@pytest.mark.parametrize("kind", ["F16", "Q4_0", *slow(*(each for each in TYPES if each not in ("F16", "Q4_0")))])
def test_mul_mat_of_each_type(g, kind):
    weights = g.weights(2, 12, 256, kind=kind)
    second = g.view_2d(weights, 256, 12, weights.contents.nb[1], weights.contents.nb[2])
    g.check(g.mul_mat(second, whole_numbers(g, 3, 256)), g.mul_mat(weights, whole_numbers(g, 4, 1, 256)))


@pytest.mark.parametrize(("kind", "given"), [("F32", 4), ("Q8_0", 1), *slow(("F32", 2), ("F16", 1), ("Q4_K", 4))])
def test_mul_mat_id(g, kind, given):
    experts = g.argsort_top_k(g.input(3, 6), 4)
    products = g.mul_mat_id(g.weights(6, 5, 256, kind=kind), whole_numbers(g, 3, given, 256), experts)
    g.check(products, g.add_id(g.input(3, 4, 5), g.weights(6, 5), experts))


def mask(g, *shape, dtype=np.float16):
    array = np.where(g.case.generator.random(shape) < 0.3, -np.inf, g.case.array(shape)).astype(dtype)
    array[..., 0] = 0
    return array


def test_soft_max(g):
    x = g.input(2, 6, 3, 9)
    sunk = g.soft_max_ext(x, g.fed(mask(g, 2, 1, 3, 9, dtype=np.float32)), 2, 0)
    ggml.ggml_soft_max_add_sinks(sunk, g.input(6))
    g.check(g.soft_max(g.diag_mask_inf(x, 4)), g.soft_max_ext(x, g.fed(mask(g, 3, 5, 9)), 0.5, 8), sunk)


@pytest.mark.parametrize(
    "option", ["plain", "softcap", "sinks", "blind query", *slow("no mask", "alibi", "fewer value heads")]
)
def test_flash_attention(g, option):
    hidden = mask(g, 2, 1, 4, 11)
    hidden[0, 0, 1] = -np.inf if option == "blind query" else 0
    queries = g.permute(halves(g, 2, 3, 6, 16), 0, 2, 1, 3)
    keys = g.permute(g.input(2, 11, 2, 16, dtype=np.float16), 0, 2, 1, 3)
    values = g.input(2, 1 if option == "fewer value heads" else 2, 11, 8)
    y = g.flash_attn_ext(
        queries, keys, values, None if option == "no mask" else g.fed(hidden), 0.3, 8 * (option == "alibi"),
        1.5 * (option == "softcap"),
    )  # fmt: skip
    if option == "sinks":
        ggml.ggml_flash_attn_ext_add_sinks(y, g.input(6))
    g.check(y)


def test_flash_attention_skips_masked_keys_whatever_they_hold(g):
    hidden, keys, values = np.zeros((4, 11), np.float16), g.case.array([2, 11, 16], "f2"), g.case.array([2, 11, 8])
    hidden[:, 5:], keys[:, 6], values[:, 7], values[:, 8] = -np.inf, np.nan, np.nan, np.inf
    g.check(g.flash_attn_ext(halves(g, 2, 4, 16), g.fed(keys), g.fed(values), g.fed(hidden), 0.3, 0, 0))


@pytest.mark.parametrize("mode", ["NORMAL", "NEOX"])
def test_rope(g, mode):
    x, positions, number = g.input(2, 5, 3, 20), g.indices(30, 5), getattr(ggml, f"GGML_ROPE_TYPE_{mode}")
    divisors = g.leaf(g.case.generator.uniform(1, 4, 8).astype(np.float32))
    yarn = g.rope_ext(x, positions, divisors, 16, number, 256, 1000, 0.25, 0.7, 1.2, 32, 1)
    g.check(g.rope(x, positions, 20, number), yarn)


@pytest.mark.parametrize(
    ("mode", "size", "sections"),
    [("MROPE", 20, (2, 3, 1, 1)), *slow(("IMROPE", 24, (4, 3, 2, 0)), ("VISION", 12, (3, 2, 2, 1)))],
)
def test_rope_with_several_positions(g, mode, size, sections):
    number, sections = getattr(ggml, f"GGML_ROPE_TYPE_{mode}"), (ctypes.c_int * 4)(*sections)
    x, positions = g.input(5, 3, 24), g.indices(30, 20)
    g.check(g.rope_multi(x, positions, None, size, sections, number, 0, 100, 1, 0, 1, 32, 1))


def test_im2col(g):
    g.check_exactly(
        g.im2col(g.empty((4, 3, 2, 3), "F16"), g.input(2, 3, 7, 9), 2, 1, 1, 2, 1, 3, True, F16),
        g.im2col(g.empty((4, 3, 2)), g.input(2, 3, 9), 2, 0, 1, 0, 3, 0, False, F32),
        g.im2col_3d(g.empty((6, 2, 3, 2)), g.input(4, 6, 7, 8), 2, 3, 2, 1, 0, 1, 2, 2, 1, 3, F32),
    )


def test_convolutions(g):
    g.check(
        g.conv_3d_direct(g.weights(6, 2, 3, 2), g.input(4, 6, 7, 8), 3, 2, 1, 0, 1, 2, 2, 1, 3, 2, 2, 3),
        g.conv_2d_direct(g.weights(4, 3, 2, 3, kind="F16"), halves(g, 2, 3, 7, 9), 2, 1, 1, 2, 1, 3),
    )


@pytest.mark.slow
def test_a_mixture_of_experts_layer(g):
    x = g.mul(g.rms_norm(g.input(5, 32), 1e-5), g.weights(32))
    shares = g.soft_max(g.mul_mat(g.weights(8, 32), x))
    experts = g.argsort_top_k(shares, 2)
    shares = g.reshape_2d(g.get_rows(g.reshape_3d(shares, 1, 8, 5), experts), 2, 5)
    shares = g.reshape_3d(g.div(shares, g.sum_rows(shares)), 1, 2, 5)
    gate, up = (g.mul_mat_id(g.weights(8, 24, 32), g.reshape_3d(x, 32, 1, 5), experts) for _ in range(2))
    y = g.mul(g.mul_mat_id(g.weights(8, 32, 24), g.swiglu_split(gate, up), experts), shares)
    g.check(g.add(*(g.view_2d(y, 32, 5, 256, 128 * slot) for slot in range(2))))
