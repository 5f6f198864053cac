"""A slow GPU gets its work in portions, and the results stay the same."""

import itertools

import numpy as np
import pytest

from clinfer.frontends.checkpoints.gguf import read
from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.llm.engine import Engine
from clinfer.nn.reductions import softmax
from clinfer.runtime import pacing, probes
from clinfer.runtime.devices import choose
from tests.llm.files import write_model

pytestmark = pytest.mark.parametrize("schedule", ["gpu"], ids=["gpu_schedule"], indirect=True)


@pytest.mark.seeds(200)
def test_no_portion_is_longer_than_it_must_be(case, schedule):
    ticks = []
    for groups, whole in ((case.randint(1, 40), case.choice([1, 1, 30, 64, 65, 900])) for _ in range(30)):
        pieces = pacing.pieces(groups, whole)
        assert [number for each in pieces for number in each] == list(range(groups))
        assert all(len(each) == 1 or whole * len(each) <= pacing.PORTION * groups for each in pieces)
        ticks += [whole * len(each) / groups for each in pieces]
    for first, end in itertools.pairwise([0, *pacing.flushes(ticks), len(ticks)]):
        assert end - first == 1 or sum(ticks[first:end]) <= pacing.PORTION + 1e-9


def test_launches_in_pieces(case, schedule, monkeypatch):
    monkeypatch.setitem(vars(choose(None)), "peak_rate", 10**5)
    x = softmax(build.matmul(case.input([case.scope.symbol(150), 40]), case.weights([40, 300])), 1)
    keys = (x + 1).reshape([1, 2, x.shape[0] * 15, 10])
    plan = case.check(build.attention(case.input([1, 2, 1, 10]), keys, keys, p.Attention(0.3)))
    assert plan.launch_count > 4 * len(plan.launches)


def test_a_slow_gpu_reads_a_prompt_in_short_chunks(tmp_path, schedule, monkeypatch):
    def logits(rate):
        monkeypatch.setitem(vars(choose(None)), "peak_rate", rate)
        engine = Engine(read(write_model(tmp_path / "m.gguf", layers=1)), choose(None), 64, "fp32")
        return engine.logits(range(50)), engine._model.chunk

    (wanted, whole), (found, short) = logits(None), logits(10**6)
    assert (whole, short) == (512, 32)
    np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_the_rate_is_measured_once(tmp_path, schedule, monkeypatch):
    monkeypatch.setenv("CLINFER_CACHE", str(tmp_path))
    queue = choose(None).queue
    assert probes.peak_rate(queue, 2) == probes.peak_rate(queue, 2) > 0


@pytest.mark.parametrize("waiting", [0, 0.004, 0.03])
@pytest.mark.parametrize("rate", [1e3, 1e6])
def test_the_rate_is_found_beside_other_programs_and_in_short_launches(schedule, rate, waiting):
    launches = []

    def seconds(turns):
        launches.append(turns / rate)
        return waiting + turns / rate

    assert rate / 2 < probes.turns_a_second(seconds) <= rate * 1.001
    assert max(launches) < 0.3
