import numpy as np
import pytest

from clinfer.errors import ModelError
from clinfer.frontends.checkpoints.decoder import parts_of
from clinfer.frontends.checkpoints.gguf import read
from tests.llm.files import write_model


@pytest.fixture
def settings(tmp_path):
    return lambda *more, **keys: read(write_model(tmp_path / "model.gguf", *more, settings=keys)).settings


def test_yarns_own_settings(settings):
    """With these betas and 8 pairs, the ramp runs from pair 1 to pair 3."""
    scaling = {"type": "yarn", "factor": 4.0, "yarn_beta_fast": 16.0, "yarn_beta_slow": 4.0, "yarn_attn_factor": 1.5}
    found = settings(**{f"rope.scaling.{key}": x for key, x in scaling.items()})
    rope = found.layers[0].mixer.rope
    np.testing.assert_allclose(rope.frequencies, 5e4 ** -(np.arange(8) / 8) * [1, 1, 0.625, *[0.25] * 5])
    assert (rope.magnitude, found.context) == (1.5, 4096)


def test_ollamas_names_for_gemmas_bases(settings):
    theirs = {"rope.freq_base": None, "rope.global.freq_base": 1e6, "rope.local.freq_base": 100.0, "mm.tokens": 256}
    assert settings("gemma3", **theirs) == settings("gemma3", **{"rope.freq_base": 1e6, "rope.freq_base_swa": 100.0})


def test_counts_for_each_layer(settings):
    assert settings(**{"attention.head_count": [4, 4], "attention.head_count_kv": [2, 2]}) == settings()
    assert [each.mixer.kv_heads for each in settings(**{"attention.head_count_kv": [2, 4]}).layers] == [2, 4]


@pytest.mark.parametrize(("pattern", "windows"), [(None, [9, 9]), (2, [9, None]), ([False, True], [None, 9])])
def test_any_family_may_have_a_window(settings, pattern, windows):
    found = settings("phi3", **{"attention.sliding_window": 9, "attention.sliding_window_pattern": pattern})
    assert [each.window for each in found.layers] == windows


def test_suppressed_tokens(tmp_path):
    path = write_model(tmp_path / "model.gguf", settings={"tokenizer.ggml.suppress_tokens": [7, 9]})
    assert read(path).generation.suppressed == (7, 9)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "mamba"}, "has the architecture 'mamba'; clinfer runs .*llama, "),
        ({"settings": {"block_count": 2**31}}, "should have 2147483648 layers, but has tensors for 2"),
        ({"settings": {"block_count": 1}}, "should have 1 layers"),
        ({"settings": {"embedding_length": None}}, "llama.embedding_length, but has None"),
        ({"settings": {"attention.head_count": 0}}, "from 1 up as its llama.attention.head_count"),
        ({"settings": {"attention.head_count": [4]}}, "llama.attention.head_count"),
        ({"settings": {"attention.head_count_kv": 3}}, "share 3 keys"),
        ({"settings": {"feed_forward_length": 96}}, r"gate.weight' of shape \[128, 64\], but .* call for \[96, 64\]"),
        ({"architecture": "qwen2", "settings": {"expert_count": 8}}, "qwen2.expert_count = 8"),
        ({"settings": {"attention.causal": False}}, "llama.attention.causal = False"),
        ({"settings": {"attention.clamp_kqv": 8.0}}, "clamp_kqv"),
        ({"settings": {"attention.value_length": 8}}, "value_length"),
        ({"settings": {"rope.dimension_count": 64}}, "rotates 64 features"),
        ({"settings": {"rope.scaling.type": "new"}}, "scaling of type 'new'"),
        ({"extra": {"rope_factors_long.weight": np.ones(8)}}, "rope_factors_short"),
        ({"extra": {"blk.1.attn_q_norm.weight": np.ones(16)}}, "'blk.1.attn_q_norm.weight', which a llama model"),
        ({"extra": {"blk.1.attn_q.bias": np.ones(64)}}, "lacks the tensor 'blk.1.attn_k.bias'"),
    ],
)
def test_a_file_that_does_not_add_up(tmp_path, changes, message):
    with pytest.raises(ModelError, match=message):
        parts_of(read(write_model(tmp_path / "model.gguf", **changes)))
