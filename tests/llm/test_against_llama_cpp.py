import itertools
import pydoc_data.topics
import re
from ctypes import c_int64, c_void_p

import gguf
import numpy as np
import pytest

from benchmarks.checkpoints import smollm2
from benchmarks.weights import random_stored
from benchmarks.writing import finish
from clinfer.frontends.checkpoints.formats import TYPES, Stored
from clinfer.frontends.checkpoints.gguf import read
from clinfer.frontends.checkpoints.gguf.file import read as contents_of
from clinfer.llm.engine import Engine
from clinfer.llm.sampling import Sampling
from clinfer.runtime.devices import choose
from tests.llm.files import ARCHITECTURES, TOKENS, write_model

pytestmark = pytest.mark.slow

FACTORS = np.linspace(1, 8, 8)
LONG_ROPE = {"rope_factors_long.weight": FACTORS[:6], "rope_factors_short.weight": FACTORS[:6] ** 0.2}
VARIANTS = {
    **{name: {"architecture": name} for name in ARCHITECTURES},
    "llama 3": {"extra": {"rope_freqs.weight": FACTORS}},
    "linear": {"settings": {"rope.scaling.type": "linear", "rope.scaling.factor": 4.0}},
    "yarn": {
        "architecture": "qwen2",
        "settings": {
            "rope.scaling.type": "yarn",
            "rope.scaling.factor": 4.0,
            "rope.scaling.original_context_length": 256,
        },
    },
    "deep gemma": {
        "architecture": "gemma3",
        "layers": 62,
        "settings": {"attention.sliding_window_pattern": None, "final_logit_softcapping": 3.0},
    },
    **{
        f"phi3 within {length}": {
            "architecture": "phi3",
            "extra": LONG_ROPE,
            "settings": {"rope.scaling.original_context_length": length, "rope.scaling.attn_factor": 1.2},
        }
        for length in (64, 512)
    },
}


def both(path):
    from llama_cpp import Llama

    return Engine(read(path), choose(None), 512), Llama(str(path), n_ctx=512, logits_all=True, verbose=False)


def logits_of(peer, ids):
    peer.reset()
    peer.eval(ids)
    return peer.scores[: len(ids)].copy()


def perplexity(logits, ids):
    shifted = logits[:-1].astype(np.float64) - logits[:-1].max(1, keepdims=True)
    return np.exp(np.mean(np.log(np.exp(shifted).sum(1)) - shifted[np.arange(len(shifted)), ids[1:]]))


@pytest.mark.parametrize("variant", VARIANTS)
def test_an_architecture_gives_its_logits(tmp_path, variant):
    engine, peer = both(write_model(tmp_path / "model.gguf", **VARIANTS[variant]))
    ids = np.random.default_rng(0).integers(0, len(TOKENS), 90).tolist()
    found, wanted = engine.logits(ids), logits_of(peer, ids)
    assert np.linalg.norm(found - wanted) < 5e-3 * np.linalg.norm(wanted)  # it rounds more to half precision


def check_perplexity(path):
    engine, peer = both(path)
    ids = peer.tokenize(" ".join(pydoc_data.topics.topics["execmodel"].split()).encode())[:512]
    found, wanted = perplexity(engine.logits(ids), ids), perplexity(logits_of(peer, ids), ids)
    print(f"{path.stem}: {found:.3f} against {wanted:.3f}")
    assert found == pytest.approx(wanted, rel=0.02)
    cache = 30 * 512 * 2 * 192 * 2
    assert engine.stats().device_bytes < 1.15 * path.stat().st_size + cache + 200e6


@pytest.mark.parametrize("kind", ["F16", "Q8_0", "Q4_0", "Q4_K_M"])
def test_perplexity(kind):
    check_perplexity(smollm2(kind))


def requantized(stored, kind):
    """By ggml's own quantiser, with all inputs equally important."""
    from llama_cpp.llama_cpp import _lib

    floats, (rows, depth) = np.ascontiguousarray(stored.decoded(), np.float32), stored.shape
    packed, importance = (
        np.zeros_like(random_stored(np.random.default_rng(0), kind, rows, depth).data),
        np.ones(depth, "f"),
    )
    source, target, weights = (c_void_p(each.ctypes.data) for each in (floats, packed, importance))
    _lib.ggml_quantize_chunk(TYPES[kind].number, source, target, c_int64(0), c_int64(rows), c_int64(depth), weights)
    return Stored(TYPES[kind], packed)


@pytest.mark.parametrize("kind", [name for name in TYPES if re.match("IQ|TQ|..FP4", name)])
def test_perplexity_with_low_bit_formats_mixed_in(tmp_path, kind):
    """Only SmolLM2's down projections have rows of whole blocks."""
    path, file = tmp_path / f"{kind}.gguf", gguf.GGUFReader(smollm2("Q8_0"))
    writer, floats = gguf.GGUFWriter(path, "llama"), contents_of(smollm2("F16")).tensors
    for key, field in file.fields.items():
        if key.startswith(("llama.", "tokenizer.")):
            writer.add_key_value(key, field.contents(), *field.types)
    mixed = {name: requantized(x, kind) for name, x in floats.items() if re.match(r"blk\.[12][048]\.ffn_down", name)}
    finish(writer, {**contents_of(smollm2("Q8_0")).tensors, **mixed})
    check_perplexity(path)
    path.unlink()


def test_greedy_tokens():
    engine, peer = both(smollm2("F16"))
    prompt = peer.tokenize(b"The three laws of thermodynamics are")
    replies = engine.tokens(prompt, Sampling()), peer.generate(prompt, temp=0, repeat_penalty=1)
    found, wanted = (list(itertools.islice(each, 32)) for each in replies)
    assert found == wanted
