import gc
import itertools
import json
import pickle
import random
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import clinfer
from clinfer.errors import ContextError, InputError, ModelError
from clinfer.frontends.checkpoints.gguf import file as gguf_file
from clinfer.frontends.checkpoints.gguf import interpret
from clinfer.llm.reply import Reply
from clinfer.llm.request import Request
from clinfer.llm.stream import Stream
from tests.llm.files import write_model
from tests.llm.folders import edit, write_folder
from tests.llm.vocabularies import sentencepiece, tokenizer_of

HELLO = [{"role": "user", "content": "hello"}]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model") / "m.gguf")


@pytest.fixture(scope="module")
def model(file):
    with clinfer.LanguageModel(write_folder(file.with_name("folder"), file), context=64) as model:
        yield model


def test_generating_follows_the_logits(model):
    reply = model.generate("hello", 6)
    text = "".join(reply)
    assert (reply.prompt, reply.ending, len(reply.ids)) == (model.tokenize("hello"), "max_tokens", 6)
    assert model.logits(reply.prompt + reply.ids)[len(reply.prompt) - 1 : -1].argmax(1).tolist() == reply.ids
    assert "".join(model.generate(np.array(reply.prompt), 6)) == text
    assert list(model.generate("hello", 0)) == []
    assert model.stats().launches > 0


def test_chat_continues_the_rendered_prompt(model):
    prompt = "<|im_start|>user\nhello<|im_end|>\n<|im_start|>assistant\n"
    assert model.detokenize(model.chat(HELLO).prompt) == prompt
    settings = {"max_tokens": 8, "temperature": 2.0, "seed": 1}
    assert list(model.chat(HELLO, **settings)) == list(model.generate(prompt, **settings))


@pytest.mark.parametrize(
    ("said", "limit", "stops", "text", "ending"),
    [
        ("hello é</s>hello", None, [], "hello é", "model"),
        ("hello é", 3, [], "hello ", "max_tokens"),
        ("hello hello é", None, ["o é"], "hello hell", "stop"),
        ("hello<|user|>hello", None, ["<|user|>"], "hello", "stop"),
        ("hello<|user|>hello", None, ["lo<|user|> h"], "hel", "stop"),
        ("hello<|user|>hello", None, ["<|user|>x"], "hello hello", "context"),
        ("hello<|user|>hello", None, ["user"], "hello hello", "context"),
        ("hello hello", None, ["o é"], "hello hello", "context"),
    ],
)
def test_endings(said, limit, stops, text, ending):
    tokenizer = tokenizer_of(sentencepiece(add_bos_token=False))
    request = Request([0])
    request.tokens += tokenizer.encode(said)
    scheduler = SimpleNamespace(context=len(request.tokens) - 1)  # which has no step left to run
    reply = Reply(Stream(request, scheduler), tokenizer, limit, stops, starts_text=True)
    assert ("".join(reply), reply.ending) == (text, ending)


def test_a_full_context_ends_a_reply(model):
    reply = model.generate([40] * 62, 10**30)
    list(reply)
    assert (reply.ending, len(reply.ids)) == ("context", 3)
    with pytest.raises(ContextError, match=r"65 tokens.*context of 64"):
        model.generate([40] * 65)


def test_an_abandoned_reply_leaves_the_model_usable(model):
    wanted, first = list(model.generate("hello", 8)), model.generate("hello", 8)
    start = list(itertools.islice(first, 2))
    next(model.generate("12", 8))
    assert start + list(first) == wanted


