import json
from pathlib import Path

import numpy as np
import pytest

import clinfer
from clinfer.cli.check import relative_error
from tests.llm.folders import TOKENIZER

pytestmark = pytest.mark.slow

SIZES = {
    "vocab_size": 300, "hidden_size": 96, "intermediate_size": 160, "num_hidden_layers": 3, "num_attention_heads": 6,
    "num_key_value_heads": 2, "head_dim": 16, "max_position_embeddings": 320, "pad_token_id": 0, "eos_token_id": 1,
}  # fmt: skip
YARN = {"type": "yarn", "factor": 5.0, "original_max_position_embeddings": 64}
LONG = {"type": "longrope", "short_factor": [1.0, 1.1] * 3, "long_factor": [1.0, 2.0, 3.0, 5.0, 8.0, 13.0]}
PHI = {"model_type": "phi3", "partial_rotary_factor": 0.75, "rope_scaling": LONG}
QWEN = {"sliding_window": 11, "use_sliding_window": True, "max_window_layers": 2}
GEMMA = {"model_type": "gemma3_text", "sliding_window": 11, "sliding_window_pattern": 2}
LINEAR = {"rope_type": "linear", "factor": 4.0}
CASES = {
    "llama": {},
    "biases": {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True, "hidden_act": "gelu"},
    "llama3": {"rope_scaling": YARN | {"type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}},
    "yarn": {"rope_scaling": YARN, "rope_theta": 500.0},
    "yarn_tuned": {"rope_scaling": YARN | {"mscale": 0.7, "mscale_all_dim": 1.3, "truncate": False, "beta_fast": 8.0}},
    "mistral": {"model_type": "mistral", "sliding_window": 11},
    "qwen2": {"model_type": "qwen2", **QWEN},
    "qwen2_unwindowed": {"model_type": "qwen2", **QWEN, "use_sliding_window": False},
    "qwen3": {"model_type": "qwen3", **QWEN},
    "phi3_short": PHI | {"original_max_position_embeddings": 80, "sliding_window": 11},
    "phi3_long": PHI | {"original_max_position_embeddings": 40},
    "gemma3": GEMMA | {"rope_scaling": LINEAR, "final_logit_softcapping": 4.0},
    "gemma3_tuned": GEMMA
    | {"hidden_activation": "silu", "query_pre_attn_scalar": 7, "rope_parameters": {"sliding_attention": LINEAR}},
    "the_manuals": {
        "model_type": "exaone4", "rms_norm_eps": 1e-5, "sliding_window": 11,
        "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
    },
}  # fmt: skip


@pytest.mark.usefixtures("manuals_family")
def test_folders_give_its_logits(python_with, tmp_path):
    ids = np.random.default_rng(0).integers(300, size=70).tolist()
    cases = {name: json.dumps({"model_type": "llama"} | SIZES | entries) for name, entries in CASES.items()}
    oracle = Path(__file__).with_name("transformers_oracle.py")
    python_with("transformers==5.27.1", "torch==2.13.0")(oracle, json.dumps(cases), json.dumps(ids))
    errors = {}
    for name in CASES:
        (tmp_path / name / "tokenizer.json").write_text(json.dumps(TOKENIZER))
        with clinfer.LanguageModel(tmp_path / name, precision="fp32") as model:
            errors[name] = relative_error(model.logits(ids), np.load(tmp_path / f"{name}.npy"))
    assert {name: error for name, error in errors.items() if not error < 1e-4} == {}
