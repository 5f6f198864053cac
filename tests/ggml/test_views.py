"""Views and writes give exactly what ggml's memory would hold."""

import numpy as np
import pytest

import clinfer
from clinfer.frontends.checkpoints.formats import TYPES
from tests.ggml.oracle import array_of, ggml, type_number

F32 = type_number("F32")
TWELVE = np.arange(12, dtype=np.float32).reshape(3, 4)


def _column_of_columns(g, x):
    return g.view_2d(g.view_2d(x, 3, 3, 16, 4), 1, 3, 16, 4)


SLICES = {
    "rows": (lambda g, x: g.view_2d(x, 4, 2, 16, 16), [[4, 5, 6, 7], [8, 9, 10, 11]]),
    "two axes shrink": (lambda g, x: g.view_2d(x, 2, 2, 16, 20), [[5, 6], [9, 10]]),
    "every other row": (lambda g, x: g.view_2d(x, 4, 2, 32, 0), [[0, 1, 2, 3], [8, 9, 10, 11]]),
    "rows that straddle": (lambda g, x: g.view_2d(x, 4, 2, 16, 4), [[1, 2, 3, 4], [5, 6, 7, 8]]),
    "view of a view": (_column_of_columns, [[2], [6], [10]]),
    "transposed": (lambda g, x: g.transpose(g.view_2d(x, 2, 2, 16, 20)), [[5, 9], [6, 10]]),
    "one element": (lambda g, x: g.view_1d(x, 1, 28), [7]),
}
OTHERS = {
    "sheared": (lambda g, x: g.view_2d(x, 2, 3, 20, 0), [[0, 1], [5, 6], [10, 11]]),
    "interleaved": (lambda g, x: g.view(x, (3, 2), (8, 12), 4), [[1, 3, 5], [4, 6, 8]]),
    "overlapping": (lambda g, x: g.view_2d(x, 3, 2, 4, 8), [[2, 3, 4], [3, 4, 5]]),
    "repeating": (lambda g, x: g.view_2d(x, 2, 2, 0, 12), [[3, 4], [3, 4]]),
    "backwards": (lambda g, x: g.view(x, (2, 3), (4, -16), 32), [[8, 9], [4, 5], [0, 1]]),
}
VIEWS = SLICES | OTHERS


@pytest.mark.parametrize("name", VIEWS)
def test_known_views(g, name):
    make, answer = VIEWS[name]
    (wanted,) = g.check_exactly(make(g, g.fed(TWELVE)))
    assert wanted.tolist() == answer


@pytest.mark.parametrize("name", SLICES)
def test_a_slice_costs_no_launch(g, unchained, name):
    graph = g.load(g.neg(g.cont(SLICES[name][0](g, g.fed(TWELVE)))))
    graph.run(g.feeds)
    assert graph.stats().launches == 1


def _exported(g, name):
    operations = {node.get_type_name() for node in g.load(VIEWS[name][0](g, g.fed(TWELVE))).to_openvino().get_ops()}
    return operations - {"Parameter", "Constant", "Convert", "Result"}


@pytest.mark.parametrize("name", SLICES)
def test_a_slice_is_exported_as_one(g, name):
    assert {"Slice"} <= _exported(g, name) <= {"Slice", "Reshape", "Transpose"}


def test_another_view_is_exported_as_a_gather(g):
    assert "Gather" in _exported(g, "interleaved")


def test_rows_of_a_quantised_tensor(g):
    table = g.weights(4, 32, kind="Q8_0")
    rows, whole = g.check_exactly(g.cast(g.view_2d(table, 32, 2, 34, 68), F32), g.cast(table, F32))
    np.testing.assert_array_equal(rows, whole[2:])


@pytest.mark.parametrize(
    "kind", [each if each in ("F16", "BF16", "Q4_K") else pytest.param(each, marks=pytest.mark.slow) for each in TYPES]
)
def test_blocks_of_each_type(g, kind):
    table, size = g.weights(5, 768, kind=kind), ggml.ggml_row_size(type_number(kind), 256)
    inner = g.view_2d(g.view_2d(table, 512, 4, 3 * size, 4 * size), 256, 2, 5 * size, size)
    g.check(g.get_rows(inner, g.indices(2, 3)), g.get_rows(g.reshape_2d(table, 256, 15), g.indices(15, 4)))


