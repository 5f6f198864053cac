"""The GPU schedule. A tile could not hold a patch's transforms, so they pass through memory, around a `gemm`."""

import itertools

import numpy as np

from clinfer.codegen.hooks import Hook
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT32
from clinfer.ir.expr import Size, ceil_div
from clinfer.ir.indexing import axes_of
from clinfer.ir.value import Value, constant
from clinfer.ir.winograd import transforms
from clinfer.kernels.group import Group
from clinfer.kernels.launch import Launch
from clinfer.kernels.winograd import ports
from clinfer.kernels.winograd.filters import count_patches
from clinfer.runtime.target import Target

TILE, POINTS = 2, 16  # with these, an output takes in no pixel beyond its own window


def transformed_patches(x: Value, window: p.Window, positions: tuple[Size, ...]) -> Value:
    """[..., H, W, C] as [..., patches down, patches across, POINTS, C]. A point is a signed sum of four pixels."""
    shape = (*x.shape[:-3], *(ceil_div(size, TILE) for size in positions), 4, 4, x.shape[-1])
    *outer, down, across, row, column, channel = axes_of(shape)
    (top, left), inputs = window.before, transforms(TILE).inputs
    signs, terms = inputs[inputs != 0].reshape(4, 2).T, []
    for (i, y), (j, z) in itertools.product(enumerate(_pixels_of(row)), enumerate(_pixels_of(column))):
        pixels = x.reindex(shape, [*outer, TILE * down + y - top, TILE * across + z - left, channel], 0)
        terms.append(pixels.cast(FLOAT32) * constant(np.outer(signs[i], signs[j])[..., None], FLOAT32))
    return sum(terms[1:], terms[0]).copy().reshape([*shape[:-3], POINTS, shape[-1]])


def _pixels_of(point: Size) -> tuple[Size, Size]:
    """Where its row of the inputs' transform is not 0."""
    return (point + 2) // 3, 2 + point // 3


def emit(group: Group, target: Target) -> Launch:
    conv, signature, lanes = group.anchor, group.signature(target), target.lanes
    assert conv is not None and isinstance(conv.op, p.WinogradOutputs)
    (x, products, taps), (images, height, width, filters) = conv.inputs, conv.shape
    axes = dict(zip(("point", "patch", "m"), products.shape, strict=True))
    hook = Hook(signature, "load_product", axes, vector="m", lanes=lanes)
    hooks = [hook.load(products, hook.index, past_end=0), ports.load_input(signature, conv, 1)]
    hooks += ports.load_tap(signature, taps), ports.store(signature, group)
    settings = {
        "TILE": TILE, "CHANNELS": x.shape[3], "VECTORS": (vectors := ceil_div(filters, lanes)), "IMAGES": images,
        "HEIGHT": height, "WIDTH": width, "sums": ports.sums(transforms(TILE).outputs),
    }  # fmt: skip
    return group.launch(
        signature, "winograd/gpu.cl", hooks, settings, group_size=target.group_size,
        groups=ceil_div(count_patches(images, (height, width), TILE) * vectors, target.group_size),
        schedule=f"{TILE}x{TILE} outputs a patch", operations=2 * products.size,
    )  # fmt: skip
