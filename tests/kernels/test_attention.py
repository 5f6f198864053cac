import numpy as np
import pytest

from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.value import iota, where
from clinfer.ir.views import narrow
from clinfer.kernels.attention import gpu
from clinfer.nn.indexing import take

pytestmark = pytest.mark.usefixtures("schedule")


def attention(case, queries, keys, *, size=16, value_size=16, dtype=np.float32, past=None, window=None, **extras):
    batch, kv_heads, sharing = case.size(2, empty=0), case.randint(1, 2), case.randint(1, 2)
    q = case.operand([batch, kv_heads * sharing, queries, size])
    k, v = (case.input([batch, kv_heads, keys, each], dtype) for each in (size, value_size))
    ends = None if past is None else build.inline(iota(queries) + past + 1)
    return build.attention(q, k, v, p.Attention(size**-0.5, window), ends=ends, **extras)


def paged_attention(case, queries, size, dtype, window=None):
    """Each row has a length of its own, and blocks of 16 keys anywhere in a pool. All other memory holds NaNs."""
    rows, width = case.randint(1, 3), case.randint(2, 20)
    blocks = case.generator.permutation(rows * width + 2)[: rows * width].reshape(rows, width).astype(np.int32)
    lengths = case.generator.integers(queries, 16 * width + 1, rows)
    contents = np.full([rows * width + 2, 16, 4, size], np.nan, dtype)
    for own, length in zip(blocks, lengths, strict=True):
        places = np.arange(length)
        contents[own[places // 16], places % 16] = case.array([length, 4, size], dtype)
    pool, table = case.fed(contents), case.fed(blocks)
    paged = build.inline(take(pool, table, 0, clamps=True), pool, table).reshape([rows, 16 * width, 4, size])
    k, v = (narrow(paged, 2, start, 2).permute([0, 2, 1, 3]) for start in (0, 2))
    ends = case.fed((lengths[:, None] - np.arange(queries)[::-1]).astype(np.int32))
    return build.attention(case.input([rows, 4, queries, size]), k, v, p.Attention(size**-0.5, window), ends=ends)


@pytest.mark.seeds(96)
def test_any_sizes_masks_and_biases(case):
    queries, past = case.choice([1, 3, case.size(empty=0)]), case.size(empty=0.2)
    masking = case.choice([{}, {"past": past}, {"past": past, "window": case.fixed()}])
    bias = case.choice([None, case.input([past + queries]), case.input([queries, past + queries])])
    sizes = {"size": case.fixed(), "value_size": case.fixed(), "dtype": case.choice([np.float16, np.float32])}
    y = attention(
        case, queries, past + queries, bias=bias, sinks=case.choice([None, case.input([1])]), **sizes, **masking
    )
    case.check(y.permute([0, 2, 1, 3]) * 2)


@pytest.mark.parametrize("window", [None, 70])
def test_several_tiles_and_blocks(case, window):
    case.check(attention(case, 69, 140, size=40, value_size=72, past=71, window=window))


@pytest.mark.parametrize(("keys", "window"), [(512, None), (1100, None), (1100, 300), (1600, 1030)])
def test_a_long_cache(case, keys, window):
    length = case.scope.symbol(keys)
    plan = case.check(attention(case, 1, length, size=8, value_size=4, past=length - 1, window=window))
    assert {each.name for each in plan.launches} == {"attention"}


@pytest.mark.parametrize("schedule", ["gpu"], ids=["gpu_schedule"], indirect=True)
@pytest.mark.parametrize(("keys", "value_size", "splits"), [(530, 18, 2), (65, 140, 4)])
def test_few_tiles_split_their_keys(case, schedule, keys, value_size, splits, monkeypatch):
    """In the second case some splits have no keys. The first query sees none of the first split's."""
    monkeypatch.setattr(gpu, "_splits_of_tiles", lambda *_: splits)
    keys, is_seen = case.scope.symbol(keys), np.arange(keys) >= np.array([keys - 3] + [0] * 8)[:, None]
    hidden = case.fed(is_seen).reshape([9, keys])
    extras = {"bias": where(hidden, case.weights([]), -np.inf), "sinks": case.choice([None, case.input([1])])}
    plan = case.check(attention(case, 9, keys, value_size=value_size, **extras))
    assert plan.launches[-1].schedule == "joining a query's splits"


def test_splits_that_are_all_hidden(case):
    is_seen = np.arange(1100) >= np.array([[600], [1100]])  # one row sees nothing, and is NaN
    case.check(
        attention(case, 2, 1100, size=4, value_size=72, bias=where(case.fed(is_seen), case.weights([]), -np.inf))
    )


@pytest.mark.parametrize("queries", [2, 9])
def test_blocks_of_keys_that_are_all_hidden(case, queries):
    is_seen = np.arange(300) >= np.array([280, 300] + [0] * (queries - 2))[:, None]  # one row sees nothing, and is NaN
    case.check(attention(case, queries, 300, size=4, bias=where(case.fed(is_seen), case.weights([]), -np.inf)))


@pytest.mark.parametrize("keys", [70, 300, 700])
@pytest.mark.parametrize("queries", [3, 21])
def test_each_query_is_shifted_by_its_own_largest_score(case, queries, keys):
    """Any shift gives the right softmax of small scores, so these lie far apart from query to query."""
    offsets = 128 * case.generator.integers(-2, 3, [queries, 1]).astype(np.float32)
    q, k, v = (np.round(case.array([1, 2, count, 8])) for count in (queries, keys, keys))
    bias = case.fed(np.repeat(offsets, keys, 1))
    case.check(build.attention(case.fed(q), case.fed(k), case.fed(v), p.Attention(0.25), bias=bias))


def spoiled_attention(case, form, queries):
    """Some keys hold NaNs and infinities. The first query sees none of those, and the others see some."""
    keys, values = case.array([1, 2, 70, 8]), case.array([1, 2, 70, 12])
    is_seen = case.generator.random([queries, 70]) < 0.6
    is_seen[0, [3, 40, 68, 69]], is_seen[:, 0], is_seen[1:-1, [3, 40]] = False, True, False
    keys[..., 3, 1], keys[..., 40, 2] = np.nan, np.inf
    if form == "skipping":
        values[..., 3, :], values[..., 68, :4], values[..., 69, 2:6] = np.nan, -np.inf, np.inf
    mask, op = case.fed(is_seen), p.Attention(0.3, softcap=case.choice([None, 2.0]), skips_hidden=form == "skipping")
    bias = where(mask, case.input([70]), -np.inf if form == "skipping" else -1e4)
    inputs = case.input([1, 4, queries, 8]), case.fed(keys), case.fed(values)
    return build.attention(*inputs, op, bias=bias, mask=mask if form == "masked" else None)


@pytest.mark.parametrize("queries", [3, 21])
@pytest.mark.parametrize("form", ["masked", "skipping"])
def test_a_hidden_key_reaches_no_result(case, form, queries):
    y = spoiled_attention(case, form, queries)
    case.check(y)
    assert np.isfinite(case.run(y)[0][:, :, 0]).all()


@pytest.mark.parametrize("queries", [1, 21])
def test_an_infinite_last_value_is_not_multiplied_by_zero(case, queries):
    values = case.array([1, 1, 13, 8])
    values[..., -1, 0] = np.inf
    inputs = case.input([1, 1, queries, 8]), case.input([1, 1, 13, 8]), case.fed(values)
    assert (case.run(build.attention(*inputs, p.Attention(0.3)))[0][..., 0] == np.inf).all()


@pytest.mark.seeds(64)
@pytest.mark.parametrize("queries", [1, 19])
def test_rows_of_their_own_lengths_through_a_table_of_blocks(case, queries):
    y = paged_attention(
        case, queries, case.choice([8, 20]), case.choice(["float16", "float32"]), case.choice([None, 40])
    )
    assert {each.name for each in case.check(y).launches} == {"attention"}
    assert np.isfinite(case.run(y)[0]).all()


@pytest.mark.parametrize(("queries", "keys"), [(1, 9), (1, 700), (21, 70)])
def test_a_sink_takes_a_share_of_each_head(case, queries, keys):
    q, k, v = (case.input([2, heads, count, 8]) for heads, count in ((4, queries), (2, keys), (2, keys)))
    case.check(build.attention(q, k, v, p.Attention(0.3), sinks=case.fed(np.float32([-200, 0, 5, 200]))))


@pytest.mark.parametrize("queries", [1, 9])
def test_a_tiny_weight_of_a_huge_value_counts(case, queries):
    q, k, v = np.ones((1, 1, queries, 1), "f4"), np.float32([0, -80]), np.float32([1, 1e35])
    case.check(build.attention(case.fed(q), *(case.fed(x.reshape(1, 1, 2, 1)) for x in (k, v)), p.Attention(1.0)))
