"""Fourier transforms and mel filters."""

from clinfer.errors import InputError
from clinfer.frontends.onnx.registry import Ints, Sizes, operator
from clinfer.frontends.onnx.tensors import element_type
from clinfer.ir.dtypes import FLOAT64
from clinfer.ir.indexing import axes_of
from clinfer.ir.sizes import show
from clinfer.ir.value import Value, apply, iota, require_shape, where
from clinfer.ir.views import move_axis, narrow, pad_axis
from clinfer.nn import fourier
from clinfer.nn.activations import relu
from clinfer.nn.interpolation import unsqueezed, working_type

_MEL_CORNER_HERTZ = 700  # the scale is about linear below this, and logarithmic above


@operator("DFT", since=20)
def dft(
    x: Value, dft_length: Ints | None = None, axis: Ints | None = None, *, inverse: int = 0, onesided: int = 0
) -> Value:
    x, (given,) = _as_signal(x), axis or [-2]
    along, last = x.axis(given), x.rank - 2
    if along > last:
        raise InputError("the last axis holds the real and imaginary parts, and cannot be transformed")
    if onesided and x.shape[-1] != (2 if inverse else 1):
        raise InputError(f"a one-sided {'inverse needs a complex' if inverse else 'transform needs a real'} input")
    size, is_from_half = x.shape[along], inverse and onesided
    (length,) = dft_length or [2 * (int(size) - 1) if is_from_half else int(size)]
    if length < 1:
        raise InputError(f"the transform's length must be positive, but is {length}")
    signal = move_axis(x, along, last).cast(working_type(x.dtype))
    signal = pad_axis(signal, last, 0, (length // 2 + 1 if is_from_half else length) - size)
    if is_from_half:
        y = fourier.real_from_half(signal, length)
    elif inverse:
        y = fourier.transform(signal, 1, length) / length
    else:
        y = fourier.transform(signal, -1, length // 2 + 1 if onesided else length)
    return move_axis(y.cast(x.dtype), last, along)


@operator("DFT", since=17)
def dft_with_fixed_axis(x: Value, dft_length: Ints | None = None, *, axis: int = 1, **options: int) -> Value:
    return dft(x, dft_length, [axis], **options)


@operator("STFT", since=17)
def stft(
    x: Value, frame_step: Ints, window: Value | None = None, frame_length: Ints | None = None, *, onesided: int = 1
) -> Value:
    x = _as_signal(unsqueezed(x) if x.rank == 2 else x)  # PyTorch exports real signals without their last axis
    if x.rank != 3:
        raise InputError(f"the signal needs rank 3, but has shape {show(x.shape)}")
    (batch, size, parts), (step,) = x.shape, frame_step
    (length,) = frame_length or [int(size if window is None else window.size)]
    if step < 1 or length < 1 or length > size:
        raise InputError(f"frames of {length} in steps of {step} do not fit a signal of shape {show(x.shape)}")
    shape = batch, (size - length) // step + 1, length, parts
    row, frame, sample, part = axes_of(shape)
    frames = x.reindex(shape, [row, frame * step + sample, part]).cast(working_type(x.dtype))
    if window is not None:
        require_shape(window, [length], "the window")
        frames = frames * window.reshape([length, 1]).cast(frames.dtype)
    return fourier.transform(frames, -1, length // 2 + 1 if onesided else length).cast(x.dtype)


def _as_signal(x: Value) -> Value:
    if x.rank < 2 or int(x.shape[-1]) not in (1, 2):
        raise InputError(f"a signal's last axis has size 1 if it is real and 2 if complex, not shape {show(x.shape)}")
    return x.reshape([*x.shape[:-1], int(x.shape[-1])])


@operator("MelWeightMatrix", since=17)
def mel_weight_matrix(
    num_mel_bins: Sizes, dft_length: Sizes, sample_rate: Value, lower_edge_hertz: Value, upper_edge_hertz: Value,
    *, output_datatype: int = 1,
) -> Value:  # fmt: skip
    """Triangles whose corners are rounded down to bins of the spectrum. Double precision decides that rounding."""
    (bands,), (length,) = num_mel_bins, dft_length
    if bands < 0 or length < 0:
        raise InputError("num_mel_bins and dft_length must not be negative")
    # Mels are this logarithm times a constant, which cancels.
    low, high = (
        apply("log1p", each.cast(FLOAT64) / _MEL_CORNER_HERTZ) for each in (lower_edge_hertz, upper_edge_hertz)
    )
    hertz = (apply("exp", low + iota(bands + 2, FLOAT64) * ((high - low) / (bands + 2))) - 1) * _MEL_CORNER_HERTZ
    corners = apply("floor", hertz * (length + 1) / sample_rate.cast(FLOAT64))
    left, peak, right = (narrow(corners, 0, start, bands) for start in range(3))
    at = unsqueezed(iota(length // 2 + 1, FLOAT64))
    slopes = where(at < peak, (at - left) / apply("max", peak - left, 1), (right - at) / apply("max", right - peak, 1))
    return where(apply("equal", at, peak), 1, relu(slopes)).cast(element_type(output_datatype))
