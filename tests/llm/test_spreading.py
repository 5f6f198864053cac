import warnings
from dataclasses import replace

import numpy as np
import pytest

import clinfer
from benchmarks.definition import by_definition
from clinfer.errors import DeviceError, InputError
from clinfer.frontends.checkpoints.decoder import parts_of
from clinfer.ir.dtypes import FLOAT16
from clinfer.llm import residents
from clinfer.llm.engine import Engine
from clinfer.llm.placement import Placing
from clinfer.runtime import devices
from tests.llm.configs import CONFIGS
from tests.llm.files import write_model
from tests.llm.random_models import random_model
from tests.llm.test_families import IDS, assert_likeliest, first


def device_with(memory, kind=None, of=None):
    """Another handle on a real device, with a context of its own."""
    device = devices.Device((of or devices.choose(None))._device)
    device._limits, device.kind = replace(device._limits, memory=int(memory)), kind or device.kind
    return device


def placed(name, *shares):
    """For each device, its blocks as text. Its memory is a share of the weights'."""
    outer, blocks = parts_of(checkpoint := random_model(CONFIGS[name]))
    size = residents.size_of([outer, *(each.tensors for each in blocks)])
    found, _ = Placing("", outer, blocks, checkpoint.settings.context, 16, FLOAT16).place(
        [device_with(share * size, kind) for kind, share in shares]
    )
    return [" ".join(f"{each.half}{each.layer}" for each in share.blocks) for share in found]


def test_experts_leave_the_gpu_first():
    assert placed("mixtral", ("gpu", 0.6), ("cpu", 9)) == ["mix0 feed0 mix1 mix2", "feed1 feed2"]


def test_the_cpu_takes_only_what_the_gpus_cannot():
    assert placed("llama", ("gpu", 9), ("cpu", 9)) == ["mix0 feed0 mix1 feed1 mix2 feed2"]
    assert placed("llama", ("gpu", 0.7), ("cpu", 9)) == ["mix0 feed0 mix1", "feed1 mix2 feed2"]
    assert placed("llama", ("gpu", 2), ("gpu", 4), ("cpu", 9)) == ["mix0", "feed0 mix1 feed1 mix2 feed2"]


@pytest.mark.parametrize("name", ["gemma4", pytest.param("qwen3_5_moe", marks=pytest.mark.slow)])
def test_a_spread_model_gives_the_same_results(name):
    checkpoint = random_model(CONFIGS[name])
    size = sum(each.nbytes for each in checkpoint.tensors.values())
    engine = Engine(checkpoint, [device_with(0.9 * size), device_with(1e9, of=clinfer.devices()[-1])], 32, "fp32")
    assert len(engine.devices) == 2
    assert_likeliest(checkpoint, IDS[:9], first(5, engine, IDS[:9]))
    np.testing.assert_allclose(engine.logits(IDS[:9]), by_definition(checkpoint, IDS[:9]), atol=1e-3)


def test_a_model_spreads_by_itself_and_says_so(tmp_path, monkeypatch):
    path = write_model(tmp_path / "model.gguf", layers=4)
    wanted = clinfer.LanguageModel(path, context=32).logits(IDS[:1])
    small = [device_with(0.8 * path.stat().st_size) for _ in range(2)]
    monkeypatch.delenv("CLINFER_DEVICE", raising=False)
    monkeypatch.setattr(devices, "candidates", lambda: small)
    with warnings.catch_warnings(record=True, action="always") as said:
        model = clinfer.LanguageModel(path, context=32)
        np.testing.assert_allclose(model.logits(IDS[:1]), wanted, atol=1e-4)
    assert model.devices == small and ["is spread over" in str(each.message) for each in said] == [True]
    with pytest.raises(DeviceError, match="too large"):
        clinfer.LanguageModel(path, small[0], context=32)


def test_a_model_that_fits_nowhere_is_refused_before_anything_is_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr(residents, "load", None)
    with pytest.raises(DeviceError, match=r"too large for .* and .* its weights take"):
        clinfer.LanguageModel(write_model(tmp_path / "model.gguf"), [device_with(1e5), device_with(1e5)])
    for wanted in [], [0, 0]:
        with pytest.raises(InputError, match="none twice"):
            clinfer.LanguageModel(tmp_path / "model.gguf", wanted)
