import json
import shutil
import subprocess
import sys

import gguf
import huggingface_hub
import ml_dtypes
import numpy as np
import pytest
import tokenizers
from huggingface_hub.utils import filter_repo_objects
from safetensors.numpy import load_file, save_file

from clinfer.errors import InputError, ModelError
from clinfer.frontends.gguf.decoder import Decoder
from clinfer.frontends.gguf.formats import TYPES, Stored
from clinfer.frontends.gguf.loading import load
from clinfer.frontends.gguf.quantizing import quantize
from clinfer.llm.tokenizer import Tokenizer
from tests.llm import test_reader
from tests.llm.files import ARCHITECTURES, write_model
from tests.llm.folders import TOKENIZER, edit, write_folder


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "folder", write_model(tmp_path / "m.gguf"))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_folder_loads_as_its_gguf_file(tmp_path, architecture):
    file = write_model(tmp_path / "m.gguf", architecture)
    found, wanted = load(write_folder(tmp_path / "folder", file, shards=3)), load(file)
    assert found.tensors.keys() == wanted.tensors.keys()
    for name, tensor in wanted.tensors.items():
        np.testing.assert_allclose(found.tensors[name].decoded(), tensor.decoded(), rtol=0, atol=2**-24)
    settings = {key: value for key, value in wanted.metadata.items() if key.startswith(architecture)}
    assert {key: found.metadata[key] for key in settings} == pytest.approx(settings)
    Decoder(found, 64)


@pytest.mark.parametrize(("name", "dtype"), [("F16", np.float16), ("BF16", ml_dtypes.bfloat16)])
def test_matrices_keep_their_type_and_vectors_widen(tmp_path, name, dtype):
    file = write_model(tmp_path / "m.gguf")
    found = load(write_folder(tmp_path / "folder", file, dtype=dtype, config={"model_type": "mistral"})).tensors
    for key, tensor in load(file).tensors.items():
        assert found[key].type is TYPES[name if len(tensor.shape) > 1 else "F32"]
        assert np.array_equal(found[key].decoded(), tensor.decoded().astype(dtype))


def test_gemma_leaves_its_model_for_images_behind(tmp_path):
    file = write_model(tmp_path / "m.gguf", "gemma3")
    folder = write_folder(tmp_path / "folder", file, prefix="language_model.")
    weights = folder / "model.safetensors"
    save_file(load_file(weights) | {"vision_tower.position_ids": np.arange(3)}, weights)
    text = json.loads((folder / "config.json").read_text()) | {
        "layer_types": ["full_attention", "sliding_attention"],
        "rope_parameters": {"full_attention": {"rope_theta": 7}, "sliding_attention": {"rope_theta": 5}},
    }
    (folder / "config.json").write_text(json.dumps({"model_type": "gemma3", "text_config": text}))
    found = load(folder)
    assert [layer.window for layer in Decoder(found, 64).layers] == [None, 8]
    assert (found.metadata["gemma3.rope.freq_base"], found.metadata["gemma3.rope.freq_base_swa"]) == (7, 5)


def test_rope_factors(folder):
    edit(
        folder / "config.json",
        rope_scaling={"rope_type": "llama3", "factor": 32, "original_max_position_embeddings": 256},
    )
    wavelengths = 2 * np.pi * 5e4 ** (np.arange(8) / 8)
    smooth = np.clip((256 / wavelengths - 1) / 3, 0, 1)
    np.testing.assert_allclose(
        load(folder).tensors["rope_freqs.weight"].decoded(), 1 / ((1 - smooth) / 32 + smooth), 1e-6
    )

    scaling = {"type": "longrope", "long_factor": [2] * 8, "short_factor": [1.5] * 8}
    edit(folder / "config.json", rope_scaling=scaling, original_max_position_embeddings=256)
    found = load(folder)
    assert [found.tensors[f"rope_factors_{each}.weight"].decoded()[0] for each in ("long", "short")] == [2, 1.5]
    assert found.metadata["llama.rope.scaling.attn_factor"] == pytest.approx(1.25**0.5)


