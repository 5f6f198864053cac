"""Bytes in other formats: GGUF's blocks, and image files."""

import io
import math
from typing import Any

import numpy as np

from clinfer.errors import Error, InputError, ModelError
from clinfer.frontends.checkpoints.formats import RARE_TYPES, TYPES
from clinfer.frontends.onnx.host import Host
from clinfer.frontends.onnx.registry import operator
from clinfer.frontends.onnx.tensors import element_type
from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT16, INT32, UINT32
from clinfer.ir.value import Value, full, require_shape
from clinfer.ir.views import narrow
from clinfer.nn import casts

_FORMATS = {f"gguf:{name.lower()}": each for name, each in (TYPES | RARE_TYPES).items() if each.format.length >= 32}
_IMAGE_FORMATS = "BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM"  # some of Pillow's others run programs


@operator("DequantizePacked")
def dequantize_packed(x: Value, *, format: str, shape: list[int], output_dtype: int = 1) -> Value:
    if not (kind := _FORMATS.get(format)):
        raise ModelError(f"the format {format!r} is not supported")
    if min(shape) < 0 or shape[-1] % kind.format.length:
        raise InputError(f"the rows of shape {shape} are not whole blocks of {kind.format.length}")
    blocks, last = [*shape[:-1], shape[-1] // kind.format.length], len(shape)
    require_shape(x, [math.prod(blocks) * kind.size], "the input")
    if 0 in shape:
        return full(shape, 0, element_type(output_dtype))
    data = x.reshape([*blocks, kind.size])

    def bytes_at(places: range) -> Value:
        return narrow(data, last, places.start, len(places), places.step)

    if kind.format.has_exponent:
        floats = bytes_at(kind.halves).cast(FLOAT16)
    elif kind.find_scale:  # IQ1_M's lies in the top four bits of its last four pairs of bytes
        parts = [(bytes_at(range(49 + 2 * n, 50 + 2 * n)) / 16).cast(np.dtype(np.uint16)) * 16**n for n in range(4)]
        floats = casts.bitcast(sum(parts[1:], parts[0]), FLOAT16)
    else:
        low, high = (bytes_at(kind.halves[first::2]).cast(np.dtype(np.uint16)) for first in (0, 1))
        floats = casts.bitcast(low + high * 256, FLOAT16) if kind.halves else full([*blocks, 0], 0, FLOAT16)
    words = Value(p.Words(), [bytes_at(kind.words).copy()], [*blocks, len(kind.words) // 4], INT32).cast(UINT32)
    return casts.cast(build.dequantize(kind.format, floats, words), element_type(output_dtype))


@operator("ImageDecoder", since=20)
def decode_image(x: Any, *, pixel_format: str = "RGB", host: Host) -> list[Any]:
    """As the specification asks, what cannot be decoded gives an empty image."""
    try:
        from PIL import Image
    except ImportError as failure:
        raise Error("decoding images needs Pillow: pip install 'clinfer[images]'") from failure
    mode, channels = {"RGB": ("RGB", 3), "BGR": ("RGB", 3), "Grayscale": ("L", 1)}[pixel_format]
    try:
        with Image.open(io.BytesIO(host.read(x).tobytes()), formats=_IMAGE_FORMATS) as image:
            is_deep = image.mode.startswith("I")  # Pillow would clip 16-bit grey, not scale it
            plain = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)) if is_deep else image
            pixels = np.asarray(plain.convert(mode)).reshape(image.height, image.width, channels)
    except Image.DecompressionBombError as failure:
        raise InputError(str(failure)) from failure
    except (OSError, SyntaxError, ValueError):
        pixels = np.empty((0, 0, channels), np.uint8)
    return [pixels[..., ::-1] if pixel_format == "BGR" else pixels]
