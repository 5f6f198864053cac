"""Fourier transforms and mel filters. NumPy judges the long transforms, where onnxruntime's errors are too large."""

import numpy as np
import pytest

import clinfer
from tests.cases import assert_close
from tests.models import check_against_onnxruntime, of_node


def _run(nodes, x, opset=20, **weights):
    return clinfer.InferenceSession(of_node(nodes, {"x": x}, opset, **weights)).run(None, {"x": x})[0]


def _complex(x):
    return x.astype(np.float64) @ np.array([1, 1j])[: x.shape[-1]]


def _pairs(z):
    return np.stack([z.real, z.imag], -1)


@pytest.mark.parametrize(
    ("options", "parts"), [("inverse=0", 2), ("inverse=1", 2), ("inverse=0", 1), ("onesided=1", 1)]
)
@pytest.mark.parametrize("opset", [17, 20])
def test_dft_attributes(case, opset, options, parts):
    axis, feeds = case.choice([1, 2, -2, -3]), [{"x": case.array([n, 8, 8, parts])} for n in (2, 3)]
    nodes = f"y = DFT<{options}, axis={axis}>(x, n)" if opset == 17 else f"y = DFT<{options}>(x, n, axis)"
    check_against_onnxruntime(of_node(nodes, feeds[0], opset, n=case.choice([4, 16]), axis=axis), *feeds)


@pytest.mark.parametrize("length", [1, 7, 67, 400, 521, 2 * 523, 8192])
def test_each_way_to_factor_a_length(case, length):
    x = case.array([3, length, case.choice([1, 2])])
    assert_close(_run("y = DFT(x)", x), _pairs(np.fft.fft(_complex(x))))


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_precisions(case, schedule, dtype):
    x = case.array([2, 90, 2], dtype)
    found = _run("y = DFT<inverse=1>(x)", x)
    assert found.dtype == dtype
    assert_close(found, _pairs(np.fft.ifft(_complex(x))))


@pytest.mark.parametrize(("bins", "length"), [(6, None), (6, 11), (6, 6), (6, 15), (101, 200)])
def test_a_real_signal_from_half_its_spectrum(case, bins, length):
    x = case.array([2, bins, 2])
    found = _run(f"y = DFT<inverse=1, onesided=1>(x{', n' if length else ''})", x, n=length or 0)
    assert_close(found, np.fft.irfft(_complex(x), length)[..., None])


@pytest.mark.parametrize(("inputs", "onesided"), [("window", 1), (", length", 1), ("window, length", 0)])
def test_stft(case, inputs, onesided):
    feeds = [{"x": case.array([2, size, 1])} for size in (50, 77)]
    nodes = f"y = STFT<onesided={onesided}>(x, step, {inputs})"
    model = of_node(nodes, feeds[0], step=case.randint(1, 20), window=case.array([16]), length=16)
    check_against_onnxruntime(model, *feeds)


@pytest.mark.parametrize("parts", [1, 2])
def test_stft_of_long_frames(case, parts):
    x, window = case.array([2, 1000, parts]), case.array([400])
    frames = np.lib.stride_tricks.sliding_window_view(_complex(x), 400, 1)[:, ::160]
    found = _run(f"y = STFT<onesided={2 - parts}>(x, step, window)", x, step=160, window=window)
    assert_close(found, _pairs(np.fft.rfft(frames.real * window) if parts == 1 else np.fft.fft(frames * window)))


@pytest.mark.parametrize(("bands", "length", "rate"), [(8, 16, 8192), (80, 400, 16000), (40, 1024, 22050)])
def test_mel_weight_matrix(case, bands, length, rate):
    feeds = [{"low": np.array(case.uniform(0, 300), "f4"), "high": np.array(rate / n, "f4")} for n in (2, 3)]
    nodes = "y = MelWeightMatrix(bands, length, rate, low, high)"
    check_against_onnxruntime(of_node(nodes, feeds[0], bands=bands, length=length, rate=rate), *feeds)


@pytest.mark.parametrize(
    ("nodes", "parts", "message"),
    [
        ("y = DFT(x)", 3, "last axis has size 1"),
        ("y = DFT(x, , two)", 2, "cannot be transformed"),
        ("y = DFT<onesided=1>(x)", 2, "needs a real input"),
        ("y = DFT(x, zero)", 1, "must be positive"),
        ("y = STFT(x, two, , nine)", 1, "do not fit"),
    ],
)
def test_errors_name_the_cause(case, nodes, parts, message):
    with pytest.raises(clinfer.Error, match=message):
        _run(nodes, case.array([1, 8, parts]), zero=0, two=2, nine=9)
