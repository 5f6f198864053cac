"""Resize and Upsample, against onnxruntime and against values worked out from the specification."""

import numpy as np
import pytest

import clinfer
from tests.models import check_against_onnxruntime, of_node

_COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


def _images(case):
    return [{"x": case.array([2, 3, case.randint(8, 13), case.randint(8, 13)])} for _ in range(2)]


def _scales(case):
    # Their inverses are exact in float32 or give no ties, which onnxruntime would break by its rounding errors.
    return np.array([1, 1, *case.sample([0.25, 0.5, 0.71, 1.37, 2, 4], 2)], np.float32)


def _run(nodes, x, **weights):
    return clinfer.InferenceSession(of_node(nodes, {"x": x}, **weights)).run(None, {"x": x})[0]


@pytest.mark.parametrize("coordinates", _COORDINATES)
@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.sampled
def test_filters(case, mode, coordinates):
    options = f"exclude_outside={case.randrange(2)}, cubic_coeff_a={case.choice([-0.5, -0.75])}, " * (mode == "cubic")
    nodes = f'y = Resize<{options}mode="{mode}", coordinate_transformation_mode="{coordinates}">(x, , scales)'
    feeds = _images(case)
    check_against_onnxruntime(of_node(nodes, feeds[0], scales=_scales(case)), *feeds)


@pytest.mark.seeds(16)
@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
def test_nearest(case, rounding):
    coordinates = case.choice(["half_pixel", "pytorch_half_pixel", "asymmetric"])
    nodes = f'y = Resize<nearest_mode="{rounding}", coordinate_transformation_mode="{coordinates}">(x, , scales)'
    feeds = _images(case)
    check_against_onnxruntime(of_node(nodes, feeds[0], scales=_scales(case)), *feeds)


@pytest.mark.parametrize("exclude_outside", [0, 1])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.sampled
def test_antialias(case, schedule, mode, exclude_outside):
    nodes = f'y = Resize<mode="{mode}", antialias=1, exclude_outside={exclude_outside}>(x, , , sizes)'
    feeds = _images(case)
    sizes = [2, 3, case.randint(1, 7), case.choice([3, 17])]
    check_against_onnxruntime(of_node(nodes, feeds[0], sizes=sizes), *feeds)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_keeping_the_aspect_ratio(case, policy):
    nodes = f'y = Resize<mode="linear", axes=[3, 2], keep_aspect_ratio_policy="{policy}">(x, , , sizes)'
    feeds = [{"x": case.array([2, 3, *shape])} for shape in [(8, 13), (13, 5), (7, 11)]]
    check_against_onnxruntime(of_node(nodes, feeds[0], sizes=[7, 9]), *feeds)


@pytest.mark.parametrize("is_fed", [False, True])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.sampled
def test_cropping(case, mode, is_fed):
    nodes = f'y = Resize<mode="{mode}", coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=7.0>'
    roi = {"roi": np.array([0, 0, case.uniform(-0.4, 0.4), 0.9, 1, 1, 1.23, case.uniform(0, 0.4)], np.float32)}
    feeds = [each | roi if is_fed else each for each in _images(case)]
    model = of_node(nodes + "(x, roi, , sizes)", feeds[0], sizes=[2, 3, 6, 15], **({} if is_fed else roi))
    check_against_onnxruntime(model, *feeds)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("opset", "nodes"),
    [(7, "Upsample<scales=[1.0, 1.0, 2.0, 1.37], {}>(x)"), (9, "Upsample<{}>(x, s)"), (10, "Resize<{}>(x, s)")],
)
def test_old_opsets(case, opset, nodes, mode):
    feeds, scales = _images(case), np.array([1, 1, 2, 1.37], np.float32)
    check_against_onnxruntime(of_node("y = " + nodes.format(f'mode="{mode}"'), feeds[0], opset, s=scales), *feeds)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64])
def test_integers_are_rounded(dtype):
    """onnxruntime truncates instead, and gives 2 for 2.75."""
    found = _run('y = Resize<mode="linear">(x, , , sizes)', np.array([0, 11], dtype), sizes=[4])
    assert (found.dtype, found.tolist()) == (dtype, [0, 3, 8, 11])


def test_an_overshoot_saturates():
    found = _run('y = Resize<mode="cubic">(x, , , sizes)', np.array([0, 0, 255, 255], np.uint8), sizes=[8])
    assert found.tolist() == [0, 0, 0, 58, 197, 255, 255, 255]


def test_half_precision_has_exact_coordinates():
    x = (np.arange(3000) % 2).astype(np.float16)
    found = _run('y = Resize<mode="linear">(x, , , sizes)', x, sizes=[6000])
    assert (found.dtype, found[-5:].tolist()) == (np.float16, [0.75, 0.25, 0.25, 0.75, 1])


def test_an_infinity_stays_where_it_has_weight():
    nodes = 'y = Resize<mode="cubic", coordinate_transformation_mode="align_corners">(x, , , sizes)'
    assert _run(nodes, np.array([1, np.inf, 3], np.float32), sizes=[5]).tolist() == [1, np.inf, np.inf, np.inf, 3]


@pytest.mark.parametrize(
    ("attribute", "message"),
    [
        ('mode="area"', "mode 'area'"),
        ('nearest_mode="up"', "nearest_mode 'up'"),
        ('keep_aspect_ratio_policy="fit"', "policy 'fit'"),
        ("axes=[0, -2]", "twice"),
        ("axes=[0]", "1 scales or sizes"),
    ],
)
def test_bad_attributes(attribute, message):
    with pytest.raises(clinfer.Error, match=message):
        _run(f"y = Resize<{attribute}>(x, , , sizes)", np.ones((2, 2), np.float32), sizes=[3, 3])
