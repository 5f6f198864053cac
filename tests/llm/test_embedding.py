import json

import numpy as np
import pytest

import clinfer
from benchmarks import zoo
from benchmarks.definition import by_definition
from clinfer.errors import ContextError, InputError, ModelError
from clinfer.frontends.checkpoints.checkpoint import Pooling
from clinfer.frontends.checkpoints.loading import load
from clinfer.llm.engine import Engine
from clinfer.runtime.devices import choose
from tests.installing import python_with
from tests.llm.configs import CONFIGS, CONVERTERS_NEEDS, SIZES
from tests.llm.files import write_model
from tests.llm.folders import write_folder
from tests.llm.random_models import random_model

IDS = np.random.default_rng(0).integers(300, size=600).tolist()
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def pooled(checkpoint, ids, how):
    hidden = by_definition(checkpoint, ids, hidden=True)
    found = {"mean": hidden.mean(0), "first": hidden[0], "last": hidden[-1]}[how.kind]
    return found / np.linalg.norm(found) if how.normalizes else found


@pytest.mark.parametrize(
    ("entries", "how"),
    [
        (SIZES | {"model_type": "bert"}, Pooling("mean")),
        (CONFIGS["qwen3"], Pooling("last")),
        pytest.param(SIZES | {"model_type": "bert"}, Pooling("first", normalizes=False), marks=pytest.mark.slow),
        pytest.param(CONFIGS["qwen3_5"], Pooling("mean"), marks=pytest.mark.slow),
    ],
)
@pytest.mark.sampled
def test_texts_of_any_lengths_are_pooled_as_if_alone(schedule, entries, how):
    checkpoint, texts = random_model(entries), [IDS[:5], IDS[:530], IDS[:1], IDS[7:47], IDS[3:20]]
    found = Engine(checkpoint, choose(None), 1024, "fp32").embed(texts, how)
    np.testing.assert_allclose(found, [pooled(checkpoint, each, how) for each in texts], atol=1e-4)


@pytest.fixture
def folder(tmp_path):
    folder = write_folder(tmp_path / "folder", write_model(tmp_path / "m.gguf", "qwen3"))
    (folder / "1_Pooling").mkdir()
    modules = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    documents = {
        "modules.json": [{"type": f"sentence_transformers.models.{x}", "path": path} for x, path in modules.items()],
        "1_Pooling/config.json": {"pooling_mode_lasttoken": True, "pooling_mode_mean_tokens": False},
        "sentence_bert_config.json": {"max_seq_length": 9},
    }
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document))
    return folder


def test_a_folder_says_how(folder):
    with clinfer.LanguageModel(folder, precision="fp32") as model:
        wanted = [pooled(load(folder), model.tokenize(each), Pooling("last")) for each in ("hello", "a b")]
        np.testing.assert_allclose(model.embed(iter(["hello", "a b\n"])), wanted, atol=1e-4)
        assert model.embed([]).shape == (0, 64)
        with pytest.raises(ContextError, match=r"text 1 has 10 tokens.*at most 9"):
            model.embed(["a", "a" * 10])
        for texts in "hello", None, [1], [""]:
            with pytest.raises(InputError):
                model.embed(texts)
    (folder / "1_Pooling" / "config.json").write_text('{"pooling_mode_max_tokens": true}')
    with pytest.raises(ModelError, match="pools by"):
        load(folder)


def test_a_gguf_file_says_how(tmp_path):
    assert load(write_model(tmp_path / "a.gguf", settings={"pooling_type": 3})).pooling == Pooling("last")
    with pytest.raises(ModelError, match="does not say how to pool"):
        clinfer.LanguageModel(write_model(tmp_path / "b.gguf")).embed(["a"])


@pytest.mark.slow
def test_minilm_from_llama_cpps_converter_equals_its_folder(tmp_path, llama_cpp_source):
    from huggingface_hub import snapshot_download

    folder = snapshot_download(MINILM, allow_patterns=["*.json", "vocab.txt", "model.safetensors"])
    python = python_with(tmp_path, *CONVERTERS_NEEDS)
    python(llama_cpp_source / "convert_hf_to_gguf.py", folder, "--outtype", "f32", "--outfile", "minilm.gguf")
    texts = ["A ferry crosses the bay.", "Naïve CAFÉ-goers won't wait, 你好 🦙", ""]
    found, wanted = (clinfer.LanguageModel(each).embed(texts) for each in (tmp_path / "minilm.gguf", folder))
    np.testing.assert_allclose(found, wanted, atol=1e-4)


@pytest.mark.slow
def test_minilm_equals_its_onnx_export():
    import onnxruntime
    import tokenizers

    texts = ["A ferry crosses the bay.", "Naïve CAFÉ-goers won't wait, 你好 🦙", "", "word " * 200]
    own, session = (
        tokenizers.Tokenizer.from_pretrained(MINILM),
        onnxruntime.InferenceSession(zoo.MODELS["minilm"].path()),
    )
    own.truncation = own.padding = None
    with clinfer.LanguageModel(f"hf:{MINILM}") as model:
        for text, found in zip(texts, model.embed(texts), strict=True):
            ids = np.int64([own.compile().encode(text).ids])
            feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            wanted = session.run(None, feeds)[0][0].mean(0)
            np.testing.assert_allclose(found, wanted / np.linalg.norm(wanted), atol=1e-3)
        with pytest.raises(ModelError, match="only embeddings"):
            model.generate("a")
