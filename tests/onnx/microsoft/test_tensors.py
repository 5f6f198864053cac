"""Small operators: those of diffusion models, of old exports, and of text pipelines."""

import numpy as np
import pytest

import clinfer
from tests.cases import assert_close
from tests.models import check_against_onnxruntime, of_node, parse
from tests.onnx.microsoft.models import check, check_spelled_out, run


@pytest.mark.parametrize(
    ("nodes", "outputs"),
    [
        ("y = ms.TransposeMatMul<transA=1>(x, x)", "y"),
        ("y = ms.Trilu<upper=0>(x)", "y"),
        ("y = ms.Inverse(x)", "y"),
        ("y = ms.ExpandDims(x, back)", "y"),
        ("y = ms.UnfoldTensor<dim=2, size=2, step=2>(x)", "y"),
        ('y = ms.Pad<mode="edge">(x, pads)', "y"),
        ("y = ms.GatherND(x, places)", "y"),
        ("y = ms.Range(back, five)", "y"),
        ("r = Round(x) f = Reshape(r, flat) y, i, n = ms.Unique(f)", "y i n"),
        ("g = Reshape(x, pairs) y = ms.GridSample(x, g)", "y"),
        ("t = Transpose<perm=[1, 0, 2, 3]>(x) y = ms.ConvTransposeWithDynamicPads<strides=[2, 1]>(x, t, margins)", "y"),
        ("y = ms.CropAndResize<extrapolation_value=7.0>(x, boxes, images, size)", "y"),
        ('y = ms.CropAndResize<mode="nearest">(x, boxes, images, size)', "y"),
        ('f = Flatten(x) y = ms.CDist<metric="euclidean">(f, rows)', "y"),
        ("g = ReduceMax(x, flat) y = ms.GatedAdd(x, x, g)", "y"),
        ("y = ms.ScaledSiLU<alpha=0.5>(x)", "y"),
        ("s = Sin(x) y = ms.GatedRMSNorm(x, gain, s)", "y"),
        ("s = Cast<to=5>(x) y = ms.MatMulInteger16(s, s)", "y"),
        ("b = Cast<to=3>(x) y = ms.NhwcMaxPool<kernel_shape=[2, 2]>(b)", "y"),
        ("b = Cast<to=3>(x) y = ms.QLinearConv<channels_last=1>(b, one, zero, filters, one, zero, one, zero)", "y"),
        ("i = Cast<to=6>(x) y = ms.MurmurHash3<positive=0, seed=7>(i)", "y"),
    ],
)
@pytest.mark.sampled
def test_against_onnxruntime(case, nodes, outputs):
    weights = {"back": np.int32(-2), "five": np.int32(5), "pads": [0, 0, 1, 2, 0, 1, 0, 1], "places": [[1, 2], [0, 1]]}
    weights |= {"flat": [-1], "pairs": [2, -1, 4, 2], "margins": [1, 0, 0, 2], "rows": case.array([3, 48])}
    weights |= {"boxes": np.float32([[0.1, 0.2, 0.9, 0.6], [-0.2, 0.7, 1.1, 0.1]]), "images": np.int32([1, 0])}
    weights |= {"size": np.int32([3, 2]), "gain": case.array([2]), "one": np.float32(1), "zero": np.int8(0)}
    weights |= {"filters": case.generator.integers(-3, 4, [5, 4, 2, 2], np.int8)}
    check(nodes, [{"x": 2 * case.array([2, 3, 4, 4]) + 5 * np.eye(4, dtype=np.float32)[::-1]}], outputs, **weights)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = ImageScaler<scale=2.0, bias=[1.0, 2.0]>(x)",
        "y = Crop<border=[1, 0, 2, 1]>(x)",
        "y = Crop<border=[1, 2, 0, 0], scale=[2, 3]>(x)",
        "a = Affine<alpha=2.0, beta=1.0>(x) b = Scale<scale=0.3>(a) y = ScaledTanh<alpha=2.0, beta=0.5>(b)",
        "a = ParametricSoftplus<alpha=2.0, beta=0.5>(x) y = DynamicSlice(a, start, end)",
    ],
)
def test_what_onnx_dropped(case, nodes):
    feeds = {"x": case.array([2, 2, 4, 5])}
    check_against_onnxruntime(of_node(nodes, feeds, 8, start=[1], end=[2]), feeds)