@pytest.mark.parametrize(
    "arguments",
    [
        {"prompt": ""}, {"prompt": None}, {"prompt": b"a"}, {"prompt": [1.5]}, {"prompt": [-1]}, {"prompt": [10**6]},
        {"max_tokens": -1}, {"max_tokens": 1.5}, {"temperature": -1}, {"top_p": "high"}, {"stop": ""}, {"stop": 3},
        {"logit_bias": {10**6: 1}}, {"logit_bias": {"1": 1}}, {"logit_bias": {1: 101}}, {"logprobs": 21},
        {"presence_penalty": 3}, {"frequency_penalty": float("nan")},
    ],
    ids=str,
)  # fmt: skip
def test_bad_arguments_raise_at_the_call(model, arguments):
    with pytest.raises(InputError):
        model.generate(**{"prompt": "hello"} | arguments)


def test_biases_and_penalties(model):
    bias, presence, frequency = {40: 3, 41: 2.5, 42: -100}, 0.5, 0.3
    reply = model.generate("hello", 12, logit_bias=bias, presence_penalty=presence, frequency_penalty=frequency)
    list(reply)
    logits = model.logits(reply.prompt + reply.ids)[len(reply.prompt) - 1 : -1]
    logits[:, list(bias)] += list(bias.values())
    counts = np.array([np.bincount(np.int64(reply.ids[:n]), minlength=logits.shape[1]) for n in range(len(logits))])
    assert (logits - presence * (counts > 0) - frequency * counts).argmax(1).tolist() == reply.ids
    assert logits.argmax(1).tolist() != reply.ids


@pytest.mark.parametrize("length", [1, 2, 700])
@pytest.mark.sampled
def test_log_probabilities_are_the_models_own(file, schedule, length):
    model, prompt = clinfer.LanguageModel(file, precision="fp32"), [7 + each * each % 200 for each in range(length)]
    list(model.generate(prompt, 1))  # whose cache has no scores
    reply = model.generate(prompt, 4, temperature=2, seed=1, logit_bias={40: 1}, logprobs=3, prompt_logprobs=True)
    list(reply)
    logits = model.logits(prompt + reply.ids)[:-1].astype(np.float64)
    wanted, found = logits - np.log(np.exp(logits).sum(1, keepdims=True)), reply.prompt_logprobs + reply.logprobs
    assert [each.token for each in found] == prompt[1:] + reply.ids
    for row, each in zip(wanted, found, strict=True):
        tokens, logprobs = zip((each.token, each.logprob), *each.alternatives, strict=True)
        np.testing.assert_allclose(logprobs, row[list(tokens)], atol=1e-3)
        np.testing.assert_allclose(logprobs[1:], np.sort(row)[:-4:-1], atol=1e-3)


def test_a_text_far_beyond_the_context_is_not_read_to_its_end(model):
    for ask in model.generate, lambda text: model.chat([{"role": "user", "content": text}]):
        with pytest.raises(ContextError, match="more than"):
            ask("a b " * 10**5 + "\ud800")


@pytest.mark.sampled
def test_after_warming_up_no_reply_builds_anything(file, schedule):
    model = clinfer.LanguageModel(file)
    model.warm_up()
    builds, generator = model.stats().builds, random.Random(0)
    for count in 1, 2, 3, 5, 12, 40:
        settings = {"temperature": count % 3, "top_k": generator.choice([0, 5, 100]), "frequency_penalty": count % 2}
        prompts = ([generator.randrange(200)] * generator.choice([1, 2, 3, 20, 70, 600]) for _ in range(count))
        replies = [model.generate(each, 3, logprobs=2, **settings) for each in prompts]
        while replies := [each for each in replies if not each.is_over]:
            model.step(replies)
            [each.advance() for each in replies if each.stream.is_ready]
    assert model.stats().builds == builds


def test_the_sampling_that_a_model_recommends(tmp_path, file, model):
    folder = write_folder(tmp_path / "folder", file)
    (folder / "generation_config.json").write_text(json.dumps({"do_sample": True, "top_p": 0.8}))
    usual = {"temperature": 1, "top_k": 50, "min_p": 0, "repetition_penalty": 1}
    assert clinfer.LanguageModel(folder).recommended_sampling == usual | {"top_p": 0.8}
    assert model.recommended_sampling == {"temperature": 0.7}
    contents = gguf_file.read(file)
    contents.metadata.update({"general.sampling.temp": float(np.float32(0.6)), "general.sampling.top_k": -1})
    assert interpret("m", contents).generation.sampling == {"temperature": 0.6, "top_k": 0}


