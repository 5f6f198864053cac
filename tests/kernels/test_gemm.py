import numpy as np
import pytest

from clinfer.codegen import multiply
from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.graph import Graph
from clinfer.ir.value import constant
from clinfer.kernels.gemm import splitting, tiles
from clinfer.nn import activations, quantized
from clinfer.runtime.bound import GroupTooLargeError
from clinfer.runtime.devices import choose
from clinfer.runtime.target import Architecture, Limits, Target
from tests import graphs


@pytest.mark.seeds(128)
def test_products(case, schedule):
    rows, depth, columns = case.size(), case.size(), case.size()
    batch = [case.size(3) for _ in range(case.choice([0, 0, 1, 2]))]
    a = case.input([*batch, rows, depth])
    b = case.operand([*case.choice([batch, batch[1:], []]), depth, columns])
    case.check(build.matmul(a, b, case.choice([None, case.operand([columns])])))


@pytest.mark.seeds(64)
def test_operands_are_read_through_views(case, schedule):
    a = case.operand([case.size(), case.size()])
    for _ in range(2):
        a = case.choice([graphs.permute, graphs.narrow, graphs.pad])(case, a)
    b = graphs.permute(case, case.input([a.shape[1], a.shape[1]]))
    case.check(build.matmul(a, b), build.matmul(b, a.permute([1, 0])))


@pytest.mark.seeds(32)
def test_an_epilogue_costs_no_launch(case, schedule):
    rows, depth, columns = case.size(empty=0), case.fixed(), case.fixed()
    y = build.matmul(case.input([rows, depth]), case.weights([depth, columns]), case.weights([columns]))
    plan = case.check(activations.gelu(y + case.input([rows, columns])).permute([1, 0]))
    assert len(plan.launches) == 1


@pytest.mark.parametrize("dtype", ["float16", "float64", "int32", "int64"])
def test_other_types(case, schedule, dtype):
    case.check(build.matmul(case.input([7, 19], dtype), case.operand([19, 21], dtype)))


@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(0, 4, 4), (4, 0, 4), (4, 4, 0), (1, 1, 1), (1, 70, 1), (50, 3, 70)]
)
def test_empty_and_thin_products(case, schedule, rows, depth, columns):
    case.check(build.matmul(case.input([rows, depth]), case.input([depth, columns]), case.input([columns])))


@pytest.mark.parametrize("schedule", ["gpu"], ids=["gpu_schedule"], indirect=True)
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("tile", tiles.TILES, ids=str)
def test_each_tile_on_whole_and_ragged_edges(case, schedule, tile, is_transposed, monkeypatch):
    monkeypatch.setenv("CLINFER_PORTABLE", "1")
    monkeypatch.setattr(tiles, "ranked", lambda *_: [tile])
    rows, depth, columns = tile.rows + 1, 2 * tile.depth + 3, tile.columns + 2
    if is_transposed:
        a, b = case.input([depth, rows]).permute([1, 0]), case.input([columns, depth]).permute([1, 0])
    else:
        a, b = case.input([rows, depth]), case.input([depth, columns])
    if 4 * tile.shared_elements > choose(None).limits.local_memory:
        with pytest.raises(GroupTooLargeError, match="local memory"):
            case.check(build.matmul(a, b))
    else:
        assert case.check(build.matmul(a, b)).launches[-1].schedule == str(tile)


@pytest.mark.parametrize("schedule", ["gpu"], ids=["gpu_schedule"], indirect=True)
@pytest.mark.parametrize("depth", [3, 16, 35])
@pytest.mark.parametrize("tile", [x for x in tiles.TILES if x.item_rows * x.item_columns >= 64], ids=str)
def test_each_tile_that_reads_ahead(case, schedule, tile, depth, monkeypatch):
    monkeypatch.setenv("CLINFER_PORTABLE", "1")
    monkeypatch.setattr(tiles, "ranked", lambda *_: [tile])
    monkeypatch.setattr(tiles, "reads_ahead", lambda *_: True)
    product = build.matmul(case.input([tile.rows + 1, depth]), case.input([depth, 6]))
    assert "factors[2]" in case.check(product).launches[-1].code.source


