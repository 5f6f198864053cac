"""Quantised operators against onnxruntime, which is told not to saturate its products of bytes."""

import numpy as np
import onnx
import onnxruntime
import pytest

import clinfer
from clinfer.codegen import capabilities
from clinfer.runtime.weights import Weights
from tests.cases import assert_close
from tests.graphs import random_window
from tests.models import of_node

_BYTES = ["uint8", "int8"]
_PAIRS = [("uint8", "uint8"), ("uint8", "int8"), ("int8", "int8")]


def _check(nodes, all_feeds, opset=21, **weights):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")
    model = of_node(nodes, all_feeds[0], opset, **weights)
    session, peer = clinfer.InferenceSession(model), onnxruntime.InferenceSession(model.SerializeToString(), options)
    for feeds in all_feeds:
        (found,), (wanted,) = session.run(None, feeds), peer.run(None, feeds)
        assert found.dtype == wanted.dtype
        assert_close(found, wanted)


def _codes(case, shape, dtype):
    limits = np.iinfo(dtype)
    return np.asarray(case.generator.integers(limits.min, limits.max, shape, endpoint=True), dtype)


def _scales(case, shape=()):
    return np.asarray(case.generator.uniform(0.01, 0.03, shape), np.float32)


def _geometry(window, groups):
    attributes = {"strides": window.strides, "dilations": window.dilations, "pads": window.before + window.after}
    return ", ".join([f"group={groups}", *(f"{name}={list(each)}" for name, each in attributes.items())])


def _images(case, channels, rank, dtype):
    return [{"x": _codes(case, [n, channels, *(case.randint(5, 9) for _ in range(rank))], dtype)} for n in (2, 3)]


@pytest.fixture
def uploads(monkeypatch):
    """The size in bytes of each constant that reaches the device."""
    sizes, upload = [], Weights.compute

    def record(self, value):
        buffer = upload(self, value)
        sizes.append(buffer.size)
        return buffer

    monkeypatch.setattr(Weights, "compute", record)
    return sizes


@pytest.mark.parametrize("dtype", [*_BYTES, "uint16", "int16"])
@pytest.mark.parametrize(
    ("attributes", "shape"), [("", ()), ("<axis=-1>", (7,)), ("<axis=2, block_size=3>", (2, 5, 3))]
)
def test_quantize_and_dequantize(case, dtype, attributes, shape):
    parameters = {"s": _scales(case, shape), "z": _codes(case, shape, dtype)}
    _check(f"y = QuantizeLinear{attributes}(x, s, z)", [{"x": case.array([2, 5, 7])}], **parameters)
    _check(f"y = DequantizeLinear{attributes}(x, s, z)", [{"x": _codes(case, [2, 5, 7], dtype)}], **parameters)


@pytest.mark.parametrize(("attributes", "opset"), [("", 10), ("", 13), ("<output_dtype=3>", 21)])
def test_ties_round_to_even_and_extremes_saturate(attributes, opset):
    x = np.array([-1e6, -2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 126.5, 254.5, 1e6], np.float32)
    _check(f"y = QuantizeLinear{attributes}(x, s)", [{"x": x}], opset, s=np.float32(1))


@pytest.mark.seeds(16)
@pytest.mark.parametrize(("rank", "groups", "channels"), [(1, 1, 3), (2, 1, 36), (2, 2, 6), (2, 4, 1), (3, 1, 2)])
@pytest.mark.sampled
def test_conv_integer(case, schedule, rank, groups, channels):
    window, filters = random_window(case, [5] * rank), groups * case.choice([1, 5])
    feeds = [each | {"xz": _codes(case, (), "uint8")} for each in _images(case, groups * channels, rank, "uint8")]
    weights = {"w": _codes(case, [filters, channels, *window.kernel], "uint8"), "wz": _codes(case, (), "uint8")}
    _check(f"y = ConvInteger<{_geometry(window, groups)}>(x, w, xz, wz)", feeds, **weights)


