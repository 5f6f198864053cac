import random
import sys

import numpy as np
import pytest

from clinfer.errors import Error, InputError, ModelError
from clinfer.frontends.checkpoints.gguf.file import read
from clinfer.llm.text.streaming import Stops
from tests.llm.vocabularies import byte_level, sentencepiece, tokenizer_of


def spelled(metadata, text):
    tokenizer = tokenizer_of(metadata)
    return " ".join(map(tokenizer.text_of, tokenizer.encode(text)))


@pytest.mark.parametrize(
    ("pre", "tokens"),
    [
        ("default", "123 4 Ġ aB ' s Ċ Ċ w h o l e"),
        ("gpt-2", "1234 Ġ aB 's Ċ Ċ w h o l e"),
        ("smollm", "1 2 3 4 Ġ aB 's Ċ Ċ w h o l e"),
        ("qwen2", "1 2 3 4 Ġ aB 's ĊĊ w h o l e"),
        ("dbrx", "123 4 Ġ aB 's ĊĊ w h o l e"),
        ("llama-bpe", "<s> 123 4 Ġ aB 's ĊĊ whole"),
        ("tekken", "<s> 1 2 3 4 Ġ a B 's ĊĊ whole"),
        ("gpt-4o", "123 4 Ġ a B 's ĊĊ w h o l e"),
    ],
)
def test_families_cut_digits_capitals_and_lines_in_their_own_ways(pre, tokens):
    assert spelled(byte_level(pre), "1234 aB's\n\nwhole") == tokens


def test_sentencepiece():
    assert spelled(sentencepiece(), "hello é</s>he") == "<s> ▁hello ▁ <0xC3> <0xA9> </s> ▁ he"
    assert spelled(sentencepiece(), "<s>hello") == "<s> ▁hello"
    assert spelled(sentencepiece(add_space_prefix=False, add_bos_token=False), "hello<think>") == "hello <think>"
    assert spelled(sentencepiece() | {"general.name": "Phi-3"}, "<|user|>\n hello") == "<s> <|user|> ▁hello"


@pytest.mark.parametrize("metadata", [byte_level(), byte_level("llama-bpe"), sentencepiece()])
def test_decoding_undoes_encoding(metadata):
    tokenizer, generator = tokenizer_of(metadata), random.Random(0)
    bits = ["hello", " ", "\n", "\0", "é", "🦙", "日本", "</s>", "<think>", "<0x41>", "<|im_", "12", "\xad"]
    for _ in range(100):
        text = "".join(generator.choices(bits, k=generator.randrange(8)))
        assert tokenizer.decode(tokenizer.encode(text)) == text


def test_ends_are_known_by_number_and_by_text():
    tokenizer = tokenizer_of(byte_level(eot_token_id=4))
    assert sorted(map(tokenizer.text_of, tokenizer.vocabulary.ends)) == ["</s>", "<|im_end|>", "<|user|>"]


def test_an_html_tag_is_no_end():
    metadata = byte_level(eos_token_id=3)
    metadata["tokenizer.ggml.token_type"][1] = 4
    tokenizer = tokenizer_of(metadata)
    assert (tokenizer.vocabulary.ends, tokenizer.piece(1)) == ({3}, b"</s>")


def test_a_file_may_end_every_text():
    assert spelled(sentencepiece(add_eos_token=True), "hello") == "<s> ▁hello </s>"


def test_only_text_shows_in_a_reply():
    tokenizer = tokenizer_of(sentencepiece())
    assert b"".join(map(tokenizer.piece, [*tokenizer.encode("<think>hello<|user|>"), 10**6])) == b"<think> hello"


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        (byte_level(model="rwkv"), "tokenizer 'rwkv'"),
        (byte_level("novel"), "pre-tokenizer 'novel'"),
        (sentencepiece(remove_extra_whitespaces=True), "remove_extra_whitespaces"),
        (byte_level(add_space_prefix=True), "add_space_prefix"),
        (byte_level(merges=["no such"]), "vocabulary is damaged"),
        (byte_level(merges=3), "tokenizer.ggml.merges"),
        (byte_level(bos_token_id="1"), "bos_token_id"),
        (sentencepiece(scores=np.zeros(3)), "but 3 in tokenizer.ggml.scores"),
    ],
)
def test_bad_vocabularies(metadata, cause):
    with pytest.raises(ModelError, match=cause):
        tokenizer_of(metadata)


def test_half_a_character_is_refused():
    with pytest.raises(InputError, match="after 'a'"):
        tokenizer_of(byte_level()).encode("a\udcff")


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(Error, match=r"clinfer\[llm\]"):
        tokenizer_of(byte_level())


def stream_text(pieces, stops=()):
    own = Stops(stops)
    for piece in pieces:
        yield from filter(None, [own.feed(piece).shown])
        if own.found:
            return
    yield from filter(None, [own.held.shown])


def test_streamed_text_does_not_depend_on_how_tokens_cut_it():
    generator = random.Random(0)
    for _ in range(2000):
        text = "".join(generator.choices("abé🦙", k=12))
        stops = ["".join(generator.choices("abé🦙", k=generator.randint(1, 4))) for _ in range(generator.randrange(3))]
        data = text.encode()
        cuts = [0, *sorted(generator.choices(range(len(data)), k=8)), len(data)]
        streamed = list(stream_text(map(data.__getitem__, map(slice, cuts, cuts[1:])), stops))
        wanted = next(
            (text[:start] for end in range(13) for start in range(end) if text[start:end] in stops),
            text,
        )
        assert "".join(streamed) == wanted
        assert all(streamed)


def test_streaming_holds_back_no_more_than_it_must():
    pieces = iter([b"one E", b"N", b"d \xc3", b"\xa9\xff", b"END", b"unread"])
    assert list(stream_text(pieces, ["END"])) == ["one ", "ENd ", "é\ufffd"]
    assert list(pieces) == [b"unread"]
    assert list(stream_text([b"cut \xf0\x9f"])) == ["cut "]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "llama-spm", "llama-bpe", "qwen2", "qwen35", "phi-3", "gpt-2", "starcoder", "refact", "command-r", "mpt",
        "gemma-4", "deepseek-coder", "deepseek-llm", "bert-bge",
    ],
)  # fmt: skip
def test_tokens_equal_those_of_llama_cpp(llama_cpp_source, name):
    path = llama_cpp_source / "models" / f"ggml-vocab-{name}.gguf"
    tokenizer = tokenizer_of(read(path).metadata)
    separator = "\n__ggml_vocab_test__\n"
    texts = path.with_suffix(".gguf.inp").read_bytes().decode().removesuffix(separator).split(separator)
    lines = path.with_suffix(".gguf.out").read_text().splitlines()
    assert len(texts) == len(lines) > 40
    assert list(map(tokenizer.encode_bare, texts)) == [list(map(int, line.split())) for line in lines]