@pytest.mark.parametrize("name", ["Q8_0", "Q4_0"])
def test_quantising_gives_the_bytes_of_gguf(name):
    generator = np.random.default_rng(0)
    matrix = generator.standard_normal((700, 128), np.float32) * 10 ** generator.uniform(-9, 3, (700, 1)).astype("f4")
    matrix[0], matrix[1], matrix[2] = 0, np.tile([127, *np.arange(31) - 15.5], 4), np.tile([8, -8, 0.5, 7.5], 32)
    found = quantize(Stored(TYPES["F32"], matrix.view(np.uint8)), name)
    assert np.array_equal(found.data, gguf.quantize(matrix, gguf.GGMLQuantizationType[name]))


def test_bfloat16_is_quantised_as_its_float32_is():
    matrix = np.random.default_rng(0).standard_normal((3, 64)).astype(ml_dtypes.bfloat16)
    found = quantize(Stored(TYPES["BF16"], matrix.view(np.uint8)), "Q8_0")
    assert np.array_equal(found.data, gguf.quantize(matrix.astype(np.float32), gguf.GGMLQuantizationType.Q8_0))


def test_what_is_quantised(folder, tmp_path):
    kinds = {key: each.type.format.name for key, each in load(folder, "q4_0").tensors.items()}
    assert [kinds[f"{each}.weight"] for each in ("blk.1.attn_q", "output", "output_norm")] == ["Q4_0", "Q8_0", "F32"]
    with pytest.raises(InputError, match="must be Q8_0 or Q4_0"):
        load(folder, "Q4_K")
    with pytest.raises(InputError, match="quantised already"):
        load(write_model(tmp_path / "q.gguf", formats=["Q8_0"]), "Q4_0")


def spelled(folder, text):
    tokenizer = Tokenizer(load(folder))
    return " ".join(map(tokenizer.text_of, tokenizer.encode(text)))


def test_a_byte_level_tokenizer(folder):
    assert spelled(folder, "12 hello<think>") == "1 2 Ġhello <think>"
    split = {"type": "Split", "pattern": {"Regex": r"\d{1,3}|\D+"}, "behavior": "Removed", "invert": True}
    edit(
        folder / "tokenizer.json",
        normalizer={"type": "NFC"},
        pre_tokenizer={"type": "Sequence", "pretokenizers": [split, {"type": "ByteLevel", "use_regex": False}]},
        post_processor={"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {}}]},
        model=TOKENIZER["model"] | {"ignore_merges": True},
    )
    assert spelled(folder, "e\u03011234whole") == "<s> Ã © 123 4 whole"


def test_a_sentencepiece_tokenizer(folder):
    tokens = ["<s>", "</s>", "<0x21>", "▁", "a", "b", "c", "ab", "bc", "▁a"]
    edit(
        folder / "tokenizer.json",
        added_tokens=[{"id": 1, "content": "</s>", "special": True, "rstrip": True}],
        pre_tokenizer={"type": "Metaspace", "prepend_scheme": "first"},
        model={
            "vocab": {text: each for each, text in enumerate(tokens)},
            "merges": [["b", "c"], ["a", "b"], ["▁", "a"]],
            "byte_fallback": True,
        },
    )
    assert spelled(folder, "abc!</s> ab") == "▁a bc <0x21> </s> ab"


def test_templates_and_ends(folder):
    edit(
        folder / "tokenizer_config.json",
        chat_template=[{"name": each, "template": each} for each in ("tools", "default")],
    )
    assert load(folder).metadata["tokenizer.chat_template"] == "default"
    (folder / "chat_template.jinja").write_text("é", "utf-8-sig")
    (folder / "generation_config.json").write_text('{"eos_token_id": [1, 40]}')
    assert load(folder).metadata["tokenizer.chat_template"] == "é"
    assert Tokenizer(load(folder)).ends == {1, 3, 40}


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("config.json", None, "cannot read .*config.json"),
        ("config.json", b"{", "config.json' is damaged.*line 1"),
        ("config.json", b"[]", "not a JSON object"),
        ("config.json", {"model_type": "gpt2"}, "architecture 'gpt2'"),
        ("config.json", {"hidden_size": None}, "lacks the entry 'hidden_size'"),
        ("config.json", {"num_attention_heads": 0}, "num_attention_heads, but has 0"),
        ("config.json", {"hidden_act": "relu"}, "activation 'relu'"),
        ("config.json", {"quantization_config": {"quant_method": "awq"}}, "quantised by awq"),
        ("config.json", {"rope_scaling": {"type": "novel"}}, "RoPE scaling of type 'novel'"),
        ("tokenizer.json", None, "cannot read .*tokenizer.json"),
        ("tokenizer.json", {"model": {"type": "Unigram"}}, "Unigram tokenizer"),
        ("tokenizer.json", {"normalizer": {"type": "Lowercase"}}, "not supported.*Lowercase"),
        ("model.safetensors", None, "cannot read .*model.safetensors"),
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("model.safetensors", b"PK\3\4 a zip file", "not a safetensors file"),
        ("model.safetensors", slice(-1), "is truncated: tensor"),
        ("model.safetensors.index.json", b'{"weight_map": {"a": "../m.gguf"}}', "outside its folder"),
    ],
)
def test_bad_folders_name_their_cause(folder, file, change, cause):
    path = folder / file
    if change is None:
        path.unlink()
    elif isinstance(change, dict):
        edit(path, **change)
    else:
        path.write_bytes(change if isinstance(change, bytes) else path.read_bytes()[change])
    with pytest.raises(ModelError, match=cause):
        load(folder)