def test_halves_that_are_not_read_by_rows(g):
    tables = [g.weights(3, 5, kind=kind) for kind in ("F16", "BF16")]
    g.check_exactly(*(g.cast(view, F32) for table in tables for view in (table, g.transpose(table))))


def test_empty_views(g):
    x = g.input(3, 4)
    g.then(g.cpy(g.view_2d(x, 4, 0, 16, 0), g.view_2d(x, 4, 0, 16, 48)))
    g.check_exactly(g.neg(x), g.neg(g.view_2d(x, 4, 0, 16, 16)))


def test_a_write_is_seen_by_later_readers_only(g):
    x = g.fed(TWELVE)
    early_view = g.then(g.view_1d(x, 4, 16))
    before = g.then(g.dup(x))
    g.then(g.cpy(g.fed(np.float32([[-1, -2], [-3, -4]])), g.view_2d(x, 2, 2, 16, 20)))
    g.then(g.scale_inplace(g.view_1d(x, 2, 24), 10))
    old, row, new = g.check_exactly(before, g.dup(early_view), g.dup(x))
    assert (old.tolist(), row.tolist()) == (TWELVE.tolist(), [4, -1, -20, 70])
    assert new[2].tolist() == [8, -3, -4, 11]


def test_a_write_through_a_permutation(g):
    x = g.empty((2, 3, 4, 5))
    g.then(g.cpy(g.input(120), g.permute(x, 2, 0, 3, 1)))
    g.check_exactly(g.dup(x))


def test_set_and_acc(g):
    x, part = g.input(2, 5, 6), g.input(2, 2, 3)
    outputs = [g.then(getattr(g, name)(x, part, 48, 120, 240, 28)) for name in ("set", "acc", "acc_inplace")]
    g.check_exactly(*outputs, g.set_1d_inplace(x, g.input(4), 8), g.dup(x))


