import numpy as np
import pytest

import clinfer
from clinfer.export.openvino import to_model
from clinfer.ir import build, reference, views
from clinfer.ir import primitives as p
from clinfer.ir.functions import FUNCTIONS
from clinfer.ir.sizes import current
from clinfer.ir.value import Value, apply, constant, iota, placeholder, scalar
from clinfer.nn.indexing import take
from tests import graphs
from tests.export.running import check, compiled, exported, operations, run
from tests.kernels.test_attention import spoiled_attention


@pytest.mark.seeds(320)
def test_random_graphs(case):
    check(case, *graphs.random_graph(case))


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64", "bool"])
def test_scalar_functions(case, dtype):
    a, b = (case.input([200], "int16" if "int" in dtype else dtype).cast(np.dtype(dtype)) for _ in range(2))
    outputs = []
    for name, function in FUNCTIONS.items():
        if np.dtype(dtype).kind in function.kinds and name != "where" and not (dtype == "int64" and "shift" in name):
            count = getattr(function.reference, "nin", 2 if name == "div" else 1)
            outputs.append(apply(name, *[a, b][:count]))
    check(case, *outputs)


def test_functions_that_openvino_lacks_keep_small_values_and_signs(case):
    x = case.fed(np.float32([1e-20, -3e-7, 1e-3, -0.4, 0.0, -0.0, 20]))
    outputs = [apply("log1p", x), apply("expm1", x), apply("copysign", 2, x)]
    found = run(compiled(exported(case, *outputs)), case.feeds())
    np.testing.assert_allclose(found, reference.evaluate(outputs, case.feeds()), rtol=1e-5)


@pytest.mark.parametrize("source", ["float32", "float16", "int64", "int32", "int8", "uint8", "bool"])
def test_casts(case, source):
    x = case.input([50], source)
    x = apply("abs", x) if x.dtype.kind == "f" else x
    wide = ["int64"] * (x.dtype.kind != "f" and source != "int32")  # those may need 32 bits or more
    check(case, *(x.cast(np.dtype(each)) for each in ("float32", *wide, "int32", "int16", "int8", "uint8", "bool")))


def test_a_cast_to_half_precision_rounds_exactly(case):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[1:] + halves[:-1]) / 2
    near = [np.nextafter(each, towards) for each in (halves[1:], ties) for towards in (0, np.inf)]
    sizes = np.concatenate([halves, ties, *near, np.float32([65519, 65520, 1e9, np.inf, np.nan])])
    y = case.fed(np.concatenate([sizes, -sizes])).cast(np.dtype("float16")).cast(np.dtype("float32"))
    np.testing.assert_array_equal(run(compiled(exported(case, y)), case.feeds()), reference.evaluate([y], case.feeds()))


def test_bitcasts(case):
    x, known = case.input([40], "int8"), case.weights([5])
    check(
        case, Value(p.Bitcast(), [x], x.shape, np.dtype("uint8")), Value(p.Bitcast(), [known], [5], np.dtype("int32"))
    )


