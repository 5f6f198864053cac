"""Operators against onnxruntime. Each model runs at two sizes, so that its shape rules are checked symbolically too."""

import numpy as np
import pytest

from tests.graphs import random_window
from tests.models import check_against_onnxruntime, of_node

_ON_ONE_TENSOR = [
    "a = Abs(x) b = Sqrt(a) c = Log(b) d = Exp(x) e = Reciprocal(d) f = Sum(c, e, x) y = Mean(f, x)",
    "a = Tanh(x) b = Erf(x) c = Sin(x) d = Cos(x) e = Max(a, b) y = Min(c, d, e)",
    "a = Floor(x) b = Ceil(x) c = Round(x) d = Sub(a, b) y = Mul(c, d)",
    "a = Relu(x) b = Sigmoid(x) c = Softplus(x) d = LeakyRelu<alpha=0.3>(x) e = PRelu(x, two) y = Sum(a, b, c, d, e)",
    "a = HardSigmoid<alpha=0.4>(x) b = HardSwish(x) c = Clip(x, , two) d = Dropout(x) y = Sum(a, b, c, d)",
    "a = Pow(x, two) b = Pow(two, x) y = Div(a, b)",
    "a = Less(x, two) n = Neg(x) b = GreaterOrEqual(n, x) c = Xor(a, b) d = Not(c) y = Where(d, x, two)",
    "a = Softmax<axis=1>(x) b = LogSoftmax(x) y = Add(a, b)",
    "y = ReduceMean(x, last)",
    "y = ReduceL2<keepdims=0>(x, last)",
    "y = ReduceProd(x, one)",
    "y = ReduceMin(x)",
    "y = ArgMax<axis=1, keepdims=0>(x)",
    "y = ArgMin<axis=-1, select_last_index=1>(x)",
    "a = GlobalAveragePool(x) b = GlobalMaxPool(x) y = Concat<axis=1>(a, b)",
    "y = BatchNormalization(x, channels, channels, channels, channels)",
    "y = InstanceNormalization<epsilon=0.01>(x, channels, channels)",
    "t = Transpose<perm=[0, 2, 3, 1]>(x) y = LayerNormalization<epsilon=0.01>(t, channels, channels)",
    "t = Transpose<perm=[0, 1, 3, 2]>(x) y = MatMul(x, t)",
    "f = Flatten<axis=2>(x) y = Gemm<transB=1, alpha=0.5, beta=2.0>(f, f, two)",
    "s = Shape<end=2>(x) t = Concat<axis=0>(s, last) r = Reshape(x, t) u = Unsqueeze(r, one) y = Squeeze(u, one)",
    "s = Shape(x) a = ConstantOfShape<value=float[1] {3}>(s) b = Expand(two, s) y = Add(a, b)",
    "n = Size(x) step = Squeeze(one) y = Range(step, n, step)",
    "repeats = Concat<axis=0>(one, one, one, one) twice = Add(repeats, repeats) y = Tile(x, twice)",
    "y = Slice(x, one, last, last)",
    "y = Slice(x, last, one, last, last)",
    "a, y = Split<axis=3, num_outputs=2>(x)",
    "y = Gather<axis=3>(x, pads)",
    "i = ArgMax<axis=2>(x) y = GatherElements<axis=2>(x, i)",
    "y = Pad(x, pads, two)",
    *(f'y = Pad<mode="{mode}">(x, pads)' for mode in ("edge", "reflect", "wrap")),
    'y = Resize<mode="nearest">(x, , doubled)',
    'y = Resize<mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , uneven)',
    'y = Resize<mode="linear">(x, , uneven)',
    'y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , doubled)',
    "y = Cast<to=7>(x)",
    "v, y = TopK<axis=2, largest=0>(x, one)",
    "k = Shape<start=-1>(x) y, i = TopK(x, k)",
    "v, i = TopK(x, one) n = Neg(v) y = ScatterElements<axis=-1>(x, i, n)",
    "v, i = TopK(x, one) j = Concat<axis=3>(i, i) u = Concat<axis=3>(v, v) "
    'y = ScatterElements<axis=3, reduction="add">(x, j, u)',
    'y = Einsum<equation="bcij,bckj->cbik">(x, x)',
    'y = Einsum<equation="...ij, ...kj">(x, x)',
    'a = Einsum<equation="bcij,bdij,c->cd">(x, x, channels) y = Einsum<equation="ii->i">(a)',
    'y = Einsum<equation="bcij,d->jd">(x, channels)',
    "y, scale, zero = DynamicQuantizeLinear(x)",
    "q, scale, zero = DynamicQuantizeLinear(x) t = Transpose<perm=[0, 1, 3, 2]>(q) y = MatMulInteger(q, t, zero, zero)",
]
_CONSTANTS = {
    "two": np.float32(2),
    "one": np.array([1]),
    "last": np.array([-1]),
    "channels": np.array([0.5, 1, 2], np.float32),
    "pads": np.array([0, 0, 1, 2, 0, 0, 2, 0]),
    "doubled": np.array([1, 1, 2, 2], np.float32),
    "uneven": np.array([1, 1, 1.5, 0.75], np.float32),
}


@pytest.mark.parametrize("nodes", _ON_ONE_TENSOR)
@pytest.mark.sampled
def test_on_one_tensor(case, nodes):
    first, second = ({"x": case.array(shape)} for shape in [(2, 3, 5, 7), (4, 3, 6, 9)])
    check_against_onnxruntime(of_node(nodes, first, **_CONSTANTS), first, second)


def _geometry(window, **others):
    attributes = {"kernel_shape": window.kernel, "strides": window.strides, "dilations": window.dilations}
    attributes |= {"pads": window.before + window.after} | others
    return ", ".join(f"{name}={list(each) if isinstance(each, tuple) else each}" for name, each in attributes.items())


def _images(case, channels, rank):
    return [{"x": case.array([2, channels, *(case.randint(5, 9) for _ in range(rank))])} for _ in range(2)]


@pytest.mark.seeds(24)
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
def test_convolutions(case, operator, rank):
    groups, window = case.choice([1, 2]), random_window(case, [5] * rank)
    extra = {} if operator == "Conv" else {"output_padding": tuple(case.randrange(n) for n in window.strides)}
    weights = case.array([3 * groups, 3, *window.kernel])
    feeds = _images(case, 3 * groups, rank)
    nodes = f"y = {operator}<{_geometry(window, group=groups, **extra)}>(x, w, b)"
    check_against_onnxruntime(of_node(nodes, feeds[0], w=weights, b=case.array([3 * groups])), *feeds)


@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("padding", ["SAME_UPPER", "SAME_LOWER", "VALID"])
def test_automatic_pads(case, operator, padding):
    feeds = _images(case, 2, 2)
    nodes = f'y = {operator}<auto_pad="{padding}", strides=[2, 3]>(x, w)'
    check_against_onnxruntime(of_node(nodes, feeds[0], w=case.array([2, 2, 3, 4])), *feeds)


@pytest.mark.seeds(24)
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
def test_pooling(case, operator, rank):
    window = random_window(case, [5] * rank)
    pads = tuple(min(pad, taps - 1) for pad, taps in zip(window.before + window.after, window.kernel * 2, strict=True))
    options = {"ceil_mode": case.randrange(2)} | (
        {"count_include_pad": case.randrange(2)} if "Average" in operator else {}
    )
    feeds = _images(case, 3, rank)
    check_against_onnxruntime(
        of_node(f"y = {operator}<{_geometry(window, pads=pads, **options)}>(x)", feeds[0]), *feeds
    )