@pytest.mark.parametrize(
    ("name", "dtype", "cause"),
    [
        ("model.layers.0.mlp.experts.0.weight", "f4", "experts.*a llama model does not"),
        ("lm_head.weight", "i1", "format I8"),
    ],
)
def test_foreign_tensors(folder, name, dtype, cause):
    save_file({name: np.zeros((2, 2), dtype)}, folder / "model.safetensors")
    with pytest.raises(ModelError, match=cause):
        load(folder)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves tmp_path/repo under any name, by copying to tmp_path/fetched."""
    repo, fetched = tmp_path / "repo", tmp_path / "fetched"
    fetched.mkdir()

    def snapshot(_, allow_patterns, **options):
        for name in filter_repo_objects([each.name for each in repo.iterdir()], allow_patterns=allow_patterns):
            shutil.copy(repo / name, fetched)
        return fetched

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, name: shutil.copy(repo / name, fetched))
    return repo, lambda: {each.name for each in fetched.iterdir()}


def test_only_what_is_needed_is_downloaded(tmp_path, hub):
    repo, fetched = hub
    needed = {each.name for each in write_folder(repo, write_model(tmp_path / "m.gguf"), shards=2).iterdir()}
    (repo / "consolidated.safetensors").touch()
    edit(repo / "config.json", model_type="mixtral")
    with pytest.raises(ModelError, match="mixtral"):
        load("hf:owner/repo")
    assert not any(name.endswith(".safetensors") for name in fetched())
    edit(repo / "config.json", model_type="mistral")
    assert load("hf:owner/repo").name == "hf:owner/repo"
    assert fetched() == needed


def test_all_parts_of_a_gguf_file_are_downloaded(hub):
    repo, fetched = hub
    repo.mkdir()
    test_reader.write(repo / "m.gguf", split_max_tensors=8)
    (repo / "other.gguf").touch()
    test_reader.assert_whole(load("hf:owner/repo/m-00001-of-00002.gguf"))
    assert len(fetched()) == 2
    with pytest.raises(ModelError, match="name one: hf:owner/repo/FILE"):
        load("hf:owner/repo")
    with pytest.raises(ModelError, match="cannot download"):
        load("hf:owner/repo/absent.gguf")
    with pytest.raises(InputError, match="must have the form"):
        load("hf:owner")


@pytest.mark.slow
def test_smollm_tokens_equal_those_of_its_own_tokenizer():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    own = tokenizers.Tokenizer.from_pretrained(name).compile()
    text = "<|im_start|>user\nIt's  2024, naïve 🦙!\n\n\tif x<1: 日本語<|im_end|>\n"
    assert Tokenizer(load(f"hf:{name}")).encode(text) == own.encode(text).ids


def test_bfloat16_loads_without_the_slow_import_of_ml_dtypes(tmp_path):
    folder = write_folder(tmp_path / "folder", write_model(tmp_path / "m.gguf"), dtype=ml_dtypes.bfloat16)
    code = "import sys, clinfer; clinfer.LanguageModel(sys.argv[1], quantize='Q8_0'); print('ml_dtypes' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, folder], text=True) == "False\n"
