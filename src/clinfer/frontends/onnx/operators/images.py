"""Operators across an image's channels: trading them for space, and normalising by their neighbours."""

from clinfer.errors import InputError, ModelError
from clinfer.frontends.onnx.registry import operator
from clinfer.ir.build import reduce
from clinfer.ir.indexing import axes_of
from clinfer.ir.sizes import Shape, equal, show
from clinfer.ir.value import Value, apply
from clinfer.ir.views import replaced


@operator("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = _image_shape(x, blocksize, mode)
    if not equal(channels % blocksize**2, 0):
        raise InputError(f"the channels of shape {show(x.shape)} do not make blocks of {blocksize} by {blocksize}")
    depth = channels // blocksize**2
    if mode == "DCR":
        x = x.reshape([batch, blocksize, blocksize, depth, height, width]).permute([0, 3, 4, 1, 5, 2])
    else:
        x = x.reshape([batch, depth, blocksize, blocksize, height, width]).permute([0, 1, 4, 2, 5, 3])
    return x.reshape([batch, depth, height * blocksize, width * blocksize])


@operator("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = _image_shape(x, blocksize, mode)
    if not (equal(height % blocksize, 0) and equal(width % blocksize, 0)):
        raise InputError(f"images of shape {show(x.shape)} do not divide into blocks of {blocksize} by {blocksize}")
    height, width = height // blocksize, width // blocksize
    x = x.reshape([batch, channels, height, blocksize, width, blocksize])
    x = x.permute([0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4])
    return x.reshape([batch, channels * blocksize**2, height, width])


def _image_shape(x: Value, blocksize: int, mode: str) -> Shape:
    if mode not in ("DCR", "CRD"):
        raise ModelError(f"the mode {mode!r} is not known")
    if blocksize < 1:
        raise ModelError("the blocksize must be positive")
    if x.rank != 4:
        raise InputError(f"the input needs rank 4, but has shape {show(x.shape)}")
    return x.shape


@operator("LRN")
def local_response_norm(x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1) -> Value:
    if size < 1:
        raise ModelError("the size must be positive")
    before, after = (min(reach, x.shape[x.axis(1)]) for reach in ((size - 1) // 2, size // 2))
    *index, tap = axes_of(shape := (*x.shape, before + 1 + after))
    near = x.reindex(shape, replaced(index, 1, index[1] + tap - before), fill=0)
    squares = reduce("add", near * near, [-1]).reshape(x.shape)
    return x * apply("pow", squares * (alpha / size) + bias, -beta)
