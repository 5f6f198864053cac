"""The kernels for matrix instructions. A device that lacks those emulates them.

Most operands are small integers, which every precision holds exactly, so the usual tolerance applies.
"""

from dataclasses import replace
from typing import get_args

import numpy as np
import pyopencl as cl
import pytest

from benchmarks.definition import by_definition
from benchmarks.weights import random_stored
from clinfer.codegen import capabilities, multiply
from clinfer.frontends.checkpoints.gguf import read
from clinfer.ir import build, reference
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT32
from clinfer.ir.value import constant
from clinfer.kernels.attention import matrix
from clinfer.kernels.gemm import group_tiles, matrix_tiles
from clinfer.kernels.gemm.tiles import Problem
from clinfer.kernels.project import sharing
from clinfer.llm import engine
from clinfer.nn import quantized
from clinfer.nn.activations import relu
from clinfer.nn.linear import project
from clinfer.passes.layouts import products
from clinfer.runtime.devices import choose, target_for, tuning_of
from clinfer.runtime.workspace import Workspace
from tests.kernels import models
from tests.kernels.test_attention import paged_attention
from tests.llm.files import write_model

pytestmark = pytest.mark.parametrize("schedule", ["gpu"], ids=["gpu_schedule"], indirect=True)


each_unit = pytest.mark.parametrize("unit", models.UNITS, indirect=True)
each_other_unit = pytest.mark.parametrize("unit", list(models.UNITS)[1:], indirect=True)


@pytest.fixture(autouse=True)
def unit(request, schedule, monkeypatch, tmp_path):
    """It has won its trials."""
    unit = models.UNITS[getattr(request, "param", "nvidia")]
    models.emulate(monkeypatch, unit)
    monkeypatch.setattr(multiply, "gains_by_bf16x3", lambda target: True)
    monkeypatch.setenv("CLINFER_TUNING", str(tmp_path))
    for use in get_args(multiply.Use):
        tuning_of(choose(None)).add(multiply.trial_key(use), {unit.name: 0.5})
    return unit


@pytest.fixture
def case(case):
    case.array = lambda shape, dtype=np.float32: case.generator.integers(-3, 4, shape).astype(dtype)
    case.precision = "fp16"
    return case


def uses_instructions(plan):
    return any("matrix instructions" in launch.schedule for launch in plan.launches)


