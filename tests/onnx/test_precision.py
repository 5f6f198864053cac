import numpy as np
import pytest

import clinfer
from clinfer.cli.check import relative_error
from tests.models import parse

pytestmark = pytest.mark.usefixtures("schedule")


def test_fp16_halves_the_weights_and_keeps_the_interface(case):
    weights = {name: case.array([256, 256]) / 16 for name in "vw"}
    body = "p = MatMul(x, v) hidden = Relu(p) y = MatMul(hidden, w)"
    model, x = parse("(float[N, 256] x) => (float[N, 256] y)", body, **weights), case.array([9, 256])
    exact, halved = (clinfer.InferenceSession(model, precision=each) for each in ("fp32", "fp16"))
    (wanted,), (found,) = exact.run(None, {"x": x}), halved.run(None, {"x": x})
    assert found.dtype == np.float32
    assert 1e-5 < relative_error(found, wanted) < 1e-3
    assert halved.stats().device_bytes < 0.6 * exact.stats().device_bytes
    assert halved.run(["hidden", "y"], {"x": x})[0].dtype == np.float32


def test_what_no_product_reads_keeps_its_range(case):
    body = "p = MatMul(x, w) large = Mul(p, p) mean = ReduceMean(large) y = Div(large, mean)"
    model = parse("(float[4, 8] x) => (float[4, 8] y)", body, w=np.full((8, 8), 128, np.float32))
    (y,) = clinfer.InferenceSession(model, precision="fp16").run(None, {"x": np.full((4, 8), 256, np.float32)})
    assert (y == 1).all()
