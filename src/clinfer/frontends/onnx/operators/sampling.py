"""GridSample, and pooling over regions of interest."""

from functools import partial

from clinfer.errors import InputError, ModelError
from clinfer.frontends.onnx.registry import operator
from clinfer.ir.primitives import RoiAlign
from clinfer.ir.sizes import equal, show
from clinfer.ir.value import Value
from clinfer.ir.views import narrow
from clinfer.nn import interpolation, regions, sampling

_GRID_FILTERS = {"nearest": None, "linear": interpolation.LINEAR, "cubic": interpolation.cubic(-0.75)}


@operator("GridSample", since=16)
def grid_sample(
    x: Value, grid: Value, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Value:
    """Before opset 20, the modes were called bilinear and bicubic."""
    if mode.removeprefix("bi") not in _GRID_FILTERS:
        raise ModelError(f"the mode {mode!r} is not known")
    return sampling.grid_sample(x, grid, _GRID_FILTERS[mode.removeprefix("bi")], padding_mode, bool(align_corners))


@operator("RoiAlign", since=16)
def roi_align(
    x: Value, rois: Value, batch_indices: Value,
    *, mode: str = "avg", output_height: int = 1, output_width: int = 1, sampling_ratio: int = 0,
    spatial_scale: float = 1, coordinate_transformation_mode: str = "half_pixel",
) -> Value:  # fmt: skip
    if mode not in ("avg", "max"):
        raise ModelError(f"the mode {mode!r} is not known")
    if coordinate_transformation_mode not in ("half_pixel", "output_half_pixel"):
        raise ModelError(f"the coordinate_transformation_mode {coordinate_transformation_mode!r} is not known")
    if sampling_ratio < 0:
        raise ModelError("the sampling_ratio is negative")
    boxes = rois.cast(interpolation.working_type(rois.dtype)) * spatial_scale
    op, half_pixel = RoiAlign(sampling_ratio, mode == "max"), coordinate_transformation_mode == "half_pixel"
    return regions.align(x, boxes, batch_indices, (output_height, output_width), op, half_pixel=half_pixel)


operator("RoiAlign", since=10)(partial(roi_align, coordinate_transformation_mode="output_half_pixel"))


@operator("MaxRoiPool")
def max_roi_pool(x: Value, rois: Value, *, pooled_shape: list[int], spatial_scale: float = 1) -> Value:
    if rois.rank != 2 or not equal(rois.shape[1], 5):
        raise InputError(f"each region needs a batch index and four coordinates, but the shape is {show(rois.shape)}")
    rois = rois.cast(interpolation.working_type(rois.dtype))
    images = narrow(rois, 1, 0, 1).reshape(rois.shape[:1])
    return regions.max_pool(x, narrow(rois, 1, 1, 4) * spatial_scale, images, pooled_shape)
