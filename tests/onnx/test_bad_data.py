"""Data that no operator can serve. The buffers stay whole, which Oclgrind checks, and so does the session."""

import numpy as np
import pytest

import clinfer
from clinfer.ir import build
from clinfer.nn.linear import project_chosen
from clinfer.runtime.devices import choose
from tests.cases import ExactWorkspace, assert_close
from tests.kernels.test_project import stack
from tests.models import check_against_onnxruntime, of_node

X = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.mark.parametrize(
    ("node", "shape", "updates"),
    [
        ("Gather<axis=1>(x, i)", (2,), None),
        ("GatherElements(x, i)", (1, 4), None),
        ("GatherND(x, i)", (2, 2), None),
        ("GatherND<batch_dims=1>(x, i)", (3, 1), None),
        ("ScatterElements(x, i, u)", (1, 4), (1, 4)),
        ('ScatterElements<reduction="add">(x, i, u)', (2, 4), (2, 4)),
        ("ScatterND(x, i, u)", (1, 2), (1,)),
        ('ScatterND<reduction="max">(x, i, u)', (2, 1), (2, 4)),
    ],
)
def test_an_index_out_of_range_names_its_node(schedule, node, shape, updates):
    feeds = {"x": X, "i": np.ones(shape, np.int64)} | ({"u": np.ones(updates, np.float32)} if updates else {})
    model = of_node(f"y = {node}", feeds)
    session = clinfer.InferenceSession(model)
    for bad in (4, -5, 2**32 + 1, 2**63 - 1, -(2**63)):
        for place in (0, -1):
            indices = np.zeros(shape, np.int64)
            indices.flat[place] = bad
            with pytest.raises(clinfer.Error, match=r"^(Gather|Scatter)\w* 'y': an index is out of range"):
                session.run(None, feeds | {"i": indices})
    check_against_onnxruntime(model, feeds, session=session)


@pytest.mark.parametrize("node", ["y = Gather(x, i)", "y = Gather(w, i)", "g = Gather(w, i) y = Add(g, x)"])
def test_a_constant_index_out_of_range_too(node):
    with pytest.raises(clinfer.Error, match=r"Gather '[gy]': .*out of range"):
        clinfer.InferenceSession(of_node(node, {"x": X}, w=X, i=[3])).run(None, {"x": X})


def test_a_step_or_a_window_far_beyond_its_axis(schedule):
    feeds = {"x": X, "starts": np.array([1]), "ends": np.array([3]), "axes": np.array([0]), "steps": np.array([2**40])}
    check_against_onnxruntime(of_node("y = Slice(x, starts, ends, axes, steps)", feeds), feeds)
    session = clinfer.InferenceSession(of_node(f"y = LRN<size={2**33}, alpha={2.0**33}, beta=1.0>(x)", {"x": X}))
    np.testing.assert_allclose(session.run(None, {"x": X})[0], X / (1 + (X * X).sum(1, keepdims=True)), rtol=1e-5)
    feeds = {"x": X.reshape(1, 1, 3, 4)}
    session = clinfer.InferenceSession(of_node(f"y = MaxPool<kernel_shape=[1, 2], strides=[{2**33}, 1]>(x)", feeds))
    assert np.array_equal(session.run(None, feeds)[0].ravel(), np.maximum(X[0, :-1], X[0, 1:]))


def test_any_index_into_an_empty_axis(schedule):
    feeds = {"x": X[:0], "i": np.zeros(2, np.int64)}
    with pytest.raises(clinfer.Error, match="Gather 'y': cannot index the empty axis"):
        clinfer.InferenceSession(of_node("y = Gather(x, i)", feeds)).run(None, feeds)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint32, np.uint64])
@pytest.mark.parametrize("node", ["Div", "Mod", "Mod<fmod=1>"])
def test_integer_division_by_zero_and_overflow_kill_nothing(schedule, dtype, node):
    least = np.iinfo(dtype).min
    feeds = {"a": np.array([7, 0, least, 9] * 8, dtype), "b": np.array([0, 0, -1, 2] * 8).astype(dtype)}
    wanted = [0, 0, least, 4] if node == "Div" else [0, 0, 0, 1]
    assert clinfer.InferenceSession(of_node(f"y = {node}(a, b)", feeds)).run(None, feeds)[0].tolist() == wanted * 8


@pytest.mark.usefixtures("schedule")
def test_a_choice_of_matrix_out_of_range_is_an_error(case):
    with pytest.raises(clinfer.Error, match="out of range for an axis of size 4"):
        case.run(project_chosen(case.input([2, 32]), stack(case, "Q8_0", 4, 16, 32), case.fed(np.int32([1, 4]))))


@pytest.mark.usefixtures("schedule")
def test_a_slot_out_of_range_is_an_error_and_spoils_no_other_row(case):
    old, rows = case.array([5, 8]), case.array([2, 8])
    y = build.write(case.input([5, 8], is_state=True), case.fed(np.int64([[1], [5]])), case.fed(rows), 0)
    workspace = ExactWorkspace(choose(None))
    tensors = list(map(workspace.upload, [old, np.int64([[1], [5]]), rows]))
    with pytest.raises(clinfer.Error, match="out of range for an axis of size 5"):
        case.compiled([y], workspace).run((), tensors)
    old[1] = rows[0]
    assert_close(workspace.download(tensors[0]), old)