def relative_error(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


@pytest.mark.seeds(48)
@pytest.mark.parametrize("precision", ["fp16", "tf32", "fp32"])
def test_products(case, precision):
    case.precision, dtype = precision, case.choice([np.float16, np.float32])
    rows, depth, columns = (case.size(least=least, empty=0) for least in (5 if precision == "fp32" else 1, 1, 1))
    batch = case.choice([[], [case.size(3, empty=0)]])
    a, b = case.input([*batch, rows, depth], dtype), case.operand([*batch, depth, columns], dtype)
    assert uses_instructions(case.check(relu(build.matmul(a, b, case.operand([columns], dtype)))))


@pytest.mark.seeds(32)
@each_other_unit
def test_products_of_other_makers(case):
    test_products(case, "fp16")


@each_other_unit
@pytest.mark.parametrize(
    "tile",
    [pytest.param(x, marks=[pytest.mark.slow] * (x.rows * x.columns > 1024)) for x in matrix_tiles.TWO_STAGE_TILES],
    ids=str,
)
def test_each_tile_of_two_stages(case, tile, unit, monkeypatch):
    if tile.items(unit) <= 256:
        test_each_tile_on_whole_and_ragged_edges(case, "fp16", tile, unit, monkeypatch)
    else:
        assert tile not in matrix_tiles.ranked(
            Problem(1, 999, 999, 999), 8, False, False, unit, target_for(choose(None))
        )


@pytest.mark.parametrize(
    ("precision", "tile"),
    [
        pytest.param(precision, x, marks=[pytest.mark.slow] * (x.rows * x.columns > most))
        for precision, tiles, most in (("fp16", matrix_tiles.TILES, 2048), ("fp32", matrix_tiles.BF16X3_TILES, 512))
        for x in tiles
    ],
    ids=str,
)
def test_each_tile_on_whole_and_ragged_edges(case, precision, tile, unit, monkeypatch):
    case.precision = precision
    monkeypatch.setattr(matrix_tiles, "ranked", lambda *_: [tile])
    rows, depth, columns = tile.rows + 1, 8 * (tile.stages * tile.chunks + 1), tile.columns + 8
    dtype = case.choice([np.float16, np.float16, np.float32])
    b = case.choice([case.input, case.weights])([depth, columns], dtype)
    plan = case.check(build.matmul(case.input([rows, depth], dtype), b))
    assert str(tile) in plan.launches[-1].schedule if models.has_room(tile, unit) else not uses_instructions(plan)


@pytest.mark.parametrize(
    ("way", "tile"),
    [
        pytest.param(way, tile, marks=[pytest.mark.slow] * (tile.rows * tile.columns > 4096))
        for way in ("copied along k", "copied along x")
        for tile in group_tiles.ranked(Problem(1, 1, 1, 1), way == "copied along x", 1)
    ],
    ids=str,
)
def test_each_tile_of_warp_groups(case, tile, way, monkeypatch):
    target = target_for(choose(None))
    has_room = capabilities.warp_groups(target) or tile.shared_bytes <= target.limits.local_memory
    models.emulate_warp_groups(monkeypatch, tile.columns)
    monkeypatch.setattr(group_tiles, "pays", lambda *_: True)
    monkeypatch.setattr(group_tiles, "ranked", lambda *_: [tile])
    rows, depth, columns = tile.rows + 1, 8 * (tile.stages * tile.chunks + 1), tile.columns + 8
    a = case.input([rows, depth], case.choice([np.float16, np.float32])).cast(FLOAT32)
    b = (case.weights if way == "copied along k" else case.input)([depth, columns], np.float16).cast(FLOAT32)
    launch = (plan := case.check(build.matmul(a, b))).launches[-1]
    if has_room:
        assert "warp groups" in launch.schedule and f"{way} 1x" in launch.choice.key
    else:
        assert not uses_instructions(plan)


@pytest.mark.parametrize("name", ["Q4_K", "Q6_K", "IQ4_NL"])
@pytest.mark.parametrize(("precision", "held"), [("fp16", np.float16), ("fp32", np.float32)])
def test_many_rows_take_packed_weights_decoded_once(case, name, precision, held, monkeypatch):
    device, case.precision = choose(None), precision
    monkeypatch.setattr(device, "architecture", replace(device.architecture, is_fitted=True))
    monkeypatch.setattr(sharing, "_MOST_ROWS", 0)
    monkeypatch.setattr(sharing, "_MOST_PORTABLE_TILES", 0)
    monkeypatch.setattr(products, "_LEAST_ROWS", {2: 9, 4: 9})
    x, stored = case.array([9, 256]), random_stored(case.generator, name, 21, 256)
    y = project(case.fed(x), stored.value())
    assert any("decoding" in each.schedule for each in case.compiled([y], Workspace(device, precision)).launches)
    assert relative_error(*case.run(y), x @ stored.decoded().astype(held).T) < 1e-5


@pytest.mark.parametrize("channels", [3, 16])
def test_padded_convolutions_copy_their_halves_straight(case, channels):
    window = p.Window((3, 3), (1, 2), (1, 1), (1, 1), (1, 0))
    plan = case.check(build.conv(case.input([2, channels, 5, 7]), case.weights([9, channels, 3, 3]), None, window, 1))
    assert "copied along k, copied along k" in plan.launches[-1].choice.key


@pytest.mark.seeds(16)
@each_unit
def test_products_of_bytes(case):
    case.precision, rows, depth, columns = "fp32", case.size(empty=0), case.choice([5, 48, 70]), case.fixed()
    a = case.input([rows, depth], np.uint8, lambda shape: case.generator.integers(0, 256, shape, np.uint8))
    b = constant(case.generator.integers(-128, 128, (depth, columns), np.int8))
    assert uses_instructions(case.check(quantized.integer_product(a, None, b, None)))


@pytest.mark.parametrize("name", ["Q4_0", "Q4_K", "Q6_K", "F16"])
@pytest.mark.parametrize(("precision", "held"), [("fp16", np.float16), ("fp32", np.float32)])
@pytest.mark.parametrize("most_rows", [0, 9], ids=["gemm", "project"])
@pytest.mark.sampled
def test_packed_weights_are_rounded_to_the_precision(case, name, precision, held, most_rows, monkeypatch):
    monkeypatch.setattr(sharing, "_MOST_ROWS", most_rows)
    case.precision = precision
    x, stored = case.array([9, 256]), random_stored(case.generator, name, 21, 256)
    (found,) = case.run(project(case.fed(x), stored.value()))
    assert relative_error(found, x @ stored.decoded().astype(held).T) < 1e-5


@each_other_unit
def test_packed_weights_of_other_makers(case, monkeypatch):
    monkeypatch.setattr(sharing, "_MOST_PORTABLE_TILES", 0)
    test_packed_weights_are_rounded_to_the_precision(case, "Q4_K", "fp16", np.float16, 0, monkeypatch)


@pytest.mark.seeds(32)
def test_the_rows_of_many_sequences(case):
    rows, depth = case.scope.symbol(case.randint(4, 64)), case.choice([32, 96, 352])
    x = case.input([rows, depth], case.choice([np.float16, np.float32])).cast(FLOAT32)
    first, second = (random_stored(case.generator, name, 48, depth) for name in ("Q4_0", "Q8_0"))
    is_gated = case.choice([False, True])
    y = (
        project(x, first.value()) * project(x, second.value())
        if is_gated
        else project(x, first.value(), second.value())
    )
    launch = case.compiled([y], Workspace(choose(None), "fp16")).launches[-1]
    assert launch.name == "project" and "matrix instructions" in launch.schedule
    feeds = case.feeds()
    case.feeds = lambda: feeds
    assert 0 < relative_error(*case.run(y), *reference.evaluate([y], feeds)) < 2**-10


@pytest.fixture
def for_engines(monkeypatch):
    monkeypatch.setattr(sharing, "_MOST_ROWS", 0)  # PoCL takes minutes over the emulation in a kernel of many parts


@pytest.mark.parametrize("unit", ["nvidia", "amd_rdna4"], indirect=True)
def test_a_prompt_uses_halves_unless_it_is_told_not_to(tmp_path, monkeypatch, for_engines):
    monkeypatch.setattr(multiply, "gains_by_bf16x3", lambda target: False)  # they are slow to emulate
    checkpoint = read(write_model(tmp_path / "model.gguf", formats=["Q8_0"], layers=1))
    engines = [engine.Engine(checkpoint, choose(None), 32, *x) for x in ([], ["fp32"])]
    reserve = Workspace.reserve

    def poisoning(workspace, name, size):  # the cache's unwritten places must not matter
        reserve(workspace, name, size)
        cl.enqueue_copy(workspace.queue, workspace.resident(name), np.full(size, 255, np.uint8))

    monkeypatch.setattr(Workspace, "reserve", poisoning)
    found, wanted = (each.logits(range(9)) for each in engines)
    assert 1e-5 < relative_error(found, wanted) < 1e-2


def test_weights_of_float32_are_not_rounded(tmp_path, monkeypatch, for_engines):
    monkeypatch.setattr(multiply, "gains_by_bf16x3", lambda target: False)
    model = engine.Engine(read(write_model(tmp_path / "model.gguf", layers=1)), choose(None), 32)
    with model.timed() as timings:
        model.logits(range(9))
    assert timings and not any("fp16" in each.kernel.schedule for each in timings)


def test_a_prompt_that_overflows_halves_takes_a_wider_range(tmp_path, for_engines):
    path = write_model(tmp_path / "model.gguf", formats=["BF16"], layers=1, factors={"ffn_up": 1e6, "ffn_down": 1e-6})
    found = engine.Engine(read(path), choose(None), 32).logits(range(9))
    assert relative_error(found, by_definition(read(path), range(9))) < 1e-2


def test_tf32_rounds_to_the_nearest(case):
    case.precision, nearly_one = "tf32", np.full((8, 8), 1 - 2**-13, np.float32)
    assert (case.run(build.matmul(case.fed(nearly_one), constant(nearly_one)))[0] == 8).all()


def wide_ranging(case, *shape):
    """With all 24 bits in use."""
    return np.ldexp(case.generator.standard_normal(shape, np.float32), case.generator.integers(-40, 40, shape))


def in_bf16x3(case, a, b):
    case.precision = "fp32"
    product = build.matmul(case.fed(a), case.fed(b))
    assert uses_instructions(case.check(product))
    return case.run(product)[0]


def test_bf16x3_lose_no_bit_of_either_operand(case):
    x, identity = wide_ranging(case, 16, 16), np.eye(16, dtype=np.float32)
    assert (in_bf16x3(case, x, identity) == x).all()
    assert (in_bf16x3(case, identity, x) == x).all()


def test_a_product_of_bf16x3_is_within_two_units_in_the_last_place(case):
    a, b = wide_ranging(case, 16, 1), wide_ranging(case, 1, 16)
    np.testing.assert_allclose(in_bf16x3(case, a, b), a.astype(float) * b, rtol=2**-22)


def test_long_sums_of_bf16x3_do_not_drift(case):
    """As they would if the instructions, which do not round, kept the running sum."""
    a, b = (case.generator.random(shape, np.float32) for shape in ((8, 1024), (1024, 8)))
    assert relative_error(in_bf16x3(case, a, b), a.astype(float) @ b) < 2**-22


@pytest.mark.parametrize("side", [7, 32], ids=["ragged", "whole"])
def test_numbers_that_have_no_bf16x3(case, side):
    a, b = np.full((side, 7), 2**-4, np.float32), np.full((7, side), 2**-4, np.float32)
    a[0, 1], a[2, 6], a[3, 0], a[4, 4], b[6, 5] = np.finfo(np.float32).min, np.nan, np.inf, -np.inf, np.inf
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(in_bf16x3(case, a, b), a @ b, rtol=1e-6)


def test_few_rows_take_no_bf16x3_yet_share_weights_which_stay_halves(case):
    weights, workspace, plans = case.weights([40, 24], np.float16), Workspace(choose(None)), []
    for rows in 1, 9:
        plans.append(case.compiled([build.matmul(case.input([rows, 40], np.float16), weights)], workspace))
        assert uses_instructions(plans[-1]) == (rows > 1)
    assert [each.size for each in workspace.weights.buffers.values()] == [48 * 24 * 2]
    case.precision = "fp32"
    case.check(build.matmul(case.input([1, 40], np.float16), weights))


def test_a_nan_stays_in_its_own_row_and_column(case):
    a, b = np.ones((5, 7), np.float32), np.ones((7, 9), np.float32)
    a[2, 6], b[6, 8] = np.nan, np.inf
    case.check(build.matmul(case.fed(a), case.fed(b)))


@pytest.mark.parametrize(
    ("queries", "keys", "sizes", "dtype", "window"),
    [
        (7, 9, (5, 3), np.float32, None),
        (69, 140, (40, 24), np.float16, 999),
        (20, 90, (16, 16), np.float16, 9),
        (17, 40, (256, 136), np.float16, None),
    ],
)
@each_unit
def test_attention(case, queries, keys, sizes, dtype, window, unit):
    """The weights of the values are rounded to halves, each by at most 2**-11."""
    sizes = sizes if unit.copies else [min(size, 128) for size in sizes]  # the widest that their registers hold
    q, k = (case.fed(case.array([1, heads, n, sizes[0]], dtype)) for heads, n in ((2, queries), (1, keys)))
    v, bias = case.fed(case.array([1, 1, keys, sizes[1]], dtype)), case.fed(case.array([keys]))
    ends = window and case.fed(np.arange(keys - queries, keys) + 1)
    op = p.Attention(0.3 / sizes[0] ** 0.5, window)
    y = build.attention(q, k, v, op, ends=ends, bias=bias, sinks=case.fed(case.array([2])) if window == 9 else None)
    (found,), (wanted,) = case.run(y), reference.evaluate([y], case.feeds())
    assert 0 < relative_error(found, wanted) < 2**-11


@pytest.mark.parametrize(("sizes", "dtype", "window"), [((40, 64), np.float16, None), ((64, 35), np.float32, 200)])
def test_attention_in_warp_groups(case, sizes, dtype, window, monkeypatch):
    """With too little local memory, single warps take it."""
    if has_room := choose(None).limits.local_memory >= 48 * 1024:
        models.emulate_warp_groups(monkeypatch, 64)
    q, k, v = (case.fed(case.array([1, 1, *shape], dtype)) for shape in ((70, sizes[0]), *((300, n) for n in sizes)))
    ends = window and case.fed(np.arange(230, 300) + 1)
    y = build.attention(q, k, v, p.Attention(0.3 / sizes[0] ** 0.5, window), ends=ends)
    assert ("warp groups" in case.compiled([y], Workspace(choose(None), "fp16")).launches[-1].schedule) == has_room
    assert 0 < relative_error(*case.run(y), *reference.evaluate([y], case.feeds())) < 2**-11


@pytest.mark.parametrize(
    ("heads", "queries", "keys", "sizes", "dtype", "window"),
    [(1, 1, 9, (5, 3), np.float32, None), (11, 2, 140, (40, 72), np.float16, 999), (4, 3, 90, (16, 16), np.float16, 9)],
)
def test_attention_of_heads_that_share_keys(case, heads, queries, keys, sizes, dtype, window, monkeypatch):
    monkeypatch.setattr(matrix, "_MOST_UNITS_A_GROUP", 10**6)
    q, k = (case.fed(case.array([2, count, n, sizes[0]], dtype)) for count, n in ((heads, queries), (1, keys)))
    v, bias = case.fed(case.array([2, 1, keys, sizes[1]], dtype)), case.fed(case.array([keys]))
    ends, sinks = window and case.fed(np.arange(keys - queries, keys) + 1), case.fed(case.array([heads]))
    y = build.attention(q, k, v, p.Attention(0.3 / sizes[0] ** 0.5, window), ends=ends, bias=bias, sinks=sinks)
    (found,), (wanted,) = case.run(y), reference.evaluate([y], case.feeds())
    assert 1e-6 < relative_error(found, wanted) < 2**-11


@pytest.mark.parametrize(
    ("queries", "spelling"), [(21, "copy_key("), (1, "(global const uint4 *)((global const ushort")]
)
def test_attention_takes_whole_chunks_through_a_table(case, queries, spelling, monkeypatch):
    monkeypatch.setattr(matrix, "_MOST_UNITS_A_GROUP", 10**6)
    y = paged_attention(case, queries, 16, np.float16)
    assert spelling in case.compiled([y], Workspace(choose(None), "fp16")).launches[-1].code.source
    feeds = case.feeds()
    case.feeds = lambda: feeds
    assert 0 < relative_error(*case.run(y), *reference.evaluate([y], feeds)) < 2**-9
