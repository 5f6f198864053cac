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

import clinfer
from benchmarks.definition import by_definition
from clinfer.errors import InputError, ModelError
from clinfer.frontends.checkpoints.decoder import parts_of
from clinfer.frontends.checkpoints.formats import TYPES, Stored
from clinfer.frontends.checkpoints.gguf.choosing import pick
from clinfer.frontends.checkpoints.loading import load
from clinfer.frontends.checkpoints.quantizing import quantize
from clinfer.llm.text.tokenizer import Tokenizer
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
    np.testing.assert_allclose(by_definition(found, range(20)), by_definition(wanted, range(20)), atol=2e-5)


@pytest.mark.parametrize(("name", "dtype"), [("F16", np.float16), ("BF16", ml_dtypes.bfloat16)])
def test_matrices_keep_their_type_and_vectors_widen(tmp_path, name, dtype):
    file = write_model(tmp_path / "m.gguf", "qwen2")
    found = load(write_folder(tmp_path / "folder", file, dtype=dtype)).tensors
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
    full, local = (each.mixer for each in load(folder).settings.layers)
    assert (full.window, local.window) == (None, 8)
    assert (full.rope.frequencies[1], local.rope.frequencies[1]) == pytest.approx((7 ** -(1 / 16) / 8, 5 ** -(1 / 16)))


def settings_with(folder, **entries):
    edit(folder / "config.json", **entries)
    return load(folder).settings


def test_rope_scalings(folder):
    plain, shorter = 5e4 ** -(np.arange(8) / 8), {"original_max_position_embeddings": 256}
    rope = settings_with(folder, rope_scaling={"rope_type": "llama3", "factor": 32, **shorter}).layers[0].mixer.rope
    smooth = np.clip((256 * plain / (2 * np.pi) - 1) / 3, 0, 1)
    np.testing.assert_allclose(rope.frequencies, plain * ((1 - smooth) / 32 + smooth))

    scaling = {"type": "longrope", "long_factor": [2] * 8, "short_factor": [1.5] * 8, **shorter}
    rope = settings_with(folder, rope_scaling=scaling).layers[0].mixer.rope
    assert (rope.long_frequencies[0], rope.frequencies[0], rope.longest_short) == (1 / 2, 1 / 1.5, 256)
    assert rope.magnitude == pytest.approx(1.25**0.5)

    yarn = {"type": "yarn", "factor": 8, **shorter}
    usual = settings_with(folder, rope_scaling=yarn)
    changed = settings_with(folder, rope_scaling=yarn | {"mscale": 2, "mscale_all_dim": 2, "truncate": False})
    assert (usual.context, usual.layers[0].mixer.rope.magnitude) == (2048, pytest.approx(1 + 0.1 * np.log(8)))
    assert changed.layers[0].mixer.rope.magnitude == 1
    assert changed.layers[0].mixer.rope.frequencies != usual.layers[0].mixer.rope.frequencies


@pytest.mark.parametrize(
    ("entries", "windows"),
    [
        ({"sliding_window": 8}, [None, None]),
        ({"model_type": "mistral"}, [4096, 4096]),
        ({"model_type": "mistral", "sliding_window": None}, [None, None]),
        ({"model_type": "phi3", "sliding_window": 8}, [8, 8]),
        ({"model_type": "qwen2", "sliding_window": 8, "max_window_layers": 1}, [None, None]),
        ({"model_type": "qwen2", "sliding_window": 8, "max_window_layers": 1, "use_sliding_window": True}, [None, 8]),
    ],
)
def test_windows(folder, entries, windows):
    assert [each.window for each in settings_with(folder, **entries).layers] == windows


@pytest.mark.usefixtures("manuals_family")
def test_the_manual_adds_a_family_in_one_file(tmp_path, stored_plans):
    folder = write_folder(tmp_path / "folder", write_model(tmp_path / "m.gguf", "gemma3"))
    weights = load_file(folder / "model.safetensors")
    save_file(
        {k: v for k, v in weights.items() if "input_" not in k and ".pre_" not in k}, folder / "model.safetensors"
    )
    edit(folder / "config.json", model_type="exaone4", layer_types=["sliding_attention", "full_attention"])
    with clinfer.LanguageModel(folder, precision="fp32") as model:
        np.testing.assert_allclose(model.logits(range(20)), by_definition(load(folder), range(20)), atol=1e-4)
    assert not stored_plans  # since nothing would notice a change to its file


