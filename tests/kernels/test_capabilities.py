"""Each spelling that this device can run, or that a model stands in for, gives what the portable kernels give."""

from dataclasses import replace

import numpy as np
import pytest

from clinfer.codegen import capabilities
from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT16, FLOAT32, FLOAT64
from clinfer.ir.value import Value
from clinfer.nn.linear import project
from clinfer.nn.reductions import rms_norm, softmax
from clinfer.runtime.devices import choose, target_for
from tests.kernels import models
from tests.kernels.test_project import weights

on_gpu_schedule = pytest.mark.parametrize("schedule", ["gpu"], ids=["gpu_schedule"], indirect=True)


def attention(case, keys):
    q, k, v = (case.input([1, 2, count, 8]) for count in (1, keys, keys))
    return build.attention(q, k, v, p.Attention(0.3))


@on_gpu_schedule
@pytest.mark.parametrize("width", [4, 32, 128])
@pytest.mark.parametrize("name", ["rows", "short rows", "project"])
def test_sub_groups_of_any_width(case, schedule, monkeypatch, name, width):
    models.emulate_shuffles(monkeypatch, width)
    graphs = {
        "rows": lambda: softmax(case.input([2, 1100]), 1),
        "short rows": lambda: softmax(case.input([9, 70]), 1),
        "project": lambda: project(
            rms_norm(case.input([1, 512]), 0.5) * case.weights([512]), weights(case, "Q4_0", 20, 512)
        ),
    }
    assert "SWAP(x, bits) offer" in case.check(graphs[name]()).launches[-1].code.source


@on_gpu_schedule
@pytest.mark.parametrize("has_fence", [False, True])
def test_only_a_promised_order_lets_work_groups_share_results(case, schedule, monkeypatch, has_fence):
    target = target_for(choose(None))
    fence = capabilities.fence(target) or capabilities.fence(replace(target, schedule="cpu")) if has_fence else None
    monkeypatch.setattr(capabilities, "fence", lambda _: fence)
    launches = case.check(attention(case, case.scope.symbol(513))).launches
    assert [("atomic" in each.code.source) for each in launches] == ([True] if fence else [False, False])


@pytest.fixture(params=range(len(capabilities.HALVES)), ids=[each.name for each in capabilities.HALVES])
def each_way_with_halves(request, schedule, monkeypatch):
    """Or the next that the device has."""
    way = capabilities.first(capabilities.HALVES[request.param :], target_for(choose(None)))
    monkeypatch.setattr(capabilities, "halves", lambda _: way)


def test_every_half_is_read_exactly(case, each_way_with_halves):
    halves = np.arange(2**16, dtype=np.uint16).view(FLOAT16)[1:]
    np.testing.assert_array_equal(*case.run(case.fed(halves).cast(FLOAT32)), halves.astype(FLOAT32))


def test_floats_round_to_the_nearest_half(case, each_way_with_halves):
    halves = np.arange(0, 0x7C00, 7, dtype=np.uint16)
    for dtype in [FLOAT32] + [FLOAT64] * choose(None).limits.has_float64:
        ties = (halves.view(FLOAT16).astype(dtype) + (halves + 1).view(FLOAT16).astype(dtype)) / 2
        x = np.concatenate([ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf), [65519, 65520, 1e38, np.nan]])
        with np.errstate(over="ignore"):
            wanted = (x := x.astype(dtype)).astype(FLOAT16)
        np.testing.assert_array_equal(*case.run(Value(p.Cast(), [case.fed(x)], x.shape, FLOAT16)), wanted)


def test_the_probe_rejects_conversions_that_flush():
    way, device = capabilities.HALVES[1], choose(None)
    probe = capabilities.probe_of(way, 4)
    flushing = probe.code.source.replace("return vload_half4", "return all(bits < (ushort)1024) ? 0 : vload_half4")
    assert not device.passes(probe._replace(code=probe.code._replace(source=flushing)))
    assert device.passes(capabilities.probe_of(capabilities.HALVES[-1], 4))


@on_gpu_schedule
@pytest.mark.parametrize("name", ["a row", "gated", "rows", "wide heads"])
def test_the_forms_for_few_registers(case, schedule, monkeypatch, name):
    monkeypatch.setattr(
        choose(None), "architecture", replace(choose(None).architecture, register_bytes=256, is_fitted=False)
    )
    monkeypatch.setenv("CLINFER_PORTABLE", "1")
    if name == "wide heads":
        q, k, v = (case.input([1, 1, 9, size]) for size in (8, 8, 133))
        assert "#define PARTS 2" in case.check(build.attention(q, k, v, p.Attention(0.3))).launches[-1].code.source
        return
    x = rms_norm(case.input([5 if name == "rows" else 1, 512]), 0.5) * case.weights([512])
    first, second = (weights(case, each, 32, 512) for each in ("Q4_K", "Q4_K" if name == "gated" else "Q6_K"))
    y = project(x, first) * project(x, second) if name == "gated" else project(x, first, second)
    assert "#define RUN 32" in case.check(y).launches[-1].code.source
