"""The driver's own copies of tensors: for sequences and loops, whose lengths no plan knows, and for bound outputs."""

import math
from collections.abc import Iterator, Sequence

import pyopencl as cl

from clinfer.errors import InputError
from clinfer.runtime.workspace import Tensor, Workspace


def join(pieces: Sequence[Tensor], axis: int, workspace: Workspace) -> Tensor:
    first, *_ = pieces = [each for each in pieces if each.shape[axis : axis + 1] != (0,)] or pieces[:1]
    if len({(each.dtype, len(each.shape), _resized(each, axis, 0)) for each in pieces}) > 1:
        raise InputError(f"cannot join tensors of shapes {[list(each.shape) for each in pieces[:8]]} along axis {axis}")
    whole = workspace.allocate(_resized(first, axis, sum(each.shape[axis] for each in pieces)), first.dtype)
    for piece, start, region, pitch in _rectangles(whole, pieces, axis):
        cl.enqueue_copy(
            workspace.queue,
            whole.buffer,
            piece.buffer,
            src_origin=(0, 0),
            dst_origin=start,
            region=region,
            dst_pitches=pitch,
        )
    return whole


def split(whole: Tensor, axis: int, sizes: Sequence[int], workspace: Workspace) -> list[Tensor]:
    if sum(sizes) != whole.shape[axis] or min(sizes, default=0) < 0:
        raise InputError(f"parts of {list(sizes)} do not make up axis {axis} of shape {list(whole.shape)}")
    pieces = [workspace.allocate(_resized(whole, axis, size), whole.dtype) for size in sizes]
    for piece, start, region, pitch in _rectangles(whole, pieces, axis):
        cl.enqueue_copy(
            workspace.queue,
            piece.buffer,
            whole.buffer,
            src_origin=start,
            dst_origin=(0, 0),
            region=region,
            src_pitches=pitch,
        )
    return pieces


def into(buffer: cl.Buffer, offset: int, tensor: Tensor, workspace: Workspace) -> None:
    """The offset counts bytes."""
    size = tensor.size * tensor.dtype.itemsize
    cl.enqueue_copy(workspace.queue, buffer, tensor.buffer, byte_count=size, dst_offset=offset)


def _resized(tensor: Tensor, axis: int, size: int) -> tuple[int, ...]:
    return (*tensor.shape[:axis], size, *tensor.shape[axis + 1 :])


def _rectangles(
    whole: Tensor, pieces: Sequence[Tensor], axis: int
) -> Iterator[tuple[Tensor, tuple[int, int], tuple[int, int], tuple[int]]]:
    """Each piece that is not empty, with its corner and size in the whole's rows of bytes, and their length."""
    rows, step, start = math.prod(whole.shape[:axis]), math.prod(whole.shape[axis + 1 :]) * whole.dtype.itemsize, 0
    for piece in pieces:
        if piece.size:
            yield piece, (start, 0), (piece.shape[axis] * step, rows), (whole.shape[axis] * step,)
        start += piece.shape[axis] * step
