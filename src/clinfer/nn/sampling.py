"""Reading images at coordinates that are themselves computed: along a grid, or under a deformed filter."""

from collections.abc import Sequence

from clinfer.errors import InputError, ModelError
from clinfer.ir import build
from clinfer.ir.expr import product
from clinfer.ir.primitives import Window
from clinfer.ir.sizes import equal, show
from clinfer.ir.value import Value, iota, require_shape
from clinfer.ir.views import along_axis, move_axis, narrow, window_positions
from clinfer.nn import interpolation


def sample_at(
    x: Value, coordinates: Sequence[Value], shape: interpolation.Filter | None, padding: str,
    *, mirrors_on_elements: bool = False,
) -> Value:  # fmt: skip
    """[N, C, *spatial] at a coordinate [N, P] for each spatial axis, as [N, P, C]. No filter takes the nearest."""
    axes = []
    for at, size in zip(coordinates, x.shape[2:], strict=True):
        taps = interpolation.nearest_tap(at) if shape is None else interpolation.taps_around(at, shape)
        axes.append(interpolation.padded(taps, size, padding, mirrors_on_elements=mirrors_on_elements))
    pixels = move_axis(x, 1, -1).reshape([x.shape[0], product(x.shape[2:]), x.shape[1]])
    return interpolation.sample(pixels, interpolation.combined(axes, x.shape[2:]))


def grid_sample(x: Value, grid: Value, shape: interpolation.Filter | None, padding: str, align_corners: bool) -> Value:
    """The grid [N, ..., axes] lists the last axis first, and spans each from -1 to 1."""
    if x.rank < 3 or grid.rank != x.rank:
        raise InputError(f"a grid of shape {show(grid.shape)} does not fit an input of shape {show(x.shape)}")
    batch, points, rank = x.shape[0], grid.shape[1:-1], x.rank - 2
    require_shape(grid, [batch, *points, rank], "the grid")
    coordinates = []
    for axis, size in enumerate(x.shape[2:]):
        at = narrow(grid, grid.rank - 1, rank - 1 - axis, 1).reshape([batch, product(points)])
        at = at.cast(interpolation.working_type(grid.dtype)) + 1
        coordinates.append(at * 0.5 * (size - 1) if align_corners else (at * size - 1) * 0.5)
    y = sample_at(x, coordinates, shape, padding, mirrors_on_elements=align_corners)
    return move_axis(interpolation.rounded_to(y, x.dtype).reshape([batch, *points, x.shape[1]]), -1, 1)


def deformed_conv(
    x: Value, weights: Value, offsets: Value, bias: Value | None, mask: Value | None,
    window: Window, groups: int, offset_groups: int,
) -> Value:  # fmt: skip
    """A convolution whose taps are each moved by `offsets` and scaled by `mask`: sampling, then a matrix product."""
    batch, filters, channels = x.shape[0], int(weights.shape[0]), int(weights.shape[1]) * groups
    if min(groups, offset_groups) < 1 or filters % groups or channels % offset_groups:
        raise ModelError(f"weights of shape {show(weights.shape)} do not fit the group and offset_group")
    if not equal(x.shape[1], channels):
        raise InputError(f"the input has {show(x.shape[1:2])[1:-1]} channels but the weights expect {channels}")
    require_shape(weights, (filters, channels // groups, *window.kernel), "the filter")
    positions, taps, rank = window_positions(x, window), product(window.kernel), len(window.kernel)
    require_shape(offsets, [batch, offset_groups * taps * rank, *positions], "the offset")
    images, points, real = batch * offset_groups, product(positions), interpolation.working_type(x.dtype)

    offsets = offsets.cast(real).reshape([images, *window.kernel, rank, *positions])
    coordinates = []
    for axis in range(rank):
        tap = along_axis(iota(window.kernel[axis], real) * window.dilations[axis], 1 + axis, offsets.rank)
        start = iota(positions[axis], real) * window.strides[axis] - window.before[axis]
        at = tap + along_axis(start, 2 + rank + axis, offsets.rank) + narrow(offsets, 1 + rank, axis, 1)
        coordinates.append(at.reshape([images, taps * points]))
    grouped = x.reshape([images, channels // offset_groups, *x.shape[2:]])
    columns = sample_at(grouped, coordinates, interpolation.LINEAR, "zeros").cast(x.dtype)
    if mask is not None:
        require_shape(mask, [batch, offset_groups * taps, *positions], "the mask")
        columns = columns * mask.reshape([images, taps * points, 1])

    # With the taps as channels, what is left is a convolution by filters of size 1.
    columns = move_axis(columns, 2, 1).reshape([batch, channels * taps, *positions])
    ones, zeros = (1,) * rank, (0,) * rank
    weights = weights.reshape([filters, channels // groups * taps, *ones])
    return build.conv(columns, weights, bias, Window(ones, ones, ones, zeros, zeros), groups)