@pytest.mark.parametrize(("x_type", "w_type"), _PAIRS)
@pytest.mark.parametrize(("groups", "channels"), [(1, 9), (6, 1)])
def test_qlinear_conv(case, x_type, w_type, groups, channels):
    window = random_window(case, [5, 5])
    # Weights of seven bits, since onnxruntime's precise mode leaves some convolutions to saturate.
    weights = {"w": _codes(case, [6, channels, *window.kernel], w_type) // 2, "ws": _scales(case, [6])}
    weights |= {"xs": _scales(case), "xz": _codes(case, (), x_type), "wz": np.full(6, 50 * (w_type == "uint8"), w_type)}
    weights |= {"ys": np.float32(0.25), "yz": _codes(case, (), x_type), "b": case.array([6], "int32") * 300}
    nodes = f"y = QLinearConv<{_geometry(window, groups)}>(x, xs, xz, w, ws, wz, ys, yz, b)"
    _check(nodes, _images(case, groups * channels, 2, x_type), **weights)


@pytest.mark.parametrize(("x_type", "w_type"), _PAIRS)
@pytest.mark.parametrize("per_column", [(), (11,)])
@pytest.mark.sampled
def test_quantised_products(case, x_type, w_type, per_column):
    feeds = [{"x": _codes(case, [2, rows, 13], x_type)} for rows in (3, 6)]
    weights = {"w": _codes(case, [13, 11], w_type) // 2, "ws": _scales(case, per_column), "b": case.array([11])}
    weights |= {"wz": _codes(case, per_column, w_type), "xs": _scales(case), "xz": _codes(case, (), x_type)}
    _check("y = QLinearMatMul(x, xs, xz, w, ws, wz, ys, xz)", feeds, ys=np.float32(0.25), **weights)
    _check("y = com.microsoft.MatMulIntegerToFloat(x, w, xs, ws, xz, wz, b)", feeds, **weights)
    _check("y = com.microsoft.DynamicQuantizeMatMul(x, w, ws, wz, b)", [{"x": case.array([2, 3, 13])}], **weights)


@pytest.mark.parametrize("dtype", _BYTES)
@pytest.mark.parametrize(
    ("layer", "x_shape", "w_shape", "axis"),
    [
        ("y = MatMul(a, v)", (2, 5, 64), (64, 128), 1),
        ("y = Gemm<transB=1, alpha=0.5>(a, v, b)", (1, 64), (128, 64), 0),
        ("t = Transpose(v) y = MatMul(a, t)", (64,), (128, 64), 0),
        ("y = Conv<pads=[1, 0, 2, 1], group=2>(a, v, b)", (2, 32, 5, 6), (128, 16, 2, 2), 0),
    ],
)
def test_dequantised_weights_stay_bytes(case, uploads, dtype, layer, x_shape, w_shape, axis):
    weights = {"w": _codes(case, w_shape, dtype), "ws": _scales(case, [128]), "wz": _codes(case, [128], dtype)}
    weights |= {"xs": _scales(case), "xz": _codes(case, (), dtype), "b": case.array([128])}
    nodes = f"a = DequantizeLinear(x, xs, xz) v = DequantizeLinear<axis={axis}>(w, ws, wz) {layer}"
    _check(nodes, [{"x": _codes(case, x_shape, dtype)}], **weights)
    assert weights["w"].nbytes <= max(uploads) < 2 * weights["w"].nbytes


@pytest.mark.parametrize(
    ("nodes", "scales"),
    [
        ("t = Transpose<perm=[0, 2, 1]>(a) y = MatMul(a, t)", ()),
        ("v = DequantizeLinear<axis=0>(w, ws) y = MatMul(a, v)", (12,)),  # the scale varies along the sum
        ("v = DequantizeLinear<axis=0, block_size=4>(w, ws) y = MatMul(a, v)", (3, 9)),
        ("v = DequantizeLinear<axis=1, block_size=3>(w, ws) y = MatMul(a, v)", (12, 3)),
    ],
)
def test_other_dequantised_products(case, nodes, scales):
    feeds = [
        {"x": _codes(case, [2, rows, 12], "int8"), "xs": _scales(case), "xz": np.array(rows, "i1")} for rows in (3, 7)
    ]
    _check(f"a = DequantizeLinear(x, xs, xz) {nodes}", feeds, w=_codes(case, [12, 9], "int8"), ws=_scales(case, scales))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = QuantizeLinear(x, three)", r"the scale has shape \[3\], but \[4\] is needed"),
        ("y = QuantizeLinear<block_size=2>(x, three)", r"but \[2, 2\] is needed"),
        (f"y = QuantizeLinear<output_dtype={onnx.TensorProto.INT8}>(x, one, zero)", "the zero point is uint8"),
        ("y = DequantizeLinear(x, one, zero)", "one type"),
    ],
)
def test_parameters_that_do_not_fit(case, nodes, message):
    feeds = {"x": case.array([2, 4])}
    model = of_node(nodes, feeds, 21, three=_scales(case, [3]), one=_scales(case), zero=np.uint8(0))
    with pytest.raises(clinfer.Error, match=message):
        clinfer.InferenceSession(model).run(None, feeds)


