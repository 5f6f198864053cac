import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from gguf.vocab import bytes_to_unicode

from benchmarks.definition import by_definition
from clinfer.cli.check import relative_error
from clinfer.frontends.checkpoints.loading import load
from tests.installing import python_with
from tests.llm.configs import CONFIGS, CONVERTED, CONVERTERS_NEEDS, FULL, SIZES, SLIDING

pytestmark = pytest.mark.slow

IDS = np.random.default_rng(0).integers(300, size=70).tolist()
SAMPLE = SIZES | {"model_type": "exaone4", "sliding_window": 11, "layer_types": [SLIDING, FULL, SLIDING]}


@pytest.fixture(scope="module")
def made(tmp_path_factory, llama_cpp_source):
    folder = tmp_path_factory.mktemp("oracle")
    tokens = [*bytes_to_unicode().values(), *(f"token{each}" for each in range(44))]
    step = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    model = {"type": "BPE", "vocab": {text: each for each, text in enumerate(tokens)}, "merges": []}
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": step, "model": model}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    job = {"configs": CONFIGS | {"sample": SAMPLE}, "converted": CONVERTED, "ids": IDS}
    (folder / "job.json").write_text(json.dumps(job))
    python = python_with(folder, *CONVERTERS_NEEDS)
    python(Path(__file__).with_name("transformers_oracle.py"), llama_cpp_source, "job.json")
    return folder


def check(made, path):
    """`test_families.py` holds the devices to the same functions."""
    assert relative_error(by_definition(load(made / path), IDS), np.load((made / path).with_suffix(".npy"))) < 1e-4


@pytest.mark.parametrize("name", CONFIGS)
def test_a_folder_gives_its_logits(made, name):
    check(made, name)


@pytest.mark.usefixtures("manuals_family")
def test_the_manuals_family_does_too(made):
    check(made, "sample")


@pytest.mark.parametrize("name", CONVERTED)
def test_a_converted_file_gives_them_too(made, name):
    check(made, f"{name}.gguf")


# llama.cpp rounds the ends of YaRN's ramp, which gpt-oss does not.
@pytest.mark.parametrize("name", [each for each in CONVERTED if each != "gpt_oss"])
def test_llama_cpp_agrees(made, name):
    from llama_cpp import Llama

    peer = Llama(str(made / f"{name}.gguf"), n_ctx=128, logits_all=True, verbose=False)
    peer.eval(IDS)
    errors = [
        relative_error(*rows)
        for rows in zip(peer.scores, by_definition(load(made / f"{name}.gguf"), IDS), strict=False)
    ]
    assert np.quantile(errors, 0.9) < 1e-2  # its halves may send a token to another expert


@pytest.mark.parametrize("name", ["qwen3_5_moe", "gemma4", "ministral3"])
def test_a_model_that_also_sees_and_drafts_loads_as_its_text_model(made, tmp_path, name):
    from safetensors.numpy import load_file, save_file

    folder = shutil.copytree(made / name, tmp_path / name)
    weights = load_file(folder / "model.safetensors")
    weights = {key.replace("model.", "model.language_model.", 1): each for key, each in weights.items()}
    others = "model.visual.blocks.0.attn.qkv.weight", "model.vision_tower.patch.weight", "mtp.layers.0.mlp.gate.weight"
    save_file(weights | dict.fromkeys(others, np.zeros((2, 2), np.float32)), folder / "model.safetensors")
    outer = {"model_type": "any", "text_config": CONFIGS[name], "vision_config": {"hidden_size": 2}}
    (folder / "config.json").write_text(json.dumps(outer))
    assert relative_error(by_definition(load(folder), IDS), np.load(made / f"{name}.npy")) < 1e-4
