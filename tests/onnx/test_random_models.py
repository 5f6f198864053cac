"""Whole random models, each in one session at changing sizes, with and without an outlier in its inputs."""

import numpy as np
import pytest

from tests.onnx import steps
from tests.onnx.drafts import Draft

pytestmark = pytest.mark.usefixtures("schedule")


@pytest.fixture
def d(case):
    return Draft(case)


def check_chain(d, x, choices, length):
    *earlier, last = steps.chain(d, x, choices, length)
    d.check(*(each for each in earlier if d.case.random() < 0.15), last)


@pytest.mark.seeds(192)
def test_any_steps_on_any_type(d, case):
    x = d.input([d.size() for _ in range(case.randint(1, 4))], case.choice(steps.DTYPES))
    check_chain(d, x, steps.ALL, 6)


@pytest.mark.seeds(96)
def test_standalone_kernels_read_each_type_as_it_is_stored(d, case):
    x = d.input([d.size() for _ in range(case.randint(1, 3))], case.choice([np.float16] * 4 + steps.DTYPES))
    check_chain(d, x, [*steps.STANDALONE, steps.transpose], 2)


@pytest.mark.seeds(32)
def test_long_chains_of_views_on_large_shapes(d, case):
    shape = case.choice([[1080, 1920], [197, 768], [(301, 640, 75), 480], [35, 66, 91], [6, 35], [(7, 9, 64), 3, 500]])
    x = d.input(shape, np.int32, lambda own, _: np.arange(np.prod(own)).reshape(own))
    check_chain(d, x, [steps.shuffle] * 4 + [*steps.VIEWS, steps.negate], case.randint(3, 12))


@pytest.mark.seeds(96)
def test_sizes_that_are_empty_in_some_runs(d, case):
    shape = [d.size((1, 2, 3, 4, 9), changing=0.7) for _ in range(case.randint(2, 3))]
    x = steps.narrow(d, d.input(shape, np.float32))
    check_chain(d, x, [*steps.SUMS * 2, *steps.STANDALONE, steps.concat, steps.pad, steps.loop, steps.sizes], 2)


@pytest.mark.seeds(64)
def test_an_outlier_in_an_image_reaches_only_what_depends_on_it(d, case):
    shape = [d.size((1, 2)), case.choice([3, 16, 32]), d.size((9, 14, 28)), d.size((12, 30))]
    check_chain(d, d.input(shape, case.choice([np.float32, np.float16]), spoil=True), steps.IMAGES, case.randint(1, 2))


@pytest.mark.seeds(32)
def test_an_outlier_in_a_hidden_key_reaches_nothing(d, case):
    d.check(steps.attention(d, d.input([d.size((1, 2)), 16, d.size((5, 40, 70))], np.float32, spoil=True)))