def test_it_pickles_as_its_files(tmp_path, file):
    folder = write_folder(tmp_path / "folder", file)
    model = clinfer.LanguageModel(folder, context=50, quantize="Q8_0")
    data = pickle.dumps(model)
    copy = pickle.loads(pickle.dumps(pickle.loads(data)))
    assert len(data) < 2000 and (copy.context, copy.device) == (50, model.device)
    assert np.array_equal(copy.logits([1, 2]), model.logits([1, 2]))
    later = clinfer.LanguageModel(folder)
    edit(folder / "config.json", rope_theta=10)
    with pytest.raises(ModelError, match="no longer"):
        pickle.loads(data).tokenize("a")
    with pytest.raises(clinfer.Error, match="cannot be pickled"):
        pickle.dumps(later)


def test_bad_models(file):
    for arguments in ((None,), (file, None, 0), (file, None, "many"), (file, None, 64, 4), ("model.safetensors",)):
        with pytest.raises(InputError):
            clinfer.LanguageModel(*arguments)
    with clinfer.LanguageModel(file, context=64) as model, pytest.raises(ModelError, match="no chat template"):
        model.chat(HELLO)
    with pytest.raises(clinfer.Error, match="closed"):
        next(model.generate("a"))


def test_what_a_folder_asks_of_replies(tmp_path, file, model):
    usual = model.generate("hello", 6)
    text = "".join(usual)

    def reply(**asked):
        (folder / "generation_config.json").write_text(json.dumps(asked))
        made = clinfer.LanguageModel(folder, context=64).generate("hello", 6)
        return "".join(made), made.ids

    folder = write_folder(tmp_path / "folder", file)
    assert not set(reply(suppress_tokens=usual.ids)[1]) & set(usual.ids)
    assert usual.ids[1] not in reply(bad_words_ids=[usual.ids[1:2]])[1]
    assert reply(begin_suppress_tokens=usual.ids[:1])[1][0] != usual.ids[0]
    assert reply(begin_suppress_tokens=usual.ids[1:2])[1] == usual.ids
    assert reply(eos_token_id=[2, 3, 4, usual.ids[2]])[1] == usual.ids[:3]
    assert reply(stop_strings=text[-1])[0] == text.partition(text[-1])[0]


def test_a_folders_prompt_is_what_its_template_writes(tmp_path, file):
    folder = write_folder(tmp_path / "folder", file)
    single = [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]
    edit(folder / "tokenizer.json", post_processor={"type": "TemplateProcessing", "single": single})
    with clinfer.LanguageModel(folder) as model:
        assert (model.tokenize("hello")[0], model.chat(HELLO).prompt[0], model.context) == (0, 2, 1024)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists a process's maps so")
@pytest.mark.parametrize("kind", ["Q8_0", "F16", "BF16"])
@pytest.mark.sampled
def test_closing_unmaps_the_file(tmp_path, kind):
    path = write_model(tmp_path / "m.gguf", formats=[kind])
    gc.disable()
    try:
        with clinfer.LanguageModel(path) as model:
            list(model.generate("hello", 2))
        assert str(path) not in Path("/proc/self/maps").read_text()
    finally:
        gc.enable()
    assert model.detokenize(model.tokenize("hello")) == "hello"


@pytest.mark.slow
@pytest.mark.parametrize("quantize", [None, "Q8_0", "Q4_0"])
def test_smollm_answers(quantize):
    with clinfer.LanguageModel("hf:HuggingFaceTB/SmolLM2-135M-Instruct", quantize=quantize) as model:
        assert "Paris" in "".join(model.chat([{"role": "user", "content": "What is the capital of France?"}], 20))
