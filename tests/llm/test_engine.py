import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from clinfer.errors import DeviceError, InputError, ModelError
from clinfer.frontends.gguf.decoder import Decoder, as_constants
from clinfer.frontends.gguf.reader import read
from clinfer.ir import reference
from clinfer.ir.dtypes import FLOAT16
from clinfer.ir.value import constant, iota
from clinfer.llm.engine import Engine
from clinfer.llm.sampling import Sampling
from clinfer.runtime.devices import choose
from clinfer.runtime.plan import Plan
from tests.llm.files import ARCHITECTURES, TOKENS, write_model

IDS = np.random.default_rng(0).integers(0, len(TOKENS), 700).tolist()


def engine_for(path, context=1024):
    return Engine(read(path), choose(None), context, "fp32")


def by_definition(path, ids):
    """The decoder in NumPy, with no cache."""
    decoder = Decoder(read(path), 1024)
    x = decoder.embed(as_constants(decoder.input_tensors), constant(ids))
    for layer in decoder.layers:

        def attend(heads, layer=layer):
            kept, queries = decoder.split(heads)
            return decoder.attention(layer, queries, kept.cast(FLOAT16), 0)

        x = decoder.apply_layer(layer, as_constants(layer.tensors), x, layer.rope.turns(iota(len(ids))), attend)
    return reference.evaluate([decoder.logits(as_constants(decoder.output_tensors), x)])[0]


def first(count, tokens):
    return list(itertools.islice(tokens, count))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("engine") / "model.gguf", formats=["Q8_0"])


@pytest.fixture(scope="module")
def engine(path):
    return engine_for(path)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_prompts_and_single_tokens_compute_the_decoder(tmp_path, schedule, architecture):
    path = write_model(tmp_path / "model.gguf", architecture, ["Q8_0"])
    engine = engine_for(path)
    tokens = first(8, engine.tokens(IDS[:11], Sampling()))
    assert engine.stats().launches <= 8 * 2 + 8
    wanted = by_definition(path, IDS[:11] + tokens)
    assert tokens == wanted[10:-1].argmax(1).tolist()
    np.testing.assert_allclose(engine.logits(IDS[:11] + tokens), wanted, atol=2e-3)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_layer_takes_at_most_eight_launches_in_a_long_context(tmp_path, schedule, architecture):
    def launches(layers):
        engine = engine_for(write_model(tmp_path / f"{layers}.gguf", architecture, ["Q8_0"], layers=layers))
        first(2, engine.tokens(IDS[:530], Sampling()))
        return engine.stats().launches

    assert launches(4) - launches(2) <= 2 * 8


def test_yarns_own_settings(tmp_path):
    """With these turns and 8 pairs, the ramp runs from pair 1 to pair 3."""
    scaling = {"type": "yarn", "factor": 4.0, "yarn_beta_fast": 16.0, "yarn_beta_slow": 4.0, "yarn_attn_factor": 1.5}
    path = write_model(tmp_path / "model.gguf", settings={f"rope.scaling.{key}": x for key, x in scaling.items()})
    rope = Decoder(read(path), 1024).layers[0].rope
    np.testing.assert_allclose(rope.frequencies, 5e4 ** -(np.arange(8) / 8) * [1, 1, 0.625, *[0.25] * 5])
    assert rope.magnitude == 1.5


def test_a_prompt_of_several_chunks(schedule, path):
    engine, wanted = engine_for(path), by_definition(path, IDS[:577])
    np.testing.assert_allclose(engine.logits(IDS[:577]), wanted, atol=2e-3)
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


def test_an_interrupted_step_is_done_again(engine, monkeypatch):
    wanted, run = first(5, engine.tokens(IDS[:9], Sampling())), Plan.run

    def interrupted(*arguments):
        run(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Plan, "run", interrupted)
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


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "mamba"}, "has the architecture 'mamba'; clinfer runs llama, "),
        ({"settings": {"block_count": 2**31}}, "lacks the tensor 'blk.2."),
        ({"settings": {"block_count": 1}}, "has the tensor 'blk.1."),
        ({"settings": {"embedding_length": None}}, "llama.embedding_length, but has None"),
        ({"settings": {"attention.head_count": 0}}, "from 1 up as its llama.attention.head_count"),
        ({"settings": {"attention.head_count_kv": 3}}, "share 3 keys"),
        ({"settings": {"feed_forward_length": 96}}, r"of shape \[128, 64\], but its settings call for \[96, 64\]"),
        ({"settings": {"expert_count": 8}}, "mixture of experts"),
        ({"settings": {"rope.dimension_count": 64}}, "turns 64 features"),
        ({"settings": {"rope.scaling.type": "new"}}, "scaling of type 'new'"),
    ],
)
def test_a_file_that_does_not_add_up(tmp_path, changes, message):
    with pytest.raises(ModelError, match=message):
        engine_for(write_model(tmp_path / "model.gguf", **changes))


def test_a_token_takes_the_same_kernels_after_other_plans(path, schedule):
    def kernels(engine):
        with engine.timed() as timings:
            first(1, engine.tokens(IDS[:1], Sampling()))
        return [each.launch.source for each in timings]

    used = engine_for(path)
    used.logits(IDS[:20])
    assert kernels(used) == kernels(engine_for(path))