@pytest.mark.parametrize(
    "kind",
    [
        "F16",
        "Q8_0",
        *(pytest.param(each, marks=pytest.mark.slow) for each in ("F32", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1")),
    ],
)
def test_writes_to_a_cache_take_its_rounding(g, kind):
    cache, row = g.weights(2, 6, 64, kind=kind), ggml.ggml_row_size(type_number(kind), 64)
    g.then(g.set_rows(g.view_3d(cache, 64, 4, 2, row, 6 * row, row), g.input(2, 2, 64), g.fed(np.int64([3, 0]))))
    g.then(g.cpy(g.input(64), g.view_1d(cache, 64, 6 * row)))
    g.then(g.cpy(g.view_1d(cache, 64, row), g.view_1d(cache, 64, 11 * row)))
    g.check(g.cast(cache, F32))


def _random_view(g, parent, *, is_writable=False):
    """A reshape, a permutation or arbitrary strides over what is left of the root."""
    case, raw = g.case, parent.contents
    size, choice = ggml.ggml_element_size(parent), case.randrange(4)
    room = (ggml.ggml_nbytes(raw.view_src or parent) - raw.view_offs) // size
    if choice == 0 and ggml.ggml_nelements(parent) <= room:  # ggml aborts otherwise, even if the elements overlap
        return g.permute(parent, *case.sample(range(4), 4))
    if choice == 1 and ggml.ggml_is_contiguous(parent):
        ne, rest = [], ggml.ggml_nelements(parent)
        for _ in range(3):
            ne.append(case.choice([each for each in range(1, rest + 1) if rest % each == 0]))
            rest //= ne[-1]
        return g.reshape_4d(parent, *ne, rest)
    if choice < 3:
        starts = [case.randrange((extent + 1) // 2) for extent in raw.ne]
        kept = [range(start, extent, case.choice([1, 1, 2])) for start, extent in zip(starts, raw.ne, strict=True)]
        strides = [each.step * stride for each, stride in zip(kept, raw.nb, strict=True)]
        return g.view(parent, [len(each) for each in kept], strides, int(np.dot(starts, list(raw.nb))))
    while True:
        ne, steps = [case.randint(1, 4) for _ in range(4)], [case.randrange(room // 4 + 2) for _ in range(4)]
        places = np.tensordot(steps, np.indices(ne), 1)
        if places.max() < room and (not is_writable or np.unique(places).size == places.size):
            return g.view(parent, ne, [size * step for step in steps], size * case.randrange(room - places.max()))


def _random_chain(g, tensor, **options):
    for _ in range(g.case.randint(1, 3)):
        tensor = _random_view(g, tensor, **options)
    return tensor


def _random_write(g, target, sources):
    case, shape = g.case, tuple(target.contents.ne)[::-1]
    is_float, has_rows = target.contents.type == F32, target.contents.nb[0] == ggml.ggml_element_size(target)
    choice = case.randrange(4)
    if choice == 0 and has_rows:
        rows = np.int64(case.sample(range(shape[2]), case.randint(1, shape[2])))
        return g.set_rows(target, g.input(*shape[:2], len(rows), shape[3]), g.fed(rows))
    if choice == 1 and has_rows and is_float:
        return g.add_inplace(target, g.input(shape[3]))
    if choice == 2:
        fitting = [each for each in sources if ggml.ggml_nelements(each) >= np.prod(shape)]
        if fitting:
            return g.cpy(g.view_1d(case.choice(fitting), int(np.prod(shape)), 0), target)
    return g.cpy(g.transpose(g.input(*shape)), target)


@pytest.mark.seeds(96)
def test_random_chains_of_views_and_writes(g, case):
    roots, copies = [], []
    for _ in range(2):
        array = case.array([case.randint(1, 6) for _ in range(4)], case.choice([np.float32, np.float32, np.float16]))
        roots.append(g.then(case.choice([g.fed, g.fed, g.leaf, lambda array: g.dup(g.fed(array))])(array)))
    for _ in range(case.randint(3, 6)):
        root = case.choice(roots)
        if case.random() < 0.5:
            copies.append(g.then(g.cont(_random_chain(g, root))))
        else:
            written = g.then(_random_write(g, _random_chain(g, root, is_writable=True), copies))
            copies.append(g.then(g.cont(_random_view(g, written))))
    g.check_exactly(*copies, *(g.view_1d(root, array_of(root).size, 0) for root in roots))


@pytest.mark.parametrize(
    ("kind", "ne", "nb", "offset", "complaint"),
    [
        ("F32", (64, 3), (4, 512), 0, "reaches outside"),
        ("F32", (2,), (4,), 1020, "reaches outside"),
        ("F32", (2, 2), (4, -16), 12, "reaches outside"),
        ("F32", (2,), (4,), 2, "cuts a F32 element"),
        ("F32", (2, 2), (4, 6), 0, "cuts a F32 element"),
        ("Q8_0", (64, 2), (34, 68), 170, "reaches outside"),
        ("Q8_0", (16,), (34,), 0, "cuts a Q8_0 block"),
        ("Q8_0", (32,), (34,), 32, "cuts a Q8_0 block"),
        ("Q8_0", (32, 2), (34, 50), 0, "cuts a Q8_0 block"),
    ],
)
def test_a_bad_view_is_refused_by_name(g, kind, ne, nb, offset, complaint):
    view = ggml.ggml_set_name(g.view(g.weights(4, 64, kind=kind), ne, nb, offset), b"culprit")
    with pytest.raises(clinfer.Error, match=f"VIEW 'culprit': .*{complaint}"):
        g.load(g.cont(view))


def test_a_quantised_input_is_refused(g):
    table = ggml.ggml_set_name(g.weights(2, 32, kind="Q8_0"), b"culprit")
    ggml.ggml_set_input(table)
    with pytest.raises(clinfer.Error, match="leaf 'culprit': an input can be neither quantised"):
        g.load(g.cast(table, F32))


def test_transposed_blocks_are_refused(g):
    with pytest.raises(clinfer.Error, match=r"TRANSPOSE 'culprit': .*cuts each Q8_0 block"):
        g.load(ggml.ggml_set_name(g.transpose(g.weights(32, 32, kind="Q8_0")), b"culprit"))


@pytest.mark.parametrize(
    ("write", "complaint"),
    [
        (lambda g: g.set_2d(g.input(3, 4), g.input(2, 2), 16, 28), "SET 'culprit': .*reaches outside"),
        (lambda g: g.cpy(g.input(6), g.view_2d(g.input(9), 3, 2, 4, 0)), "CPY 'culprit': .*overlap"),
        (lambda g: g.cpy(g.input(256), g.weights(256, kind="Q6_K")), "CPY 'culprit': .*cannot quantise to Q6_K"),
    ],
)
def test_a_bad_write_is_refused_by_name(g, write, complaint):
    with pytest.raises(clinfer.Error, match=complaint):
        g.load(ggml.ggml_set_name(write(g), b"culprit"))
