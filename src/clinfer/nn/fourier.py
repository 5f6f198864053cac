"""Discrete Fourier transforms, as matrix products. A last axis of 2 holds complex numbers, and one of 1 real ones."""

import math

import numpy as np

from clinfer.ir import build
from clinfer.ir.dtypes import Array
from clinfer.ir.expr import ceil_div, product
from clinfer.ir.value import Value, constant
from clinfer.ir.views import narrow, pad_axis

_LONGEST_DIRECT = 64  # beyond this, two short products and a pass between them are less work than one long product
_LONGEST_PRIME = 512  # beyond this, so are the two transforms of Bluestein's method


def transform(x: Value, sign: int, bins: int) -> Value:
    """The first `bins` sums of x[j] exp(sign 2 pi i j k / n), for [..., n, 1 or 2]. The result is [..., bins, 2]."""
    *outer, length, parts = x.shape
    length = int(length)
    x = x.reshape([product(outer), length, parts])
    factor = max(each for each in range(1, math.isqrt(length) + 1) if length % each == 0)
    if length <= (_LONGEST_PRIME if factor == 1 else _LONGEST_DIRECT):
        y = _direct(x, length, sign, bins)
    else:
        y = _bluestein(x, length, sign) if factor == 1 else _cooley_tukey(x, factor, length // factor, sign, bins)
    return narrow(y, 1, 0, bins).reshape([*outer, bins, 2])


def real_from_half(x: Value, length: int) -> Value:
    """The real signal [..., length, 1] whose spectrum starts with these `length // 2 + 1` bins."""
    bins, axis = length // 2 + 1, x.rank - 2
    # A bin and its missing mirror image add up to twice the real part of either.
    copies = np.where(2 * np.arange(bins) % length == 0, 1, 2)
    spectrum = pad_axis(x * constant(copies[:, None], x.dtype), axis, 0, length - bins)
    return narrow(transform(spectrum, 1, length), axis + 1, 0, 1) / length


def _direct(x: Value, length: int, sign: int, bins: int) -> Value:
    rows, parts = x.shape[0], int(x.shape[2])
    roots = _roots(sign * np.outer(np.arange(length), np.arange(bins)), length)
    matrix = np.stack([_pairs(roots), _pairs(1j * roots)][:parts], 1).reshape(length * parts, bins * 2)
    return build.matmul(x.reshape([rows, length * parts]), constant(matrix, x.dtype)).reshape([rows, bins, 2])


def _cooley_tukey(x: Value, first: int, second: int, sign: int, bins: int) -> Value:
    """Transforms the columns of each signal, seen as a matrix [first, second], and then its rows."""
    rows, _, parts = x.shape
    columns = transform(x.reshape([rows, first, second, parts]).permute([0, 2, 1, 3]), sign, first)
    turned = _times(columns, _roots(sign * np.outer(np.arange(second), np.arange(first)), first * second))
    needed = ceil_div(bins, first)
    y = transform(turned.permute([0, 2, 1, 3]), sign, needed)
    return y.permute([0, 2, 1, 3]).reshape([rows, needed * first, 2])


def _bluestein(x: Value, length: int, sign: int) -> Value:
    """As 2jk is j^2 + k^2 - (k - j)^2, the transform is a convolution by a chirp, which may have any longer period."""
    period = 1 << (2 * length - 2).bit_length()
    chirp = _roots(sign * np.arange(length) ** 2, 2 * length)
    response = np.fft.fft(np.concatenate([chirp, np.zeros(period - 2 * length + 1), chirp[:0:-1]]).conj()) / period
    spectrum = transform(pad_axis(_times(x, chirp), 1, 0, period - length), -1, period)
    return _times(transform(_times(spectrum, response), 1, length), chirp)


def _times(x: Value, factors: Array) -> Value:
    real = narrow(x, x.rank - 1, 0, 1) * constant(_pairs(factors), x.dtype)
    return real if x.shape[-1] == 1 else real + narrow(x, x.rank - 1, 1, 1) * constant(_pairs(1j * factors), x.dtype)


def _roots(powers: Array, order: int) -> Array:
    """exp(2 pi i powers / order). Quarter turns come off in integers, so angles stay small and zeros are exact."""
    quarters, rest = np.divmod(4 * powers, order)
    roots: Array = np.array([1, 1j, -1, -1j])[quarters % 4] * np.exp(0.5j * np.pi * rest / order)
    return roots


def _pairs(numbers: Array) -> Array:
    return np.stack([numbers.real, numbers.imag], -1)