@pytest.mark.parametrize("schedule", ["cpu"], ids=["cpu_schedule"], indirect=True)
def test_a_deep_product_has_panels_of_two_vectors(case, schedule):
    plan = case.check(build.matmul(case.input([9, 4099]), case.weights([4099, 128])))
    assert int(plan.launches[-1].schedule.split()[0].partition("x")[2]) <= 32


def test_a_nan_stays_in_its_own_row_and_column(case, schedule):
    a, b = np.ones((5, 7), np.float32), np.ones((7, 9), np.float32)
    a[2, 6], b[6, 8] = np.nan, np.inf
    case.check(build.matmul(case.fed(a), case.fed(b)))


@pytest.mark.seeds(32)
@pytest.mark.parametrize("is_portable", [False, True])
def test_products_of_bytes(case, schedule, is_portable, monkeypatch):
    monkeypatch.setenv("CLINFER_PORTABLE", str(int(is_portable)))
    monkeypatch.setattr(multiply, "offered_unit", lambda target: None)
    rows, depth, columns = case.size(), case.size(), case.size()

    def any_bytes(shape, dtype):
        return case.input(shape, dtype, lambda shape: case.generator.integers(0, 256, shape).astype(dtype))

    a, b = (any_bytes(shape, case.choice(["int8", "uint8"])) for shape in ([rows, depth], [depth, columns]))
    a_zero, b_zero = any_bytes([], a.dtype), case.choice([constant(0, b.dtype), any_bytes([columns], b.dtype)])
    a32, a_zero32, b32, b_zero32 = (each.cast(np.dtype("int32")) for each in (a, a_zero, b, b_zero))
    found, wanted = quantized.integer_product(a, a_zero, b, b_zero), build.matmul(a32 - a_zero32, b32 - b_zero32)
    case.check(found)
    case.check_pass(lambda _: Graph((found,)), wanted)


@pytest.mark.parametrize("schedule", ["cpu"], ids=["cpu_schedule"], indirect=True)
@pytest.mark.parametrize("rows", [97, 128, 205])
def test_several_bands_and_blocks(case, schedule, rows):
    case.check(build.matmul(case.input([2, case.scope.symbol(rows), 1100]), case.input([2, 1100, 130])))


@pytest.mark.parametrize("schedule", ["gpu"], ids=["gpu_schedule"], indirect=True)
@pytest.mark.parametrize("is_convolution", [False, True])
def test_depth_split_across_work_groups(case, schedule, is_convolution, monkeypatch):
    monkeypatch.setattr(splitting, "parts_to_even_out", lambda *_: 2)
    if is_convolution:  # a part ends in the middle of a tap
        window = p.Window((3, 3), (2, 1), (1, 1), (1, 1), (1, 1))
        y = build.conv(case.input([2, 16, case.size(least=3), 5]), case.weights([10, 16, 3, 3]), None, window, 1)
    else:
        y = build.matmul(case.input([3, case.size(empty=0), 128]), case.weights([128, 22]), case.weights([22]))
    assert [each.name for each in case.check(y + case.input(y.shape)).launches[-2:]] == ["gemm", "rows"]


@pytest.mark.parametrize("schedule", ["gpu"], ids=["gpu_schedule"], indirect=True)
@pytest.mark.parametrize("groups", [1, 2])
def test_a_convolution_in_uneven_parts(case, schedule, groups, monkeypatch):
    monkeypatch.setattr(splitting, "parts_to_fill", lambda *_: 5)  # whatever the device; the last part is padded
    window = p.Window((3, 3), (2, 2), (1, 1), (1, 1), (1, 1))
    y = build.conv(case.input([1, groups * 36, 3, 4]), case.weights([6, 36, 3, 3]), case.weights([6]), window, groups)
    assert "rows" in [each.name for each in case.check(y).launches]


@pytest.mark.parametrize(
    ("rows", "depth", "is_fitted", "is_split"),
    [(1500, 3072, True, True), (1500, 3072, False, False), (1500, 3080, True, False), (50_000, 3072, True, False)],
)
def test_only_a_deep_product_of_few_tiles_is_split(rows, depth, is_fitted, is_split):
    limits = Limits(132, 256, 48 * 1024, 2**34, 2**32, 1, has_float64=True)
    target = Target("gpu", limits, Architecture(1024, is_fitted=is_fitted))
    assert (splitting.parts_to_even_out(tiles.Problem(1, rows, 768, depth), None, target) > 1) == is_split