def test_a_missing_tensor_is_not_replaced(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["lm_head.weight"]
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(ModelError, match=r"lacks the tensor 'lm_head\.weight'"):
        parts_of(load(folder))
    edit(folder / "config.json", tie_word_embeddings=True)
    tensors = load(folder).tensors
    assert tensors[None, "output"] is tensors[None, "embeddings"]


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
    assert [kinds[1, "query"], kinds[None, "output"], kinds[None, "output_norm"]] == ["Q4_0", "Q8_0", "F32"]
    with pytest.raises(InputError, match="must be Q8_0 or Q4_0"):
        load(folder, "Q4_K")
    with pytest.raises(InputError, match="quantised already"):
        load(write_model(tmp_path / "q.gguf", formats=["Q8_0"]), "Q4_0")


def spelled(folder, text):
    tokenizer = Tokenizer(load(folder).vocabulary())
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
        pre_tokenizer={"type": "Metaspace", "prepend_scheme": "first", "split": False},
        model={
            "vocab": {text: each for each, text in enumerate(tokens)},
            "merges": [["b", "c"], ["a", "b"], ["▁", "a"]],
            "byte_fallback": True,
        },
    )
    assert spelled(folder, "abc!</s> ab") == "▁a bc <0x21> </s> ab"
    added = {"6": {"content": "c", "special": True, "lstrip": True}}
    edit(
        folder / "tokenizer_config.json", tokenizer_class="LlamaTokenizerFast", legacy=True, added_tokens_decoder=added
    )
    assert spelled(folder, " a  ca") == "▁a c ▁a"


def test_templates_and_ends(folder):
    edit(
        folder / "tokenizer_config.json",
        chat_template=[{"name": each, "template": each} for each in ("tools", "default")],
    )
    assert load(folder).vocabulary().template == "default"
    (folder / "chat_template.jinja").write_text("é", "utf-8-sig")
    (folder / "generation_config.json").write_text('{"eos_token_id": [1, 40]}')
    assert load(folder).vocabulary().template == "é"
    assert load(folder).vocabulary().ends == {1, 40}


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("config.json", None, "cannot read .*config.json"),
        ("config.json", b"{", "config.json' is damaged.*line 1"),
        ("config.json", b"[]", "not a JSON object"),
        ("config.json", {"model_type": "gpt2"}, "architecture 'gpt2'"),
        ("config.json", {"hidden_size": None}, "lacks the entry 'hidden_size'"),
        ("config.json", {"num_attention_heads": 0}, "num_attention_heads, but has 0"),
        ("config.json", {"hidden_act": "mish"}, "activation 'mish'"),
        ("config.json", {"is_causal": False}, "is_causal = False"),
        ("config.json", {"attention_bias": True}, "lacks the tensor .*bias.*attention_bias"),
        ("config.json", {"num_hidden_layers": 2**30}, "has tensors for 2"),
        ("config.json", {"rope_parameters": {"rope_theta": 9}, "rope_scaling": {"type": "default"}}, "one entry"),
        ("generation_config.json", b'{"no_repeat_ngram_size": 3}', "no_repeat_ngram_size = 3"),
        ("generation_config.json", b'{"bad_words_ids": [[1, 2]]}', "bad_words_ids"),
        ("generation_config.json", b'{"eos_token_id": "end"}', "is damaged"),
        ("tokenizer_config.json", {"split_special_tokens": True}, "split_special_tokens"),
        ("tokenizer.json", {"model": TOKENIZER["model"] | {"dropout": 0.1}}, "sets dropout"),
        ("tokenizer.json", {"added_tokens": [{"id": 5, "content": "x", "single_word": True}]}, "single_word"),
        ("config.json", {"quantization_config": {"quant_method": "awq"}}, "quantised by awq"),
        ("config.json", {"rope_scaling": {"type": "novel"}}, "RoPE scaling of type 'novel'"),
        ("tokenizer.json", None, "cannot read .*tokenizer.json"),
        ("tokenizer.json", {"model": {"type": "WordLevel"}}, "WordLevel tokenizer"),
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
        ("model.layers.0.mlp.novel.weight", "f4", "novel.*clinfer does not know"),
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
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda _, revision: sorted(x.name for x in repo.iterdir()))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, name, revision: shutil.copy(repo / name, fetched))
    return repo, lambda: {each.name for each in fetched.iterdir()}


def test_only_what_is_needed_is_downloaded(tmp_path, hub):
    repo, fetched = hub
    needed = {each.name for each in write_folder(repo, write_model(tmp_path / "m.gguf"), shards=2).iterdir()}
    (repo / "consolidated.safetensors").touch()
    edit(repo / "config.json", model_type="mamba")
    with pytest.raises(ModelError, match="mamba"):
        load("hf:owner/repo")
    assert not any(name.endswith(".safetensors") for name in fetched())
    edit(repo / "config.json", model_type="mistral")
    assert load("hf:owner/repo").name == "hf:owner/repo"
    assert fetched() == needed


