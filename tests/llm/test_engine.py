import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import shapes
from benchmarks.definition import by_definition
from clinfer import compiler
from clinfer.codegen import capabilities
from clinfer.errors import DeviceError, InputError, ModelError
from clinfer.frontends.checkpoints.gguf import interpret, read
from clinfer.kernels import chain
from clinfer.llm.engine import Engine
from clinfer.llm.sampling import Sampling
from clinfer.llm.step import Step
from clinfer.runtime.devices import choose, target_for
from clinfer.runtime.executable import Executable
from tests.kernels import models
from tests.llm.files import ARCHITECTURES, TOKENS, write_model

IDS = np.random.default_rng(0).integers(0, len(TOKENS), 700).tolist()


def engine_for(path, context=1024, precision="fp32"):
    return Engine(read(path), choose(None), context, precision)


def first(count, tokens):
    return list(itertools.islice(tokens, count))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("engine") / "model.gguf", formats=["Q8_0"])


@pytest.fixture(scope="module")
def engine(path):
    return engine_for(path)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.sampled
def test_prompts_and_single_tokens_compute_the_decoder(tmp_path, schedule, architecture):
    path = write_model(tmp_path / "model.gguf", architecture, ["Q8_0"])
    engine = engine_for(path)
    tokens = first(8, engine.tokens(IDS[:11], Sampling()))
    assert engine.stats().launches <= 8 * 2 + 8
    wanted = by_definition(read(path), IDS[:11] + tokens)
    assert tokens == wanted[10:-1].argmax(1).tolist()
    np.testing.assert_allclose(engine.logits(IDS[:11] + tokens), wanted, atol=1e-4)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.sampled
def test_a_layer_takes_at_most_eight_launches_in_a_long_context(tmp_path, monkeypatch, schedule, architecture):
    monkeypatch.setattr(chain, "join", lambda launches, _: launches)  # a chain would hide its kernels

    def launches(layers):
        engine = engine_for(write_model(tmp_path / f"{layers}.gguf", architecture, ["Q8_0"], layers=layers))
        first(3, engine.tokens(IDS[:530], Sampling()))
        return engine.stats().launches

    target = target_for(choose(None))
    joins_apart = not target.is_cpu and not capabilities.fence(target)  # the splits of attention
    assert launches(4) - launches(2) <= 2 * (8 + joins_apart)


@pytest.mark.parametrize("schedule", ["cpu"], ids=["cpu_schedule"], indirect=True)
def test_a_cpu_decodes_with_one_launch_a_layer(tmp_path, schedule):
    def launches(layers):
        engine = engine_for(write_model(tmp_path / f"{layers}.gguf", formats=["Q8_0"], layers=layers))
        first(3, engine.tokens(IDS[:1], Sampling()))
        return engine.stats().launches

    assert launches(4) - launches(2) == 2


@pytest.mark.parametrize("schedule", ["gpu"], ids=["gpu_schedule"], indirect=True)
def test_a_gpu_with_a_fence_decodes_experts_with_two_launches_a_layer(schedule, monkeypatch):
    models.emulate_chains(monkeypatch)

    def launches(layers):
        contents = shapes.qwen3_moe("Q4_K", layers=layers, experts=16, vocabulary=256)
        engine = Engine(interpret("random", contents), choose(None), 64)
        first(3, engine.tokens([1], Sampling()))
        return engine.stats().launches

    assert launches(3) - launches(2) == (2 if capabilities.fence(target_for(choose(None))) else 8)


@pytest.mark.sampled
def test_a_prompt_of_several_chunks(schedule, path):
    engine, wanted = engine_for(path), by_definition(read(path), IDS[:577])
    np.testing.assert_allclose(engine.logits(IDS[:577]), wanted, atol=1e-4)
    assert next(engine.tokens(IDS[:577], Sampling())) == wanted[-1].argmax()


def test_nothing_is_built_as_the_context_grows(schedule, path):
    engine = engine_for(path, 600)
    tokens = engine.tokens(IDS[:1], Sampling())
    next(tokens)
    builds = engine.stats().builds
    assert len(list(tokens)) == 599
    assert engine.stats().builds == builds


