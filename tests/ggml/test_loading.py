"""Loading a graph, feeding it, and what is refused."""

import ctypes
import ctypes.util

import numpy as np
import pytest

import clinfer
from clinfer.frontends.ggml import library
from tests.ggml.oracle import ENGINES, ggml, type_number

X = np.float32([[1, 2, 3]])


def test_the_last_node_is_the_output_unless_some_are_flagged(g):
    g.then(g.neg(g.sqr(g.fed(X))))
    graph = clinfer.ggml.load(g.cgraph)
    assert graph.stats().launches == 0
    assert [each.tolist() for each in graph.run(g.feeds)] == [[-1, -4, -9]]
    assert graph.run({"x0": 2 * X[0]})[0].tolist() == [-4, -16, -36]


def test_names_decide_nothing(g):
    a, b = g.fed(X, "cache_k_l0"), g.fed(2 * X, "cache_k_l0")
    graph = g.load(*(ggml.ggml_set_name(each, b"inp_pos") for each in (g.sub(a, b), g.add(a, b))))
    for run in ENGINES.values():
        found = run(graph, {"cache_k_l0": X[0], "cache_k_l0#2": 2 * X[0]})
        assert [each.tolist() for each in found] == [[-1, -2, -3], [3, 6, 9]]


def test_each_run_starts_from_the_leaves_as_they_were_loaded(g):
    total = g.leaf(X)
    graph = g.load(g.add_inplace(total, g.fed(X)))
    ctypes.memset(total.contents.data, 0, X.nbytes)
    assert [graph.run(g.feeds)[0].tolist() for _ in range(2)] == [[2, 4, 6]] * 2


def test_a_cache_that_is_an_input_and_an_output(g):
    cache = g.fed(np.zeros((2, 3), np.float16), "cache")
    ggml.ggml_set_output(cache)
    g.then(g.set_rows(cache, g.fed(X, "new"), g.fed(np.int64([0]), "row")))
    graph = g.load()
    for run in ENGINES.values():
        (first,) = run(graph, g.feeds)
        (second,) = run(graph, {"cache": first, "new": -X[0], "row": np.int64([1])})
        assert second.tolist() == [[1, 2, 3], [-1, -2, -3]]


def test_a_graph_without_inputs_still_runs_on_the_device(g, unchained):
    y = g.soft_max(g.mul_mat(g.weights(4, 5), g.weights(3, 5)))
    graph = g.load(y)
    graph.run()
    assert graph.stats().launches > 1
    g.check(y)


def test_a_branch_that_is_not_selected_does_not_run(g):
    x = g.fed(X)
    branches = (type(x) * 3)(g.neg_inplace(x), g.sqr(x), g.diag(x))
    g.check_exactly(ggml.ggml_build_forward_select(g.cgraph, branches, 3, 1))


def test_one_error_lists_all_that_is_missing(g):
    x = g.input(4)
    with pytest.raises(clinfer.Error, match=r"operator DIAG .*operator ROLL .*type Q8_K"):
        g.load(g.diag(x), g.roll(x, 1, 0, 0, 0), g.diag(x), g.cast(g.empty((256,), "Q8_K"), type_number("F32")))


def test_a_source_that_is_unknown_is_not_ignored(g):
    y = g.neg(g.input(4))
    y.contents.src[1] = g.input(4)
    with pytest.raises(clinfer.Error, match=r"NEG .*with 2 sources"):
        g.load(y)


def test_only_a_leaf_that_is_read_needs_data(g):
    bare = ggml.ggml_set_name(g.empty((3,)), b"bare")
    bare.contents.data = None
    g.then(g.neg(bare))
    with pytest.raises(clinfer.Error, match="leaf 'bare': it has no data"):
        clinfer.ggml.load(g.cgraph)
    assert g.load(g.cpy(g.fed(X), bare)).run(g.feeds)[0].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("feeds", "complaint"),
    [
        ({}, r"'x0' is missing; its inputs are \['x0'\]"),
        ({"x0": X, "y": X}, "no input named 'y'"),
        ({"x0": X.T}, r"is float32\[3, 1\], but the graph expects float32\[3\]"),
        ({"x0": X.astype(np.float64)}, "is float64"),
        ([X], "dict"),
    ],
)
def test_bad_feeds(g, feeds, complaint):
    with pytest.raises(clinfer.Error, match=complaint):
        g.load(g.neg(g.fed(X))).run(feeds)


@pytest.mark.parametrize("row", [-1, 3])
def test_a_row_out_of_range(g, row):
    graph = g.load(ggml.ggml_set_name(g.get_rows(g.weights(3, 4), g.fed(np.int32([row]))), b"embedding"))
    with pytest.raises(clinfer.Error, match=r"GET_ROWS 'embedding': .*out of range"):
        graph.run(g.feeds)


@pytest.mark.parametrize("cgraph", [None, 0, "model.gguf", 1.5, ctypes.POINTER(ggml.ggml_cgraph)()])
def test_what_is_no_pointer(cgraph):
    with pytest.raises(clinfer.Error, match="pointer to a ggml_cgraph"):
        clinfer.ggml.load(cgraph)


def test_an_empty_graph(g):
    with pytest.raises(clinfer.Error, match="no nodes"):
        g.load()


def test_a_library_that_is_not_ggml(g):
    with pytest.raises(clinfer.Error, match="not a build of ggml"):
        clinfer.ggml.load(g.cgraph, library=ctypes.CDLL(ctypes.util.find_library("m")))


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda fields: [*fields, ("gradient", ctypes.c_void_p)], "the size"),
        (lambda fields: [*fields[:2], fields[3], fields[2], *fields[4:]], "ne, nb"),
        (lambda fields: [*fields[:8], fields[9], fields[8], *fields[10:]], "view_src, view_offs"),
    ],
)
def test_a_build_with_another_layout(g, monkeypatch, change, complaint):
    other = type("Other", (ctypes.Structure,), {"_fields_": change(library.RawTensor._fields_)})
    monkeypatch.setattr(library, "RawTensor", other)
    with pytest.raises(clinfer.Error, match=f"layout that clinfer does not know: it differs in {complaint}"):
        g.load(g.neg(g.fed(X)))
