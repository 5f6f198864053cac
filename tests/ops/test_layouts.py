import re

import numpy as np
import pytest

import clinfer
from clinfer import ops
from clinfer.ir import reference
from clinfer.ir.blocking import Layout
from clinfer.ir.value import constant


def reorder_by_definition(x, tag):
    """Places each element by taking its index apart, innermost block first."""
    outer, blocks = re.match("[A-Za-z]+", tag)[0].lower(), re.findall(r"(\d+)([a-z])", tag)
    index, counts, inner = (
        dict(zip("abcdef", np.indices(x.shape), strict=False)),
        dict(zip("abcdef", x.shape, strict=False)),
        [],
    )
    for size, axis in reversed(blocks):
        index[axis], place = np.divmod(index[axis], int(size))
        counts[axis], inner = -(-counts[axis] // int(size)), [place, *inner]
    y = np.zeros([counts[axis] for axis in outer] + [int(size) for size, _ in blocks], x.dtype)
    y[*(index[axis] for axis in outer), *inner] = x
    return y


@pytest.mark.seeds(80)
def test_any_tag_and_back(case, schedule):
    axes = "abcdef"[: case.randint(1, 6)]
    blocks = [(case.choice([1, 2, 3, 4]), case.choice(axes)) for _ in range(case.randint(0, 3))]
    outer = [axis.upper() if axis in dict(map(reversed, blocks)) else axis for axis in case.sample(axes, len(axes))]
    tag = "".join(outer) + "".join(f"{size}{axis}" for size, axis in blocks)
    x = case.array([case.fixed(33 if len(axes) < 3 else 5) for _ in axes], case.choice(["float32", "float16", "int8"]))
    y = ops.reorder(x, tag)
    assert np.array_equal(y, reorder_by_definition(x, tag))
    assert np.array_equal(ops.unreorder(y, tag, x.shape), x)


@pytest.mark.parametrize(
    ("tag", "alias", "shape", "physical"),
    [
        ("acdb", "nhwc", (2, 3, 4, 5), (2, 4, 5, 3)),
        ("aBcd16b", "nChw16c", (2, 17, 4, 5), (2, 2, 4, 5, 16)),
        ("ABcd4b16a4b", "OIhw4i16o4i", (32, 16, 3, 2), (2, 1, 3, 2, 4, 16, 4)),
        ("abdEC32e4c", "ldgOI32o4i", (1, 2, 8, 3, 64), (1, 2, 3, 2, 2, 32, 4)),
    ],
)
def test_aliases(case, schedule, tag, alias, shape, physical):
    x = case.array(shape)
    assert ops.reorder(x, alias).shape == physical
    assert np.array_equal(ops.reorder(x, alias), reorder_by_definition(x, tag))


def quantize_column(weights, scale):
    q, compensation = ops.quantize_rnn_weights(np.array(weights, np.float32).reshape(1, 1, -1, 1, 1), scale)
    assert (q.dtype, compensation.dtype, compensation.shape) == (np.int8, np.int32, (1, 1, 1, 1))
    return q.ravel().tolist(), compensation.item()


def test_halves_round_to_even(schedule):
    assert quantize_column([0.5, 1.5, 2.5, -0.5], 1) == ([0, 2, 2, 0], 4)


def test_weights_saturate(schedule):
    assert quantize_column([2, -2], 100) == ([127, -128], -1)


def test_the_compensation_is_summed_in_integers(schedule):
    assert quantize_column([1] * 132105, 127)[1] == 16777335


def test_the_padding_of_a_block_is_zero(schedule):
    q, _ = ops.quantize_rnn_weights(np.ones((1, 1, 4, 1, 3), np.float32), 5, "ldgOI32o4i")
    assert q.reshape(32, 4).tolist() == [[5] * 4] * 3 + [[0] * 4] * 29


@pytest.mark.parametrize("layout", ["abcde", "ldgOI32o4i"])
def test_a_nan_weight_is_an_error(case, schedule, layout):
    w = case.array([1, 1, 6, 2, 9])
    ops.quantize_rnn_weights(w, 1, layout)
    w[0, 0, 5, 1, 8] = np.nan
    with pytest.raises(clinfer.Error, match=r"weight .* NaN"):
        ops.quantize_rnn_weights(w, 1, layout)


@pytest.mark.parametrize("scales_rank", [0, 1, 2])
def test_quantising_agrees_with_numpy(case, schedule, scales_rank):
    w = case.array([2, 2, case.fixed(), 3, case.fixed()])
    scales = np.abs(case.array(w.shape[5 - scales_rank :])) * np.float32(80)
    wanted = np.clip(np.rint(w * scales), -128, 127).astype(np.int8)
    q, compensation = ops.quantize_rnn_weights(w, scales, "abdEC32e4c")
    assert np.array_equal(q, reorder_by_definition(wanted, "abdEC32e4c"))
    assert np.array_equal(compensation, wanted.sum(2))


@pytest.mark.seeds(32)
def test_a_damaged_tag_is_refused_or_keeps_every_element(case):
    x, accepted = constant(np.arange(1, 25).reshape(2, 3, 2, 2)), 0
    for _ in range(2000):
        tag = list(case.choice(["acdb", "nChw4c", "ABcd2b3a2b", "OIhw2i2o", "aBCd3c2b"]))
        for _ in range(case.randint(1, 3)):
            place = case.randint(0, len(tag))
            tag[place : place + case.randint(0, 1)] = case.choice(["", *"abcdnhwABCD0123 \n\0-٣é%{", "9" * 30])
        try:
            layout = Layout.parse("".join(tag), x.rank)
        except clinfer.Error as failure:
            assert str(failure).startswith(f"tag {''.join(tag)!r} ")
            continue
        if (y := layout.block(x)).size < 2**16:
            blocked, back = reference.evaluate([y, layout.unblock(y, x.shape)])
            assert sorted(blocked[blocked > 0]) == back.ravel().tolist() == list(range(1, 25))
            accepted += 1
    assert accepted > 10


def test_a_block_too_large_for_any_device():
    with pytest.raises(clinfer.Error, match="largest buffer"):
        ops.reorder(np.ones((2, 2), np.float32), "AB999999999a999999999b")
