"""The steps of random ONNX models. Each takes a tensor and gives another, or raises `Unfit`."""

import math

import numpy as np
import onnx.parser
from onnx import helper

from tests.onnx.drafts import Unfit

DTYPES = [np.dtype(each) for each in ("f4", "f4", "f2", "f2", "f8", "bool")]
DTYPES += [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]


def _require(condition):
    if not condition:
        raise Unfit


def _axis(d, x, least=0):
    axes = [axis for axis in range(x.rank) if x.least(axis) >= least]
    _require(axes)
    return d.case.choice(axes)


def _resized(x, axis, size):
    return [size if place == axis else own for place, own in enumerate(x.shape)]


def _positions(d, shape, x, axis):
    def make(own, run):
        return d.case.generator.integers(-(size := x.arrays[run].shape[axis]), size, own)

    return d.input(shape, d.case.choice([np.int32, np.int64]), make)


def transpose(d, x):
    _require(x.rank > 1)
    return d.node("Transpose", x, perm=d.case.sample(range(x.rank), x.rank))


def reshape(d, x):
    """To its own sizes in another order, which no index can follow without dividing."""
    _require(x.rank > 1)
    order = d.constant(d.case.sample(range(x.rank), x.rank))
    return d.node("Reshape", x, d.node("Gather", d.node("Shape", x), order), allowzero=1)


def shuffle(d, x):
    _require(x.rank > 1)
    return d.node("Reshape", d.node("Transpose", x), d.node("Shape", x), allowzero=1)


def narrow(d, x):
    """Often to nothing, in some of the runs."""
    start, end, step = d.case.choice([(1, -1, 1), (2, 99999, 1), (3, -2, 2), (0, -1, 3), (-1, 0, -1), (-1, 2, -2)])
    return d.node("Slice", x, *(d.constant([each]) for each in (start, end, _axis(d, x), step)))


def pad(d, x):
    pads = d.constant([d.case.randint(0, 2), d.case.randint(0, 2)])
    return d.node("Pad", x, pads, d.constant(1, x.dtype), d.constant([_axis(d, x)]))


def concat(d, x):
    axis = _axis(d, x)
    return d.node("Concat", *d.case.sample([x, d.operand(_resized(x, axis, d.size((0, 1, 4))), x.dtype)], 2), axis=axis)


def arithmetic(d, x):
    other = d.operand([d.case.choice([1, size]) for size in x.shape], x.dtype)
    return d.node("Xor" if x.dtype == bool else d.case.choice(["Add", "Sub", "Mul", "Max"]), x, other)


def negate(d, x):
    return d.node("Not" if x.dtype == bool else "Neg" if x.dtype.kind != "u" else "BitwiseNot", x)


def select(d, x):
    return d.node("Where", d.input(x.shape[-1:], bool), x, d.operand([], x.dtype))


def cast(d, x):
    """Only those that no rounding before them could tip."""
    dtypes = [each for each in DTYPES if each == np.float32 or "f" not in (x.dtype.kind, each.kind)]
    return d.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(d.case.choice(dtypes)))


def gather(d, x):
    axis = _axis(d, x, 1)
    return d.node("Gather", x, _positions(d, [d.size((0, 1, 6))], x, axis), axis=axis)


def scatter(d, x):
    axis, kind = _axis(d, x, 1), d.case.choice(["ScatterElements", "ScatterND", "TensorScatter"])
    if kind == "ScatterND":
        _require(x.least(0) > 0)
        return d.node(kind, x, d.constant([[d.case.randrange(x.least(0))]]), d.operand(_resized(x, 0, 1), x.dtype))
    if kind == "TensorScatter":
        _require(axis > 0)
        starts = d.input(x.shape[:1], np.int64, lambda own, _: d.case.generator.integers(0, x.least(axis), own))
        return d.node(kind, x, d.operand(_resized(x, axis, 1), x.dtype), starts, axis=axis)
    _require(x.dtype != bool)
    shape = _resized(x, axis, d.size((0, 1, 4)))

    def added(data, positions, updates):
        index, result = list(np.indices(positions.shape, sparse=True)), data.copy()
        np.add.at(result, (*index[:axis], positions, *index[axis + 1 :]), updates)
        return result

    inputs = x, _positions(d, shape, x, axis), d.operand(shape, x.dtype)
    return d.node(kind, *inputs, axis=axis, reduction="add", meaning=added)


def running_sum(d, x):
    axis = _axis(d, x)
    return d.node("CumSum", x, d.constant(axis), meaning=lambda x, _: np.cumsum(x, axis, x.dtype))


def top_k(d, x):
    axis = _axis(d, x, 1)
    k = d.case.randint(1, min(x.least(axis), 9))

    def largest(x, _):
        return np.take(np.flip(np.sort(x, axis), axis), range(k), axis)

    return d.node("TopK", x, d.constant([k]), axis=axis, outputs=2, meaning=largest)


