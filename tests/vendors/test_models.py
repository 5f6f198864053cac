"""Published models with the device's own schedule and the GPU's. `make test-rusticl` runs these there."""

import numpy as np
import pytest

from benchmarks.checkpoints import smollm2
from benchmarks.definition import by_definition
from benchmarks.zoo import MODELS, sentences
from clinfer.frontends.checkpoints.loading import load
from clinfer.llm.engine import Engine
from clinfer.llm.sampling import Sampling
from clinfer.runtime.devices import choose
from tests.onnx.test_real_models import check

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("each_schedule")]


@pytest.fixture(params=["", "gpu"], ids=["own", "gpu"])
def each_schedule(request, monkeypatch):
    monkeypatch.setenv("CLINFER_SCHEDULE", request.param)


def test_minilm():
    check(MODELS["minilm"].path(), sentences(2, 40))


def test_smollm2():
    checkpoint, ids = load(str(smollm2("F16"))), list(range(1000, 1040))
    engine, wanted = Engine(checkpoint, choose(None), 64), by_definition(checkpoint, ids)
    assert np.linalg.norm(engine.logits(ids) - wanted) < 5e-3 * np.linalg.norm(wanted)  # the cache holds halves
    for length in 39, 40:  # as a prompt, and then as one more token
        assert next(engine.tokens(ids[:length], Sampling())) == wanted[length - 1].argmax()