@pytest.mark.parametrize("dtype", _BYTES)
@pytest.mark.parametrize(
    "node",
    [
        "QLinearAdd(x, s, z, other, t, z, wide, z)",
        "QLinearMul(x, s, z, other, t, z, wide, z)",
        "QLinearSigmoid(x, s, z, t, z)",
        "QLinearLeakyRelu<alpha=0.3>(x, s, z, t, z)",
        "QLinearGlobalAveragePool<channels_last=0>(x, s, z, t, z)",
        "QLinearGlobalAveragePool<channels_last=1>(x, s, z, t, z)",
        "QLinearAveragePool<kernel_shape=[2, 3], pads=[1, 1, 0, 1], channels_last=1>(x, s, z, t, z)",
        "QLinearSoftmax<axis=1, opset=13>(x, wide, z, step, lowest)",
        "QLinearConcat<axis=1>(t, z, x, s, z, other, t, z)",
        "QLinearWhere(choice, x, s, z, other, t, z, t, z)",
    ],
)
def test_layers_between_codes(case, dtype, node):
    feeds = {name: _codes(case, [2, 3, 4, 5], dtype) for name in ("x", "other")} | {"choice": case.array([5], bool)}
    weights = {
        "s": _scales(case),
        "t": _scales(case),
        "wide": _scales(case) * np.float32(4),
        "z": _codes(case, (), dtype),
    }
    weights |= {"step": np.float32(1 / 256), "lowest": np.array(np.iinfo(dtype).min, dtype)}
    _check(f"y = com.microsoft.{node}", [feeds], **weights)


@pytest.mark.parametrize("output", ["", ", ys, xz"])
def test_quantized_gemm(case, output):
    weights = {"w": _codes(case, [6, 9], "uint8"), "ws": _scales(case, [6]), "wz": _codes(case, [6], "uint8")}
    weights |= {"xs": _scales(case), "xz": _codes(case, (), "uint8"), "c": case.array([6], "int32") * 300}
    nodes = f"y = com.microsoft.QGemm<transB=1, alpha=0.5>(x, xs, xz, w, ws, wz, c{output})"
    _check(nodes, [{"x": _codes(case, [4, 9], "uint8")}], ys=np.float32(0.25), **weights)


@pytest.mark.parametrize("layer", ["Conv<group=8, pads=[1, 1, 1, 1]>", "ConvTranspose<group=8, strides=[2, 2]>"])
def test_dequantised_filters_of_one_channel(case, layer):
    weights = {"w": _codes(case, [8, 1, 3, 3], "int8"), "ws": _scales(case, [8])}
    nodes = f"a = DequantizeLinear(x, xs, xz) v = DequantizeLinear<axis=0>(w, ws) y = {layer}(a, v)"
    _check(nodes, _images(case, 8, 2, "uint8"), xs=_scales(case), xz=np.uint8(100), **weights)


def test_half_precision_scales_do_not_overflow_the_sums(case):
    feeds, w = {"x": _codes(case, [3, 64], "uint8")}, _codes(case, [64, 32], "uint8")
    model = of_node(
        "a = DequantizeLinear(x, s) v = DequantizeLinear(w, s) y = MatMul(a, v)", feeds, w=w, s=np.float16(2**-7)
    )
    (found,) = clinfer.InferenceSession(model).run(None, feeds)
    np.testing.assert_array_equal(found, (feeds["x"].astype(int) @ w / 2**14).astype("f2"), strict=True)


@pytest.mark.parametrize("channels", [512, 192, 64, 36, 3])
@pytest.mark.sampled
def test_bytes_widened_in_stretches(channels, monkeypatch):
    """As a CPU without VNNI does: several stretches of each tap, one, or none."""
    monkeypatch.setenv("CLINFER_SCHEDULE", "cpu")
    monkeypatch.setattr(capabilities, "VECTOR_DOTS", ())
    generator = np.random.default_rng(channels)
    x = generator.integers(0, 256, (1, channels, 3, 5)).astype(np.uint8)
    w = generator.integers(-128, 128, (37, channels, 3, 3)).astype(np.int8)
    x[:, :, 0], w[0] = 255, -128  # which would saturate sums of 16 bits
    session = clinfer.InferenceSession(of_node("y = ConvInteger<pads = [1, 1, 1, 1]>(x, w)", {"x": x}, w=w))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x[0], [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2))
    assert np.array_equal(session.run(None, {"x": x})[0][0], np.einsum("chwij,ocij->ohw", windows, w, dtype=np.int64))
    assert any("int widened[" in code.source for code in session._workspace._programs.kept) == (channels % 64 == 0)
