import numpy as np
import pytest

from benchmarks.weights import random_stored
from clinfer.export.openvino.library import ov
from clinfer.frontends.checkpoints.formats import TYPES
from clinfer.ir import build, views
from clinfer.ir.formats import Numbers
from clinfer.nn.indexing import take
from clinfer.nn.linear import project
from tests.export.running import check, compiled, exported, run

ROWS, COLUMNS = 96, 512


def ids(case, count):
    return case.input([case.scope.symbol(3)], "int64", lambda shape: case.generator.integers(-count, count, shape))


def largest_floats(model):
    """The most float32 elements in any tensor of fixed shape that the plugin keeps or computes."""
    outputs = [output for node in compiled(model).get_runtime_model().get_ops() for output in node.outputs()]
    fixed = [each for each in outputs if each.element_type == ov.Type.f32 and each.partial_shape.is_static]
    return max((np.prod(list(each.shape)) for each in fixed), default=0)


@pytest.mark.parametrize("name", TYPES)
def test_weights_keep_their_values(case, name):
    stored, rows = random_stored(case.generator, name, 16, COLUMNS), np.array([3, 0, -1, 3])
    outputs = stored.value(), take(stored.value(), case.fed(rows), 0)
    whole, taken = run(compiled(exported(case, *outputs)), case.feeds())
    np.testing.assert_array_equal(whole, stored.decoded())
    np.testing.assert_array_equal(taken, stored.decoded()[rows])


@pytest.mark.parametrize("name", [name for name in TYPES if name != "F32"])
def test_tied_weights_stay_compressed_and_are_saved_once(case, name, tmp_path):
    stored = random_stored(case.generator, name, ROWS, COLUMNS)
    model = check(case, project(take(stored.value(), ids(case, ROWS), 0), stored.value()))
    ov.save_model(model, tmp_path / "model.xml", compress_to_fp16=False)
    codes = TYPES[name].format.codes
    is_plain = not codes or (isinstance(codes, Numbers) and codes.is_float)
    if not is_plain:
        assert largest_floats(model) <= ROWS * COLUMNS // 16
    bits = 16 if is_plain else 4 if isinstance(codes, Numbers) and codes.width <= 4 and not codes.table else 8
    for_groups = 0 if bits == 16 else 32 / TYPES[name].format.group_length
    assert (tmp_path / "model.bin").stat().st_size <= ROWS * COLUMNS * (bits + for_groups) / 8 + 500


@pytest.mark.parametrize("name", ["Q8_0", "Q4_1"])
def test_joined_sliced_and_stacked_weights_stay_compressed(case, name):
    a, b = (random_stored(case.generator, name, ROWS, COLUMNS).value() for _ in range(2))
    x = case.input([2, case.scope.symbol(3), COLUMNS])
    experts = a.reshape([12, ROWS // 12, COLUMNS])
    model = check(case, project(x, a, views.narrow(b, 0, 16, 64)), take(experts, ids(case, 12), 0))
    assert largest_floats(model) <= ROWS * COLUMNS // 16


def test_other_uses_of_weights(case):
    weights = random_stored(case.generator, "Q4_0", 8, 64).value()
    columns = views.narrow(weights, 1, 32, 32)
    outputs = build.matmul(case.input([3, 8]), weights), project(case.input([3, 32]), columns)
    check(case, *outputs, take(weights, ids(case, 64), 1), take(weights.reshape([2, 4, 64]), ids(case, 4), 1))
