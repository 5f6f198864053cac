import numpy as np
import pytest

from clinfer.ir import views
from clinfer.ir.indexing import axes_of
from tests import graphs
from tests.export.running import check, operations


def strided(x, shape, start, steps, fill=None):
    return x.reindex(shape, [start + sum(step * i for step, i in zip(steps, axes_of(shape), strict=True))], fill)


@pytest.mark.seeds(200)
def test_chains_of_plain_views_need_no_gather(case):
    model = check(case, *graphs.random_graph(case, graphs.VIEWS))
    gathers = [node for node in model.get_ops() if node.get_type_name() == "Gather"]
    assert all(node.input_value(0).node.get_type_name() == "ShapeOf" for node in gathers)


@pytest.mark.seeds(200)
def test_any_strides_and_offset(case):
    shape = [case.randint(1, 4) for _ in range(case.randint(1, 4))]
    steps = [case.choice([0, 1, 1, 2, 3, 4, 8, 12, 17, 40, -1, -5]) for _ in shape]
    reach = np.multiply(steps, np.subtract(shape, 1))
    fill = case.choice([None, None, 1.5])
    start = int(-reach[reach < 0].sum()) + case.randint(0 if fill is None else -4, 5)
    size = start + int(reach[reach > 0].sum()) + 1 + case.randint(0 if fill is None else -4, 5)
    check(case, strided(case.input([max(size, 1)]), shape, start, steps, fill))


@pytest.mark.parametrize(
    ("shape", "start", "steps", "needs_gather"),
    [
        ([2, 4], 4, [4, 1], False),
        ([2, 2], 5, [4, 1], False),
        ([2, 4], 0, [8, 1], False),
        ([2, 4], 1, [4, 1], False),
        ([3], 2, [4], False),
        ([4, 3], 0, [1, 4], False),
        ([3, 4], 0, [2, 1], True),
    ],
)
def test_only_views_that_overlap_themselves_are_gathers(case, shape, start, steps, needs_gather):
    model = check(case, strided(case.input([12]), shape, start, steps))
    assert ("Gather" in operations(model)) == needs_gather


@pytest.mark.seeds(32)
def test_indices_that_are_not_affine(case):
    x = case.input([case.size(9, least=2, empty=0), case.size(9, least=2, empty=0)])
    (rows, columns), (i, j) = x.shape, axes_of(x.shape)
    check(
        case,
        x.reindex(x.shape, [i, (j + 3) % columns]),
        x.reindex(x.shape, [(i + j) % rows, j]),
        x.reindex(x.shape, [i // 2 - 1, j], 7),
        x.reindex([rows], [axes_of([rows])[0]] * 2, -1),
        views.narrow(x, 0, rows - 1, 1),
    )
