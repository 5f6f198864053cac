"""Sampling, regions, pooling and rearranging blocks, against onnxruntime. Each model runs at two sizes."""

import math
from dataclasses import replace

import numpy as np
import pytest

import clinfer
from tests.cases import assert_close
from tests.graphs import random_window
from tests.models import check_against_onnxruntime, of_node


def _check(nodes, feeds, opset=19, **weights):
    check_against_onnxruntime(of_node(nodes, feeds[0], opset, **weights), *feeds)


def _run(nodes, opset=19, **feeds):
    return clinfer.InferenceSession(of_node(nodes, feeds, opset)).run(None, feeds)[0]


def _sizes(case, rank, least=5, most=9):
    return [case.randint(least, most) for _ in range(rank)]


def _images(case, channels, rank):
    return [{"x": case.array([2, channels, *_sizes(case, rank)])} for _ in range(2)]


def _steps(window):
    return f"strides={list(window.strides)}, dilations={list(window.dilations)}"


def _pooling(case, rank):
    window = random_window(case, [5] * rank)
    pads = [min(pad, taps - 1) for pad, taps in zip(window.before + window.after, window.kernel * 2, strict=True)]
    return f"kernel_shape={list(window.kernel)}, {_steps(window)}, pads={pads}, ceil_mode={case.randrange(2)}"


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "rank"), [("nearest", 2), ("linear", 2), ("cubic", 2), ("nearest", 3), ("linear", 3)])
@pytest.mark.sampled
def test_grid_sample(case, mode, rank, padding):
    feeds = [each | {"grid": case.array([2, *_sizes(case, rank, 2, 5), rank])} for each in _images(case, 3, rank)]
    nodes = f'y = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={case.randrange(2)}>(x, grid)'
    _check(nodes, feeds, 20)


def test_grid_sample_by_its_old_names(case, schedule):
    feeds = [each | {"grid": case.array([2, 3, 4, 2])} for each in _images(case, 16, 2)]
    _check('a = GridSample<mode="bilinear">(x, grid) b = GridSample<mode="bicubic">(x, grid) y = Add(a, b)', feeds, 16)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample_along_one_axis(padding):
    """The coordinates are -1.5, 0.5 and 2.25, and then ones that no integer holds."""
    x, grid = np.array([[[4, 8, 16]]], np.float32), np.array([[[-2.5], [-0.5], [1.25], [1e30], [np.nan]]], np.float32)
    found = _run(f'y = GridSample<padding_mode="{padding}", align_corners=1>(x, grid)', 20, x=x, grid=grid)
    assert found[0, 0, :3].tolist() == {"zeros": [0, 6, 12], "border": [4, 6, 16], "reflection": [12, 6, 14]}[padding]


def _regions(case, feed, count):
    """Boxes at twice the image's scale, some of which cross its edges."""
    corners = case.generator.uniform(-4, 12, [count, 2])
    boxes = np.concatenate([corners, corners + case.generator.uniform(0, 14, [count, 2])], 1).astype(np.float32)
    return feed | {"boxes": boxes, "images": case.generator.integers(0, 2, count)}


@pytest.mark.parametrize("samples", [0, 2])
@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align(case, opset, mode, samples):
    feeds = [_regions(case, each, count) for each, count in zip(_images(case, 3, 2), [6, 9], strict=True)]
    options = f'mode="{mode}", sampling_ratio={samples}, output_height=2, output_width=3, spatial_scale=0.5'
    _check(f"y = RoiAlign<{options}>(x, boxes, images)", feeds, opset)


@pytest.mark.parametrize("samples", [0, 2])
def test_roi_align_of_no_regions(case, samples):
    feeds = _regions(case, {"x": case.array([2, 3, 5, 5])}, 0)
    assert _run(f"y = RoiAlign<sampling_ratio={samples}>(x, boxes, images)", **feeds).shape == (0, 3, 1, 1)


@pytest.mark.parametrize("image", [1, -1])
def test_roi_align_refuses_an_image_that_is_not_there(case, image):
    feeds = {"x": case.array([1, 2, 4, 4]), "boxes": np.array([[0, 0, 2, 2]], "f4"), "images": np.array([image])}
    with pytest.raises(clinfer.Error, match="batch index"):
        _run("y = RoiAlign(x, boxes, images)", **feeds)


def test_roi_align_of_regions_far_larger_than_the_image(case):
    feeds = {"x": case.array([1, 2, 4, 4]), "boxes": np.array([[-300, 0, 99, 2]], "f4"), "images": np.array([0])}
    _check("y = RoiAlign(x, boxes, images)", [feeds], 16)
    feeds["boxes"][0, 2:] = 1e15
    assert np.abs(_run("y = RoiAlign(x, boxes, images)", **feeds)).max() < 1e-20


@pytest.mark.seeds(16)
def test_max_roi_pool(case):
    feeds = [_regions(case, each, 7) for each in _images(case, 3, 2)]
    feeds = [{"x": each["x"], "rois": np.c_[each["images"], each["boxes"]].astype(np.float32)} for each in feeds]
    _check(f"y = MaxRoiPool<pooled_shape={_sizes(case, 2, 1, 4)}, spatial_scale=0.5>(x, rois)", feeds)


@pytest.mark.parametrize("storage_order", [0, 1])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_max_pool_indices(case, rank, storage_order):
    tied = [{"x": each["x"].round()} for each in _images(case, 3, rank)]
    _check(f"v, y = MaxPool<{_pooling(case, rank)}, storage_order={storage_order}>(x)", tied)