def test_a_shared_prefix_is_not_computed_again(path, engine):
    wanted = first(4, engine_for(path).tokens([*IDS[:600], 5, 6], Sampling()))
    first(3, engine.tokens(IDS[:620], Sampling()))
    tokens = engine.tokens([*IDS[:600], 5, 6], Sampling())
    found, launches = [next(tokens)], engine.stats().launches
    assert found + first(3, tokens) == wanted
    next(engine.tokens(IDS[1:603], Sampling()))
    assert launches < 0.6 * engine.stats().launches


def test_replies_may_interleave(engine):
    prompts = [IDS[start : start + 9] for start in range(4)]
    wanted = [first(12, engine.tokens(prompt, Sampling())) for prompt in prompts]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda prompt: first(12, engine.tokens(prompt, Sampling())), prompts)) == wanted


@pytest.mark.parametrize("count", [2, 7])
@pytest.mark.sampled
def test_replies_that_are_read_in_turn_share_steps(tmp_path, schedule, monkeypatch, count):
    path = write_model(tmp_path / "model.gguf", "gemma3", ["Q8_0"])
    engine, steps, run = engine_for(path), [], Step.run
    hows = Sampling(), Sampling(1.0, seed=1), Sampling(2.0, top_k=5, repetition_penalty=2, seed=2)
    jobs = [(IDS[: 5 + 9 * n], hows[n % 3]) for n in range(count)]
    wanted = [first(20, engine.tokens(*job)) for job in jobs]
    monkeypatch.setattr(Step, "run", lambda step, works, *ids: steps.append(len(works)) or run(step, works, *ids))
    found = first(20, zip(*(engine.tokens(*job) for job in jobs), strict=True))
    assert np.transpose(found).tolist() == wanted
    assert steps == [1] * count + [count] * (19 + (schedule == "gpu"))  # which runs a step ahead


def test_long_rope_goes_by_the_length(tmp_path):
    factors = {"rope_factors_long.weight": np.arange(6) + 2, "rope_factors_short.weight": np.ones(6)}
    path = write_model(
        tmp_path / "m.gguf", "phi3", extra=factors, settings={"rope.scaling.original_context_length": 36}
    )
    engine, tokens = engine_for(path), IDS[:33]
    for token in first(8, engine.tokens(tokens, Sampling())):
        assert token == by_definition(read(path), tokens)[-1].argmax()
        tokens.append(token)
    for count in 36, 37:
        np.testing.assert_allclose(engine.logits(IDS[:count]), by_definition(read(path), IDS[:count]), atol=1e-4)


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize(
    ("large", "small"), [("attn_v", "attn_output"), ("attn_k", "attn_q"), ("attn_q", "attn_k"), ("ffn_up", "ffn_down")]
)
def test_numbers_beyond_half_precision(tmp_path, precision, large, small):
    path = write_model(tmp_path / "model.gguf", factors={large: 1e5, small: 1e-5})
    tokens = first(6, engine_for(path, precision=precision).tokens(IDS[:20], Sampling()))
    wanted = by_definition(read(path), IDS[:20] + tokens)
    assert tokens == wanted[19:-1].argmax(1).tolist()
    np.testing.assert_allclose(engine_for(path, precision=precision).logits(IDS[:20] + tokens), wanted, atol=2e-2)


@pytest.mark.parametrize("how", [Sampling(), Sampling(1.0)])
def test_logits_that_are_not_finite_are_an_error(tmp_path, schedule, how):
    bias = np.where(np.arange(len(TOKENS)) == 200, np.nan, 0)
    engine = engine_for(write_model(tmp_path / "model.gguf", extra={"output.bias": bias}), precision="fp16")
    with pytest.raises(ModelError, match="not finite"):
        next(engine.tokens(IDS[:1], how))
    with pytest.raises(ModelError, match="not finite"):
        engine.logits(IDS[:1])


def test_memory_is_taken_as_it_is_used_and_a_window_keeps_only_itself(tmp_path):
    def growth(**settings):
        engine = engine_for(write_model(tmp_path / "m.gguf", settings={"context_length": 2**20, **settings}), None)
        tokens = engine.tokens(IDS[:1], Sampling())
        first(10, tokens)
        before = engine.stats().device_bytes
        assert before < 1e6 and engine.context == 2**20
        first(600, tokens)
        return engine.stats().device_bytes - before

    assert growth() > 1e5 > 1e3 > growth(**{"attention.sliding_window": 40})


