"""A language model that generates from a KV cache, which the caller hands back at each step."""

from functools import partial
from itertools import islice

import numpy as np
import onnx
import onnxruntime
import pytest
from tokenizers import Tokenizer

import clinfer
from clinfer.frontends.sources import locate
from clinfer.runtime.workspace import is_device_array
from tests.onnx.llama import decoder

pytestmark = pytest.mark.slow

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def generate(ports, run, ids):
    """Yields each likeliest token, and the cache that led to it."""
    cache = [np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32) for port in ports[1:]]
    while True:
        logits, *cache = run(None, dict(zip((port.name for port in ports), [np.array([ids]), *cache], strict=True)))
        ids = [int((logits.get() if is_device_array(logits) else logits)[0, -1].argmax())]
        yield ids[0], cache


def test_tokens_are_onnxruntimes_and_a_growing_cache_builds_nothing(tmp_path):
    onnx.save(decoder(REPOSITORY), path := tmp_path / "decoder.onnx")
    tokenizer = Tokenizer.from_file(str(locate(f"hf:{REPOSITORY}/tokenizer.json"))).compile()
    prompt = tokenizer.encode("The Eiffel Tower stands in the city of").ids
    peer, session = onnxruntime.InferenceSession(path), clinfer.InferenceSession(path)
    path.unlink()
    wanted = [token for token, _ in islice(generate(peer.get_inputs(), peer.run, prompt), 200)]
    assert "Paris" in tokenizer.decode(wanted[:3])

    found, builds = [], []
    for token, cache in islice(generate(session.get_inputs(), partial(session.run, on_device=True), prompt), 200):
        assert all(map(is_device_array, cache)) and session.stats().host_ops == []
        found.append(token)
        builds.append(session.stats().builds)
    assert found == wanted
    assert set(builds[1:]) == {builds[1]}  # the first step reads the prompt
