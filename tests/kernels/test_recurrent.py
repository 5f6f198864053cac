from dataclasses import replace

import numpy as np
import pytest

from clinfer.codegen import capabilities
from clinfer.ir.sizes import current
from clinfer.ir.value import apply
from clinfer.kernels.recurrent import schedules
from clinfer.nn import activations, cells
from clinfer.nn.recurrent import Weights, run_layer
from clinfer.runtime.devices import choose, target_for
from tests.kernels import models


def _tanh(x):
    return apply("tanh", x)


def _layer(case, kind, *, steps, rows, units, is_quantised=False):
    is_reversed = case.choice([(False,), (True,), (False, True)])
    directions, depth = len(is_reversed), case.fixed(9)
    functions = cells.Activations([[activations.sigmoid, _tanh, _tanh]], case.choice([None, 2.0]))
    gates, states, cell = {
        "rnn": (1, 1, cells.plain(functions)),
        "lstm": (4, 2, cells.lstm(functions, [case.weights([directions, units])] * 3, is_coupled=False)),
        "gru_after": (3, 1, cells.gru_reset_after(functions, case.weights([directions, units]))),
        "gru_before": (3, 3, cells.gru_reset_before(functions)),
    }[kind]
    matrices = [Weights(case.operand([directions, size, gates, units]) / size**0.5) for size in (depth, units)]
    if is_quantised:
        matrices[1] = matrices[1].quantized()
    lengths = case.input([rows], "int32", lambda shape: case.generator.integers(0, current(steps) + 1, shape, np.int32))
    sequence, last = run_layer(
        case.input([steps, rows, depth]), *matrices, case.weights([directions, gates, units]), cell,
        [case.input([directions, rows, units]) for _ in range(states)], case.choice([None, lengths]), is_reversed,
    )  # fmt: skip
    return [sequence, *last]


@pytest.fixture(params=["small", "spread", "fenced"])
def launching(request, schedule, monkeypatch):
    if request.param == "fenced":
        models.emulate_fence(monkeypatch)
    if request.param != "small":  # and as if there were more cores than there are, so that some work-items start late
        monkeypatch.setattr(schedules, "_MOST_SMALL_WEIGHTS", 0)
        monkeypatch.setattr(schedules, "_LEAST_WEIGHTS_PER_CORE", 1)
        target = target_for(choose(None))
        target = replace(target, limits=replace(target.limits, compute_units=3 * target.limits.compute_units))
        monkeypatch.setattr("clinfer.runtime.workspace.target_for", lambda *_: target)


@pytest.mark.seeds(16)
@pytest.mark.parametrize("kind", ["rnn", "lstm", "gru_after", "gru_before"])
@pytest.mark.sampled
def test_layers(case, schedule, launching, kind):
    case.check(*_layer(case, kind, steps=case.size(4), rows=case.size(7), units=case.fixed(24)))


@pytest.mark.seeds(16)
@pytest.mark.parametrize("kind", ["lstm", "gru_after"])
@pytest.mark.sampled
def test_one_step_of_bytes(case, schedule, launching, kind):
    """One step, since a state that differs in its last bit may round to another byte."""
    case.check(*_layer(case, kind, steps=1, rows=case.size(7), units=case.fixed(24), is_quantised=True))


@pytest.mark.parametrize(("units", "repeats"), [(16, None), (132, 3)])
def test_a_launch_for_each_step_or_one_in_all(case, schedule, units, repeats):
    plan = case.check(*_layer(case, "lstm", steps=3, rows=1, units=units))
    (launch,) = (each for each in plan.launches if each.name == "recurrent")
    assert launch.repeats == (None if schedule == "cpu" or capabilities.fence(target_for(choose(None))) else repeats)
    assert [each.name for each in plan.launches].count("gemm") == 1


def test_work_groups_wait_for_each_other_through_more_ticks_than_there_are_counters(case, monkeypatch):
    monkeypatch.setenv("CLINFER_SCHEDULE", "gpu")
    models.emulate_fence(monkeypatch)
    plan = case.check(*_layer(case, "lstm", steps=40, rows=1, units=600))
    (launch,) = (each for each in plan.launches if each.name == "recurrent")
    assert launch.repeats == (None if capabilities.fence(target_for(choose(None))) else 40)