def test_sizes_are_computed_from_the_inputs(case):
    n = case.scope.symbol(5)
    x = case.input([2 * n + 1])
    model = check(case, x * scalar(n * n // 3, x.dtype), iota(n + 2))
    assert model.input(0).partial_shape.is_dynamic


def test_a_pinned_size_is_a_fixed_dimension(case):
    x = case.input([case.scope.symbol(6)])
    assert check(case, x.reshape([int(x.size) // 2, 2])).input(0).partial_shape.is_static


def positions(case, data, axis, *, are_distinct=False):
    """Into `data`: either one for each element, or one for each slice."""
    extent = data.shape[axis]

    def make(shape):
        if not are_distinct:
            return case.generator.integers(-current(extent), current(extent), shape)
        return case.generator.random(shape).argsort(axis % len(shape)) - current(extent) * case.randrange(2)

    shape = [case.choice([size, size, 1]) for size in data.shape]
    shape[axis] = extent if are_distinct else case.size(9, empty=0)
    if case.random() < 0.5:
        return case.input(shape, "int64", make)
    return views.along_axis(case.input([shape[axis]], "int64", make), axis, data.rank).broadcast_to(shape)


def tensor(case, dtype="float32"):
    x = case.input([case.size(9, empty=0) for _ in range(case.randint(1, 3))], dtype)
    return x, case.randrange(x.rank)


@pytest.mark.seeds(96)
def test_gather(case):
    data, axis = tensor(case)
    check(case, build.gather(data, positions(case, data, axis), axis))


def test_take_needs_only_its_own_positions(case):
    y = take(case.input([9, 7, 5]), case.fed(np.array([[0, -1], [3, 3]])), 1)
    assert not operations(check(case, y)) & {"Broadcast", "GatherElements"}


@pytest.mark.seeds(40)
@pytest.mark.parametrize("function", [None, "add", "mul", "max", "min"])
def test_scatter(case, function):
    data, axis = tensor(case)
    at = positions(case, data, axis, are_distinct=function is None)
    check(case, build.scatter(data, at, case.input(at.shape), axis, function))


@pytest.mark.seeds(24)
@pytest.mark.parametrize("function", ["add", "mul", "max", "min"])
def test_scan_and_reduce(case, function):
    x, axis = tensor(case)
    check(case, *build.parts(Value(p.Scan(function, axis), [x], x.shape, x.dtype)), build.reduce(function, x, [axis]))


def test_reductions_of_infinities_and_truths(case):
    x = case.fed(np.float32([[-np.inf, -np.inf], [np.inf, np.inf], [-np.inf, 1]]))
    check(case, *(build.reduce(function, each, [1]) for function in ("max", "min") for each in (x, x > 0)))


@pytest.mark.seeds(48)
def test_top_k_keeps_ties_in_order(case):
    x = case.input([case.size(9, empty=0), case.size(least=3, empty=0)], "int32").cast(np.dtype("float32"))
    shape = [x.shape[0], case.choice([1, 2, x.shape[1]])]
    check(case, *build.parts(Value(p.TopK(case.random() < 0.5), [x], shape, x.dtype)))


@pytest.mark.seeds(96)
def test_attention(case):
    batch, kv_heads, size = case.randint(1, 2), case.randint(1, 2), case.choice([8, 12])
    new, past, heads = case.size(9, empty=0), case.size(9, empty=0.2), kv_heads * case.randint(1, 3)
    case.input([past])
    queries = case.input([batch, heads, new, size])
    keys, values = (case.input([batch, kv_heads, past + new, each]) for each in (size, case.choice([size, 4])))
    bias = case.choice([None, case.input([case.choice([1, heads]), case.choice([1, new]), past + new])])
    ends, window = case.choice([(None, None), (iota(new) + past + 1, None), (iota(new) + past + 1, 3)])
    sinks = case.choice([None, None, case.input([heads])])
    check(case, build.attention(queries, keys, values, p.Attention(0.3, window), ends=ends, bias=bias, sinks=sinks))


@pytest.mark.parametrize("drops", [False, True])
def test_writes_and_clamped_gathers(case, drops):
    slots = case.fed(np.int32([[4], [-2], [9 if drops else 0]]))
    written = build.write(case.input([5, 3]), build.inline(slots, slots), case.input([3, 3]), 0, drops=drops)
    check(case, written, take(written, case.fed(np.int32([-1, 2, 7])), 0, clamps=True))


def test_a_convolution_with_a_bias_and_pads_that_crop(case):
    x, window = case.input([2, 4, case.scope.symbol(9), 8]), p.Window((3, 2), (2, 1), (1, 2), (-1, 1), (2, -1))
    check(case, build.conv(x, case.weights([6, 2, 3, 2]), case.weights([6]), window, 2))


def test_a_requirement_fails_the_run(case):
    x = case.fed(np.float32([1, 2]))
    model = compiled(check(case, build.require(x, x > 0, "a length is negative")))
    with pytest.raises(RuntimeError, match="a length is negative"):
        run(model, {"x0": np.float32([1, -2])})


@pytest.mark.parametrize(
    ("dtype", "compute", "message"),
    [
        ("int64", lambda x: x + 1, "more than 32 bits"),
        ("int64", lambda x: x + 2**40, "more than 32 bits"),
        ("int32", lambda x: x.cast(np.dtype("int64")) * x.cast(np.dtype("int64")), "more than 32 bits"),
        ("float32", lambda x: x.cast(np.dtype("int64")), "more than 32 bits"),
        ("int32", lambda x: x / 3, r"may pass 2\^24"),
        ("int32", lambda x: build.reduce("max", x, [0]), r"may pass 2\^24"),
        ("float64", lambda x: (x * x).cast(np.dtype("float32")), "float64"),
        ("float64", lambda x: x, "float64"),
    ],
)
def test_what_would_be_inexact_is_refused(case, dtype, compute, message):
    with pytest.raises(clinfer.Error, match=message):
        exported(case, compute(case.input([3], dtype)))


def test_narrow_integers_wrap_around(case):
    a, b = case.fed(np.int8([127, -128, 100])), case.fed(np.uint8([255, 0, 16]))
    check(case, a + 1, a - 1, a * a, -a, b + 1, b - 1, b * b)


@pytest.mark.parametrize(
    ("index", "message"), [(5, "out of range"), (-6, "out of range"), (2**32 + 1, "31 bits"), (-(2**40), "31 bits")]
)
def test_an_index_out_of_range_fails_the_run(case, index, message):
    table, at = case.input([5, 3]), case.fed(np.array([1, -5]))
    for y in (
        take(table, at, 0),
        build.scatter(table, at.reshape([2, 1]), views.narrow(table, 0, 0, 2).reindex([2, 1], [0, 0]), 0),
    ):
        with pytest.raises(RuntimeError, match=message):
            run(compiled(check(case, y)), case.feeds() | {"x1": np.array([1, index])})


def test_a_nan_wins_as_it_does_in_a_kernel(case):
    x = case.fed(np.float32([[1, np.nan, np.inf, -np.inf, np.nan, 0], [3, 2, np.inf, 1, 0, -1]]))
    y, at = views.narrow(x, 1, 5, 6, -1), case.fed(np.array([[0, 0, 2, 2, 5, 1]] * 2))
    folds = [(apply(f, x, y), build.reduce(f, x, [1]), build.scatter(x, at, y, 1, f)) for f in ("max", "min")]
    sorts = [build.parts(Value(p.TopK(largest), [x], [2, k], x.dtype)) for largest in (True, False) for k in (3, 6)]
    check(case, apply("exp", x), *(each for group in folds + sorts for each in group))


@pytest.mark.parametrize("form", ["masked", "skipping"])
def test_a_hidden_key_stays_hidden(case, form):
    check(case, spoiled_attention(case, form, 3))


def test_outputs_may_be_inputs_constants_or_each_other(case):
    x = case.input([3])
    model = check(case, x, x, constant([1, 2]))
    assert [each.any_name for each in (*model.inputs, *model.outputs)] == ["x0", "y0", "y1", "y2"]


def test_what_cannot_be_exported_is_named(case):
    x = placeholder("x", [4], np.dtype("float32"))
    bits, written = Value(p.Bitcast(), [x], [4], np.dtype("int32")), Value(p.Suppress(), [x], [4], x.dtype)
    written.origin = "node 7"
    for inputs, y, message in [
        ([x], bits, "the bits of float32 as int32"),
        ([x], written, "node 7: the primitive Suppress"),
        ([], -x, "'x', which is not among the inputs"),
        ([x], iota(case.scope.symbol(3)), "not a dimension of any input"),
    ]:
        with pytest.raises(clinfer.Error, match=message):
            to_model(inputs, {"y": y})