NORM = """t = Transpose<perm=[0, 3, 1, 2]>(s) r = Reshape(t, groups)
    n = InstanceNormalization<epsilon=0.1>(r, ones, zeros)
    shape = Shape(t) w = Reshape(n, shape) back = Transpose<perm=[0, 2, 3, 1]>(w) m = Mul(back, g) z = Add(m, h)"""


@pytest.mark.parametrize(
    ("nodes", "plain"),
    [
        ("y = ms.GroupNorm<groups=2, activation=0, epsilon=0.1>(x, g, h)", f"s = Identity(x) {NORM} y = Identity(z)"),
        (
            "y, s = ms.SkipGroupNorm<groups=2, activation=1, epsilon=0.1>(x, g, h, skip, h)",
            f"k = Reshape(skip, wide) s = Sum(x, k, h) {NORM} y = ms.QuickGelu<alpha=1.0>(z)",
        ),
        (
            "y = ms.NhwcConv<pads=[1, 0, 1, 0]>(x, x)",
            "t = Transpose<perm=[0, 3, 1, 2]>(x) c = Conv<pads=[1, 0, 1, 0]>(t, t) y = Transpose<perm=[0, 2, 3, 1]>(c)",
        ),
        ("y = ms.BiasAdd(x, g, x)", "y = Sum(x, g, x)"),
        ("y = ms.BiasSplitGelu(x, g)",
         "s = Add(x, g) a, b = Split<axis=3, num_outputs=2>(s) c = ms.Gelu(b) y = Mul(a, c)"),
        ("y = ms.GemmFastGelu(x, square, g)", "p = MatMul(x, square) y = ms.FastGelu(p, g)"),
        ("y = ms.BiasSoftmax<axis=3, is_inner_broadcast=1>(x, skip)",
         "k = Reshape(skip, wide) s = Add(x, k) y = Softmax(s)"),
        ("y = ms.BiasSoftmax<axis=3, is_inner_broadcast=0>(x, g)", "s = Add(x, g) y = Softmax(s)"),
        (
            "a = ReduceMax<keepdims=0>(x, second) y, z = ms.GemmaRotaryEmbedding(a, x, g, x, x)",
            "a = ReduceMax(x, second) c = Cos(a) s = Sin(a) p = Mul(x, c) q = Mul(g, s) y = Add(p, q)",
        ),
    ],
)  # fmt: skip
@pytest.mark.sampled
def test_what_onnxruntime_has_only_on_a_gpu(case, nodes, plain):
    weights = {
        name: case.array(shape) for name, shape in {"g": [6], "h": [6], "skip": [2, 6], "square": [6, 6]}.items()
    }
    weights |= {"groups": [0, 2, -1], "ones": np.ones(2, "f"), "zeros": np.zeros(2, "f"), "wide": [2, 1, 1, 6]}
    check_spelled_out(nodes, plain, {"x": case.array([2, 3, 4, 6])}, second=[1], **weights)


def test_a_gated_position_bias(case):
    shapes = {"q": [2, 3, 8], "b": [8], "p": [1, 2, 3, 3], "w": [4, 6], "c": [6], "a": [1, 2, 1, 1]}
    q, b, p, w, c, a = (feeds := {name: case.array(shape) for name, shape in shapes.items()}).values()
    gates = 1 / (1 + np.exp(-((q + b).reshape(2, 3, 2, 4).swapaxes(1, 2) @ w + c).reshape(2, 2, 3, 2, 3).sum(-1)))
    (found,) = run("y = ms.GatedRelativePositionBias<num_heads=2>(q, b, p, w, c, a)", feeds)
    assert_close(found, (gates[..., :1] * (gates[..., 1:] * a - 1) + 2) * p)


@pytest.mark.parametrize(
    "attributes",
    ['separators=[" ", "[,;]"], mincharnum=2, mark=1', 'tokenexp="a|ab|[c-zé]+", mincharnum=1, mark=0',
     'separators=[""], mincharnum=1, mark=0', 'tokenexp="Q", mincharnum=1, mark=1'],
)  # fmt: skip
def test_tokens_and_their_hashes(attributes):
    texts = np.array([["ab cde,f;gh", ""], ["café au lait", "x"]], object)
    check(f'y = ms.Tokenizer<{attributes}, pad_value="#">(x) h = ms.MurmurHash3(x)', [{"x": texts}], "y h")


def test_a_file_for_one_cpu_names_its_cause():
    model = parse("(float[1] x) => (float[1] y)", "y = com.microsoft.nchwc.ReorderInput(x)")
    with pytest.raises(clinfer.Error, match="use the original model"):
        clinfer.InferenceSession(model)
