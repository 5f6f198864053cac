"""Each family on a device, against the NumPy reference of its functions."""

import itertools

import numpy as np
import pytest

from benchmarks.definition import by_definition
from clinfer.cli.check import relative_error
from clinfer.codegen import capabilities
from clinfer.llm.engine import Engine
from clinfer.llm.sampling import Sampling
from clinfer.llm.step import Step
from clinfer.runtime.devices import choose, target_for
from tests.kernels import models
from tests.llm.configs import CONFIGS
from tests.llm.random_models import random_model

IDS = np.random.default_rng(0).integers(300, size=600).tolist()
QUICK = "qwen4_moe", "granite_hybrid", "deepseek_v3", "gemma4"  # which between them have every kind of block


def first(count, engine, prompt):
    return list(itertools.islice(engine.tokens(prompt, Sampling()), count))


def assert_likeliest(checkpoint, prompt, tokens):
    rows = by_definition(checkpoint, prompt + tokens)[len(prompt) - 1 : -1]
    np.testing.assert_allclose(rows[range(len(tokens)), tokens], rows.max(1), atol=1e-3)


@pytest.mark.parametrize(
    ("schedule", "name"),
    [
        pytest.param(own, x, marks=[pytest.mark.slow] * ((own, x) not in zip(["gpu", "cpu"] * 2, QUICK, strict=True)))
        for own, x in itertools.product(["cpu", "gpu"], CONFIGS)
    ],
    indirect=["schedule"],
)
def test_prompts_tokens_prefixes_and_abandoned_replies(schedule, name):
    checkpoint = random_model(CONFIGS[name])
    engine, prompt = Engine(checkpoint, choose(None), 128, "fp32"), IDS[:59]
    assert_likeliest(checkpoint, prompt, tokens := first(8, engine, prompt))
    np.testing.assert_allclose(engine.logits(IDS[:63]), by_definition(checkpoint, IDS[:63]), atol=1e-3)
    if name != "phi3_long":  # whose tokens depend on the length, which `assert_likeliest` does not follow
        for later in prompt + tokens + IDS[100:140], IDS[:50] + IDS[200:240], IDS[:40] + IDS[300:340]:
            assert_likeliest(checkpoint, later[:76], first(2, engine, later[:76]))


@pytest.mark.parametrize("schedule", ["gpu"], ids=["gpu_schedule"], indirect=True)
@pytest.mark.parametrize("name", [x if x == "qwen3_moe" else pytest.param(x, marks=pytest.mark.slow) for x in CONFIGS])
def test_decoding_in_a_gpus_chains(schedule, monkeypatch, name):
    models.emulate_chains(monkeypatch)
    # These matrices are so small that more of their work-groups abreast would overflow local memory.
    monkeypatch.setenv("CLINFER_LIMITS", "work_group_size=64")
    engine = Engine(checkpoint := random_model(CONFIGS[name]), choose(None), 128, "fp32")
    assert_likeliest(checkpoint, IDS[:1], first(8, engine, IDS[:1]))
    with engine.timed() as timings:
        first(1, engine, IDS[1:2])
    assert any(each.links for each in timings[0].plan.dispatches) == bool(capabilities.fence(target_for(choose(None))))


@pytest.mark.slow
@pytest.mark.parametrize("name", [*QUICK, "qwen3_5_moe", "lfm2"])
def test_long_prompts_and_replies_at_once(schedule, name):
    checkpoint = random_model(CONFIGS[name])
    engine, prompts = (
        Engine(checkpoint, choose(None), 1024, "fp32"),
        [IDS[:550], *(IDS[n : 7 * n] for n in range(1, 6))],
    )
    replies = zip(*(engine.tokens(each, Sampling()) for each in prompts), strict=True)
    for prompt, tokens in zip(prompts, np.transpose(list(itertools.islice(replies, 5))).tolist(), strict=True):
        assert_likeliest(checkpoint, prompt, tokens)


@pytest.mark.parametrize("name", [x if x == QUICK[0] else pytest.param(x, marks=pytest.mark.slow) for x in CONFIGS])
def test_the_default_precision(name):
    """Rounding may send a token to another expert, which changes the rest of its own prompt."""
    checkpoint, prompts = random_model(CONFIGS[name]), [IDS[n : n + 6] for n in range(0, 42, 6)]
    engine = Engine(checkpoint, choose(None), 128)
    assert np.median([relative_error(engine.logits(x), by_definition(checkpoint, x)) for x in prompts]) < 1e-2


def test_a_recurrent_model_resumes_from_a_state_that_it_kept(monkeypatch):
    engine, sizes, run = Engine(random_model(CONFIGS["granite_hybrid"]), choose(None), 512, "fp32"), [], Step.run
    monkeypatch.setattr(Step, "run", lambda step, works, *ids: sizes.append(works[0].size) or run(step, works, *ids))
    reply = first(40, engine, IDS[:100])
    for prompt in IDS[:100] + reply + IDS[:9], IDS[:97] + IDS[:20], IDS[:70] + IDS[:30], IDS[:70] + IDS[9:39]:
        first(1, engine, prompt)
    # From the reply's last block, from before the prompt's end, from the start, and from where that one parted.
    assert sizes[-4:] == [149 - 128, 117 - 80, 100, 100 - 64]


@pytest.mark.parametrize("name", ["qwen3_moe", "deepseek_v3"])
def test_the_host_waits_for_no_check_of_the_chosen_experts(name):
    engine = Engine(random_model(CONFIGS[name]), choose(None), 32)
    with engine.timed() as timings:
        first(1, engine, [1])
    assert timings and not any(each.plan.checks for each in timings)


def test_a_step_reads_only_the_chosen_experts():
    def bytes_read(count):
        engine = Engine(random_model(CONFIGS["qwen3_moe"] | {"num_experts": count}), choose(None), 32)
        with engine.timed() as timings:
            first(1, engine, [1])
        return sum(each.bytes_moved for each in timings)

    assert bytes_read(48) < 1.2 * bytes_read(6)