def reduce(d, x):
    axis, kind = _axis(d, x), d.case.choice(["ReduceSum", "ReduceSum", "ReduceMax", "ReduceMean"])
    _require(kind == "ReduceSum" or x.least(axis))

    def exact_mean(x, _):
        total = x.astype(object).sum(axis, keepdims=True)
        return (np.sign(total) * (abs(total) // x.shape[axis])).astype(x.dtype)

    meaning = exact_mean if kind == "ReduceMean" and x.dtype.kind != "f" else None
    return d.node(kind, x, d.constant([axis]), meaning=meaning)


def sizes(d, x):
    """Shape arithmetic that leaves 32 bits, or even 64."""
    _require(x.rank)
    huge = d.node("Mul", d.node("Shape", x), d.constant(d.case.choice([3, 2**33 + 1, 2**62 + 1])))
    return d.node("MatMul", huge, d.constant(d.case.array([x.rank, 3], np.int64)))


def loop(d, x):
    """Puts from 0 to 2 rows in front."""
    _require(x.rank == 2 and x.least(0) and x.dtype == np.float32)
    row, trips = d.input(x.shape[1:], x.dtype), d.input([], np.int64, lambda _, run: run)
    body = f"body (int64 i, bool go) => (bool on, float[width] y) {{ on = Identity(go) y = Neg({row.name}) }}"
    rows = d.node("Loop", trips, d.constant(True, bool), body=onnx.parser.parse_graph(body), meaning=lambda *_: 0.0)
    rows.arrays[:] = [np.tile(-each, (count, 1)) for each, count in zip(row.arrays, trips.arrays, strict=True)]
    return d.node("Concat", type(x)(rows.name, x.dtype, rows.arrays), x, axis=0)


def matmul(d, x):
    _require(x.rank and x.dtype.kind == "f" and isinstance(x.shape[-1], int))
    # Folded into the weights, a large factor would overflow them.
    factor = d.case.choice([2, 1e20]) if x.dtype != np.float16 else 2
    weights = d.constant(d.case.array([x.shape[-1], d.size(changing=0)]) * factor / (x.shape[-1] + 1), x.dtype)
    y = d.node("MatMul", d.node("Div", x, d.constant(factor, x.dtype)), weights)
    return d.node("Div", d.node("Mul", y, d.constant(factor, x.dtype)), d.constant(factor, x.dtype))


def attention(d, x):
    """`x` is the keys, so that they may be spoiled or empty. The first is never hidden."""
    _require(x.rank > 1 and x.dtype.kind == "f" and isinstance(x.shape[-2], int) and x.shape[-2])
    *batch, size, keys = x.shape
    queries = d.input([*batch, d.size(), size], x.dtype, spoil=False)
    is_seen = d.input([keys], bool, lambda own, _: (d.case.generator.random(own) < 0.4) | (np.arange(own[0]) == 0))
    scores = d.node("Mul", d.node("MatMul", queries, x), d.constant(1 / size, x.dtype))
    hidden = d.constant(d.case.choice([-np.inf, np.finfo(np.float16).min]), x.dtype)

    def softmax(x):
        powers = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
        return powers / powers.sum(-1, keepdims=True)

    weights = d.node("Softmax", d.node("Where", is_seen, scores, hidden), meaning=softmax)
    return d.node("MatMul", weights, d.input([*batch, keys, d.size(changing=0)], x.dtype, spoil=False))


def _require_images(x, least):
    _require(x.rank == 4 and isinstance(x.shape[1], int) and min(map(x.least, range(4))) > 0)
    _require(min(x.least(2), x.least(3)) >= least)


def _filters(d, x, *shape):
    return d.constant(d.case.array(shape) / math.sqrt(math.prod(shape[1:])), x.dtype)


def conv(d, x):
    _require_images(x, 1)
    weights = _filters(d, x, d.case.choice([5, 16, 32]), x.shape[1], 3, 3)
    return d.node("Conv", x, weights, pads=[1] * 4, strides=[d.case.choice([1, 1, 1, 2])] * 2)


def conv_transpose(d, x):
    _require_images(x, 2)
    kernel, strides, dilations = ([d.case.randint(1, most) for _ in range(2)] for most in (4, 3, 2))
    weights = _filters(d, x, x.shape[1], d.case.choice([1, 4, 16]), *kernel)
    return d.node("ConvTranspose", x, weights, strides=strides, dilations=dilations, pads=[0, 1, 0, 0])


def roi_align(d, x):
    """The boxes keep away from the edges, where onnxruntime itself multiplies pixels by 0."""
    _require_images(x, 4)
    count, room = d.size((1, 2, 5)), np.array([x.least(3), x.least(2)]) - 2

    def corners(own, _):
        return (np.sort(d.case.generator.random([own[0], 2, 2]), 1) * room + 0.6).reshape(own)

    boxes = d.input([count, 4], x.dtype, corners, spoil=False)
    images = d.input([count], np.int64, lambda own, _: d.case.generator.integers(0, x.least(0), own))
    return d.node("RoiAlign", x, boxes, images, output_height=2, output_width=3, sampling_ratio=d.case.choice([0, 2]))


VIEWS = [transpose, reshape, shuffle, narrow, pad]
MOVES = [concat, arithmetic, negate, select, cast, gather]
STANDALONE = [scatter, running_sum, top_k]
SUMS = [reduce, matmul, attention]
IMAGES = [conv, conv_transpose, roi_align]
ALL = [*VIEWS, *MOVES, *STANDALONE, *SUMS, *IMAGES, sizes, loop]


def chain(d, x, steps, length):
    """The tensors along a chain of steps, as far as they fit."""
    tensors = [x]
    for _ in range(8 * length):
        before = len(d.nodes)
        try:
            y = d.case.choice(steps)(d, tensors[-1])
            _require(max(map(np.size, y.arrays)) <= max(50_000, *map(np.size, x.arrays)))
            tensors.append(y)
        except Unfit:
            del d.nodes[before:]
        if len(tensors) > length:
            break
    return tensors[1:] or [d.node("Identity", x)]