def test_all_parts_of_a_gguf_file_are_downloaded(hub):
    repo, fetched = hub
    repo.mkdir()
    whole = load(write_model(repo.with_name("whole.gguf")))
    write_model(repo / "m.gguf", split_max_tensors=12)
    (repo / "other.gguf").touch()
    assert load("hf:owner/repo/m-00001-of-00002.gguf").tensors.keys() == whole.tensors.keys()
    assert len(fetched()) == 2
    with pytest.raises(ModelError, match=r"name one.*: m-00001-of-00002\.gguf, other\.gguf"):
        load("hf:owner/repo")
    with pytest.raises(ModelError, match="cannot download"):
        load("hf:owner/repo/absent.gguf")
    with pytest.raises(InputError, match="must have the form"):
        load("hf:owner")


def test_a_tag_picks_a_file(hub):
    files = ["mmproj-F16.gguf", "m-BF16.gguf", "m-F16.gguf", "m-UD-Q4_K_XL.gguf", "m.q4_k.gguf", "README.md"]
    files += [f"Q8_0/m-Q8_0-0000{each}-of-00002.gguf" for each in (2, 1)]
    assert [files.index(pick("", files, tag)) for tag in ("F16", "bf16", "Q4_K", "Q4_K_XL", "Q8_0")] == [2, 1, 4, 3, 7]
    repo, fetched = hub
    repo.mkdir()
    for name in "m-Q4_K_M.gguf", "m-Q8_0.gguf":
        write_model(repo / name)
    assert load("hf:owner/repo:q4_k_m").settings.family == "llama" and fetched() == {"m-Q4_K_M.gguf"}
    with pytest.raises(ModelError, match=r"no file for 'Q2_K'.*m-Q8_0\.gguf"):
        load("hf:owner/repo:Q2_K")


def test_a_folder_in_fp8(folder):
    weights, name = load_file(folder / "model.safetensors"), "model.layers.1.mlp.down_proj.weight"
    codes = (200 * weights[name]).astype(ml_dtypes.float8_e4m3fn)
    scales = np.random.default_rng(0).uniform(1, 2, (2, 2)).astype(np.float32)
    save_file(weights | {name: codes, f"{name}_scale_inv": scales}, folder / "model.safetensors")
    edit(folder / "config.json", quantization_config={"quant_method": "fp8", "weight_block_size": [48, 96]})
    found = load(folder).tensors[1, "down"]
    assert np.array_equal(found.decoded(), codes.astype(np.float32) * scales.repeat(48, 0).repeat(96, 1)[:64, :128])
    assert found.nbytes < 1.15 * codes.size


def test_a_folder_in_mxfp4(folder):
    generator, name = np.random.default_rng(0), "model.layers.1.mlp.down_proj"
    blocks, scales = generator.integers(256, size=(64, 4, 16), dtype="u1"), generator.integers(120, 130, (64, 4), "u1")
    weights = {key: each for key, each in load_file(folder / "model.safetensors").items() if name not in key}
    save_file(weights | {f"{name}_blocks": blocks, f"{name}_scales": scales}, folder / "model.safetensors")
    codes = np.stack([blocks & 15, blocks >> 4], -1).view(ml_dtypes.float4_e2m1fn).astype(np.float32)
    wanted = codes * 2.0 ** (scales[..., None, None] - 127.0)
    assert np.array_equal(load(folder).tensors[1, "down"].decoded(), wanted.reshape(64, 128))


@pytest.mark.slow
def test_smollm_tokens_equal_those_of_its_own_tokenizer():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    own = tokenizers.Tokenizer.from_pretrained(name).compile()
    text = "<|im_start|>user\nIt's  2024, naïve 🦙!\n\n\tif x<1: 日本語<|im_end|>\n"
    assert Tokenizer(load(f"hf:{name}").vocabulary()).encode(text) == own.encode(text).ids


def test_bfloat16_loads_without_the_slow_import_of_ml_dtypes(tmp_path):
    folder = write_folder(tmp_path / "folder", write_model(tmp_path / "m.gguf"), dtype=ml_dtypes.bfloat16)
    code = "import sys, clinfer; clinfer.LanguageModel(sys.argv[1], quantize='Q8_0'); print('ml_dtypes' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, folder], text=True) == "False\n"
