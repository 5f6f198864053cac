"""Graphs recorded from llama.cpp give llama.cpp's logits."""

import contextlib
import importlib

import numpy as np
import pytest

import clinfer
from benchmarks.checkpoints import smollm2
from clinfer.frontends.checkpoints.formats import TYPES
from tests.ggml.oracle import ENGINES

pytestmark = pytest.mark.slow

PROMPT = [504, 3575, 282, 4649, 314, 7042, 28, 284, 260, 3575, 282, 4749]


@contextlib.contextmanager
def decoder(path, recorder, *, repacks=False, **options):
    """A function from the next tokens to the last one's logits."""
    llama = importlib.import_module("llama_cpp")
    llama.llama_backend_init()
    model_params, params = llama.llama_model_default_params(), llama.llama_context_default_params()
    model_params.use_extra_bufts = repacks
    for name, value in {"n_ctx": 256, "n_threads": 1, "n_threads_batch": 1, **options}.items():
        setattr(params, name, value)
    params.cb_eval = recorder.callback
    model = llama.llama_model_load_from_file(str(path).encode(), model_params)
    context = llama.llama_init_from_model(model, params)
    vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

    def decode(tokens):
        held = (llama.llama_token * len(tokens))(*tokens)
        assert llama.llama_decode(context, llama.llama_batch_get_one(held, len(tokens))) == 0
        return np.ctypeslib.as_array(llama.llama_get_logits_ith(context, -1), [vocabulary]).copy()

    try:
        yield decode
    finally:
        llama.llama_free(context)
        llama.llama_model_free(model)


def assert_logits(graph, feeds, wanted):
    for engine, run in ENGINES.items():
        error = np.linalg.norm(run(graph, feeds)[-1] - wanted) / np.linalg.norm(wanted)
        assert error <= 1e-2, engine


@pytest.mark.parametrize("flash_attention", [0, 1])
@pytest.mark.parametrize("past", [0, len(PROMPT) - 1], ids=["prefill", "decode"])
def test_smollm2(past, flash_attention):
    recorder = clinfer.ggml.Recorder()
    with decoder(smollm2("F16"), recorder, flash_attn_type=flash_attention) as decode:
        if past:
            decode(PROMPT[:past])
        with recorder:
            wanted = decode(PROMPT[past:])
    assert_logits(recorder.graph(), recorder.feeds(), wanted)


def test_a_quantised_cache():
    recorder, q8_0 = clinfer.ggml.Recorder(), TYPES["Q8_0"].number
    with decoder(smollm2("F16"), recorder, flash_attn_type=1, type_k=q8_0, type_v=q8_0) as decode:
        decode(PROMPT[:-1])
        with recorder:
            wanted = decode(PROMPT[-1:])
    assert_logits(recorder.graph(), recorder.feeds(), wanted)


def test_a_graph_serves_other_tokens_than_it_was_recorded_with():
    first, second = clinfer.ggml.Recorder(), clinfer.ggml.Recorder()
    for recorder, tokens in ((first, PROMPT[::-1]), (second, PROMPT)):
        with decoder(smollm2("F16"), recorder) as decode, recorder:
            wanted = decode(tokens)
    assert_logits(first.graph(), second.feeds(), wanted)


def test_quantised_weights_stay_packed():
    """llama.cpp quantises the activations too, so the two agree on the token and not on the digits."""
    recorder = clinfer.ggml.Recorder()
    with decoder(smollm2("Q8_0"), recorder) as decode, recorder:
        wanted = decode(PROMPT)
    graph = recorder.graph()
    ours, exported = (run(graph, recorder.feeds())[-1] for run in ENGINES.values())
    assert ours.argmax() == exported.argmax() == wanted.argmax()
    assert np.linalg.norm(ours - exported) <= 1e-2 * np.linalg.norm(ours)
    assert graph.stats().device_bytes < 1.5 * smollm2("Q8_0").stat().st_size


def test_two_graphs_in_one_recording():
    recorder = clinfer.ggml.Recorder()
    with decoder(smollm2("F16"), recorder, n_ubatch=4) as decode:
        with pytest.raises(clinfer.Error, match="more than one graph"), recorder:
            decode(PROMPT)
        with pytest.raises(clinfer.Error, match="nothing was recorded"):
            recorder.graph()


def test_repacked_weights_are_refused():
    recorder = clinfer.ggml.Recorder()
    with (
        decoder(smollm2("Q4_0"), recorder, repacks=True) as decode,
        pytest.raises(clinfer.Error, match="use_extra_bufts=False"),
        recorder,
    ):
        decode(PROMPT)