@pytest.mark.parametrize("shape", ["", ", shape"])
def test_max_unpool(case, shape):
    window = "<kernel_shape=[2, 3], strides=[2, 2]>"
    sizes = [(7, 8), (9, 6)] if shape else [(6, 7), (8, 5)]
    feeds = [{"x": case.array([2, 3, *each])} for each in sizes]
    _check(f"v, i = MaxPool{window}(x) shape = Shape(x) y = MaxUnpool{window}(v, i{shape})", feeds)


@pytest.mark.parametrize(("rank", "p"), [(1, 1), (2, 2), (3, 3), (2, 5)])
def test_lp_pool(case, rank, p):
    nodes = f"a = LpPool<{_pooling(case, rank)}, p={p}>(x) b = GlobalLpPool<p={p}>(x) y = Add(a, b)"
    _check(nodes, _images(case, 3, rank))


@pytest.mark.parametrize("size", [1, 3, 7])
def test_lrn(case, size):
    _check(f"y = LRN<size={size}, alpha=0.7, beta=0.6, bias=1.5>(x)", _images(case, 5, 2))


def test_lrn_of_an_even_size_reaches_further_up():
    found = _run("y = LRN<size=2, alpha=2.0, beta=1.0, bias=0.0>(x)", x=np.array([[1, 2, 4]], np.float32))
    assert_close(found, np.array([[1 / 5, 2 / 20, 4 / 16]]))


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_depth_and_space(case, mode):
    feeds = _images(case, 18, 2)
    _check(f'y = DepthToSpace<blocksize=3, mode="{mode}">(x)', feeds)
    _check(f'a = DepthToSpace<blocksize=3, mode="{mode}">(x) y = SpaceToDepth<blocksize=3>(a)', feeds)
    there_and_back = 'a = DepthToSpace<blocksize=3, mode="{0}">(x) y = SpaceToDepth<blocksize=3, mode="{0}">(a)'
    np.testing.assert_array_equal(_run(there_and_back.format(mode), 28, **feeds[0]), feeds[0]["x"])


@pytest.mark.seeds(16)
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_col2im(case, rank):
    window, feeds = random_window(case, [5] * rank), []
    if rank != 2:  # onnxruntime misplaces dilated blocks there; the next test has those
        window = replace(window, dilations=(1,) * rank)
    for image in (_sizes(case, rank), _sizes(case, rank)):
        x = case.array([2, 3 * math.prod(window.kernel), math.prod(window.positions(image))])
        feeds.append({"x": x, "image": np.array(image)})
    nodes = f"y = Col2Im<{_steps(window)}, pads={list(window.before + window.after)}>(x, image, block)"
    _check(nodes, feeds, block=list(window.kernel))


@pytest.mark.parametrize("rank", [1, 3])
def test_col2im_of_dilated_blocks(rank):
    x, ones = np.array([[[1, 2, 3], [10, 20, 30]]], np.float32), [1] * (rank - 1)
    nodes = f"y = Col2Im<dilations={[*ones, 2]}>(x, image, block)"
    found = _run(nodes, x=x, image=np.array([*ones, 5]), block=np.array([*ones, 2]))
    assert found.ravel().tolist() == [1, 2, 13, 20, 30]


@pytest.mark.parametrize(("groups", "offset_groups", "extras"), [(1, 1, ""), (2, 3, ", b, mask"), (3, 2, ", , mask")])
@pytest.mark.sampled
def test_deform_conv(case, groups, offset_groups, extras):
    window, feeds = random_window(case, [5, 5]), _images(case, 6, 2)
    taps = offset_groups * math.prod(window.kernel)
    for feed in feeds:
        positions = window.positions(feed["x"].shape[2:])
        feed |= {"offset": case.array([2, 2 * taps, *positions]), "mask": case.array([2, taps, *positions])}
    options = f"{_steps(window)}, pads={list(window.before + window.after)}, group={groups}"
    nodes = f"y = DeformConv<{options}, offset_group={offset_groups}>(x, w, offset{extras})"
    _check(nodes, feeds, w=case.array([6, 6 // groups, *window.kernel]), b=case.array([6]))


def test_deform_conv_by_whole_offsets_in_three_dimensions(case):
    x, w = case.array([1, 2, 4, 5, 6]), case.array([3, 2, 2, 2, 2])
    offset = np.zeros([8, 3, 3, 4, 5], np.float32)
    offset[:, 1] = 1
    found = _run("y = DeformConv(x, w, offset)", x=x, w=w, offset=offset.reshape(1, 24, 3, 4, 5))
    assert_close(found, _run("y = Conv<pads=[0, 0, 0, 0, 1, 0]>(x, w)", x=x[:, :, :, 1:], w=w))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = DepthToSpace<blocksize=2>(x)", "do not make blocks"),
        ("y = SpaceToDepth<blocksize=2>(x)", "do not divide"),
        ("y = GridSample(x, x)", "the grid has shape"),
        ('y = GridSample<mode="area">(x, x)', "'area'"),
        ("y = MaxRoiPool<pooled_shape=[2, 2]>(x, x)", "four coordinates"),
        ("y = DeformConv(x, x, x)", "the offset has shape"),
        ("y = GlobalLpPool<p=0>(x)", "positive"),
    ],
)
def test_errors_name_the_cause(case, nodes, message):
    with pytest.raises(clinfer.Error, match=message):
        _run(nodes, x=case.array([1, 3, 5, 5]))