def test_the_default_context_is_what_memory_allows(path, monkeypatch):
    monkeypatch.setenv("CLINFER_LIMITS", "memory=500000")
    assert 256 < engine_for(path, None).context < 1024


def test_a_warm_start_traces_nothing(path, monkeypatch):
    wanted = first(3, engine_for(path).tokens(IDS[:9], Sampling()))
    monkeypatch.setattr(compiler, "lower", None)
    engine = engine_for(path)
    assert first(3, engine.tokens(IDS[:9], Sampling())) == wanted
    assert len(first(3, engine.tokens(IDS[:20], Sampling()))) == 3


def test_an_interrupted_step_is_done_again(engine, monkeypatch):
    wanted, run = first(5, engine.tokens(IDS[:9], Sampling())), Executable.run

    def interrupted(*arguments):
        run(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Executable, "run", interrupted)
        next(engine.tokens(IDS[:4] + IDS[20:30], Sampling()))
    assert first(5, engine.tokens(IDS[:9], Sampling())) == wanted


@pytest.mark.parametrize(
    "how",
    [
        Sampling(0.7, top_k=6, top_p=1, min_p=0),
        Sampling(2.0, top_k=0, top_p=0.2, min_p=0),
        Sampling(1.0, top_k=40, top_p=1, min_p=0.4),
        Sampling(1.0, top_k=6, top_p=1, min_p=0, repetition_penalty=3),
        Sampling(1.0, top_k=6, top_p=0, min_p=1),
    ],
)
@pytest.mark.sampled
def test_tokens_are_drawn_from_the_filtered_distribution(engine, how):
    prompt = IDS[:5] + first(10, engine.tokens(IDS[:5], Sampling()))
    logits, penalty = engine.logits(prompt)[-1].astype(np.float64), how.repetition_penalty
    logits[prompt] = np.where(logits > 0, logits / penalty, logits * penalty)[prompt]
    order = np.argsort(-logits)[: how.top_k or None]
    odds = np.exp(logits[order] - logits.max())
    is_kept = ((odds.cumsum() - odds) / odds.sum() < how.top_p) & (odds >= how.min_p) | (odds == 1)
    wanted = np.bincount(order, is_kept * odds ** (1 / how.temperature), len(logits))
    wanted *= 600 / wanted.sum()

    drawn = [next(engine.tokens(prompt, replace(how, seed=seed))) for seed in range(600)]
    assert (abs(np.bincount(drawn, minlength=len(logits)) - wanted) <= 4 * np.sqrt(wanted)).all()


def test_a_seed_repeats_a_reply(engine):
    replies = [first(12, engine.tokens(IDS[:5], Sampling(1.5, seed=seed))) for seed in (1, 1, 2, None, None)]
    assert replies[0] == replies[1]
    assert len(set(map(tuple, replies))) == 4


@pytest.mark.parametrize(
    ("ids", "message"),
    [([], "empty"), ([1] * 1025, "beyond the context of 1024"), ([len(TOKENS)], "outside the vocabulary"),
     ([-1], "outside"), ([0.5], "integers"), ([[1], [1, 2]], "integers"), ("text", "integers")],
)  # fmt: skip
def test_bad_prompts(engine, ids, message):
    with pytest.raises(InputError, match=message):
        engine.tokens(ids, Sampling())


def test_a_model_too_large_for_the_device(path, monkeypatch):
    monkeypatch.setenv("CLINFER_LIMITS", "memory=100000")
    with pytest.raises(DeviceError, match=r"too large for .* its weights take"):
        Engine(read(path), choose(None), 1024)


def test_a_token_takes_the_same_kernels_after_other_plans(path, schedule):
    def kernels(engine):
        with engine.timed() as timings:
            first(1, engine.tokens(IDS[:1], Sampling()))
        return [each.kernel.code.source for each in timings]

    used = engine_for(path)
    used.logits(IDS[:20])
    assert kernels(used) == kernels(engine_for(path))
