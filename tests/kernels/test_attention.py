import numpy as np
import pytest

from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.value import where
from clinfer.ir.views import narrow

pytestmark = pytest.mark.usefixtures("schedule")


def attention(case, queries, keys, *, size=16, value_size=16, bias=None, dtype=np.float32, **masking):
    batch, shared, sharing = case.size(2, empty=0), case.randint(1, 2), case.randint(1, 2)
    q = case.operand([batch, shared * sharing, queries, size])
    k, v = (case.input([batch, shared, keys, each], dtype) for each in (size, value_size))
    return build.attention(q, k, v, bias, p.Attention(size**-0.5, **masking))


@pytest.mark.seeds(96)
def test_any_sizes_masks_and_biases(case):
    queries, past = case.choice([1, 3, case.size(empty=0)]), case.size(empty=0.2)
    masking = case.choice([{}, {"past": past}, {"past": past, "window": case.fixed()}])
    bias = case.choice([None, case.input([past + queries]), case.input([queries, past + queries])])
    sizes = {"size": case.fixed(), "value_size": case.fixed(), "dtype": case.choice([np.float16, np.float32])}
    y = attention(case, queries, past + queries, bias=bias, **sizes, **masking)
    case.check(y.permute([0, 2, 1, 3]) * 2)


@pytest.mark.parametrize("window", [None, 70])
def test_several_tiles_and_blocks(case, window):
    case.check(attention(case, 69, 140, size=40, value_size=72, past=71, window=window))


@pytest.mark.parametrize(("keys", "window"), [(512, None), (1100, None), (1100, 300), (1600, 1030)])
def test_a_long_cache(case, keys, window):
    length = case.scope.symbol(keys)
    plan = case.check(attention(case, 1, length, size=8, value_size=4, past=length - 1, window=window))
    assert len(plan.launches) == 1


def test_splits_that_are_all_hidden(case):
    is_seen = np.arange(1100) >= np.array([[600], [1100]])  # one row sees nothing, and is NaN
    case.check(
        attention(case, 2, 1100, size=4, value_size=72, bias=where(case.fed(is_seen), case.weights([]), -np.inf))
    )


@pytest.mark.parametrize("queries", [2, 9])
def test_blocks_of_keys_that_are_all_hidden(case, queries):
    is_seen = np.arange(300) >= np.array([280, 300] + [0] * (queries - 2))[:, None]  # one row sees nothing, and is NaN
    case.check(attention(case, queries, 300, size=4, bias=where(case.fed(is_seen), case.weights([]), -np.inf)))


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
    return build.attention(*inputs, bias, op, mask if form == "masked" else None)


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
    assert (case.run(build.attention(*inputs, None, p.Attention(0.3)))[0][..., 0] == np.inf).all()


def test_a_cache_is_written_in_place(case):
    cache, new, past = case.input([20, 8], np.float16), case.input([3, 8]), case.scope.symbol(5)
    plan = case.check(narrow(build.overwrite(cache, new * 2, past * 8), 0, 0, past + 3).cast(new.dtype) + 1)
    assert plan.launches[0].writes == (cache,)


def test_a_cache_is_written_at_any_address(case):
    cache, new, start = case.input([99], np.float16), case.input([64]), case.scope.symbol(5)
    case.check(narrow(build.overwrite(cache, new * 2, start), 0, 0, start + 64).cast(new.dtype) + 1)
