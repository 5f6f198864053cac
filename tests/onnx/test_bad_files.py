"""Files that would lead elsewhere or cost without bound, beside honest ones that look like them."""

import os

import numpy as np
import onnx
import pytest
from onnx import helper

import clinfer
from tests.models import of_node, parse

links = pytest.mark.skipif(os.name == "nt", reason="links need privileges there")


def save(folder, location="weights.bin"):
    folder.mkdir(parents=True, exist_ok=True)
    model = parse("(float[2] x) => (float[2] y)", "y = Mul(x, w)", w=np.array([2, 3], np.float32))
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location=location, size_threshold=0)
    return folder / "model.onnx"


def answer(model):
    return clinfer.InferenceSession(model).run(None, {"x": [1, 1]})[0].tolist()


def test_paths_with_spaces_and_accents(tmp_path):
    assert answer(save(tmp_path / "mes modèles [β]", "poids à part.bin")) == [2, 3]


@links
def test_the_links_of_the_hugging_face_cache(tmp_path):
    blobs, snapshot = tmp_path / "models--a--b" / "blobs", tmp_path / "models--a--b" / "snapshots" / "0f" / "onnx"
    save(blobs)
    snapshot.mkdir(parents=True)
    for digest, name in enumerate(["model.onnx", "weights.bin"]):
        (blobs / name).rename(blobs / str(digest))
        (snapshot / name).symlink_to(f"../../../blobs/{digest}")
    assert answer(snapshot / "model.onnx") == [2, 3]


@links
def test_a_link_out_of_the_folder_or_to_itself(tmp_path):
    path = save(tmp_path / "model")
    weights = path.with_name("weights.bin")
    weights.symlink_to(weights.rename(tmp_path / "private"))
    with pytest.raises(clinfer.Error, match="outside its own folder"):
        answer(path)
    weights.unlink()
    weights.symlink_to(weights)
    with pytest.raises(clinfer.Error, match=r"external data .*weights\.bin"):
        answer(path)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("location", "{tmp}/model/weights.bin", "outside its own folder"),
        ("location", "inner/../../weights.bin", "outside its own folder"),
        ("location", "", "external data"),
        ("location", "a\0b", "'w'|external data"),
        ("offset", "-4", "too short"),
        ("offset", str(2**70), "too short"),
        ("offset", "ten", "'w'"),
    ],
)
def test_external_data_that_is_misdescribed(tmp_path, key, value, message):
    path = save(tmp_path / "model")
    model = onnx.load(path, load_external_data=False)
    next(x for x in model.graph.initializer[0].external_data if x.key == key).value = value.format(tmp=tmp_path)
    path.write_bytes(model.SerializeToString())
    with pytest.raises(clinfer.Error, match=message):
        answer(path)


def test_external_data_that_is_a_git_lfs_pointer(tmp_path):
    path = save(tmp_path)
    path.with_name("weights.bin").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0f\nsize 8\n")
    with pytest.raises(clinfer.Error, match="Git LFS pointer"):
        answer(path)


@pytest.mark.parametrize("dims", [[2**40, 2**40], [-1, 2], [2**62, 4, 0, 2**62], [3]])
def test_a_weight_with_sizes_that_its_data_lacks(dims):
    model = parse("(float[2] x) => (float[2] y)", "y = Mul(x, w)", w=np.ones(2, np.float32))
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(clinfer.Error, match="'w'"):
        answer(model)


def with_functions(callees):
    """Function n calls those in `callees[n]` in turn, and then negates."""
    model = parse("(float[2] x) => (float[2] y)", "y = own.f0(x)")
    model.opset_import.add(domain="own", version=1)
    for number, called in enumerate(callees):
        nodes = [helper.make_node(f"f{each}", [f"t{n}"], [f"t{n + 1}"], domain="own") for n, each in enumerate(called)]
        nodes.append(helper.make_node("Neg", [f"t{len(called)}"], ["y"]))
        model.functions.append(helper.make_function("own", f"f{number}", ["t0"], ["y"], nodes, model.opset_import))
    return model


@pytest.mark.parametrize(
    ("callees", "message"),
    [
        ([[0]], "calls itself"),
        ([[1], [2], [1]], "calls itself"),
        ([[n + 1, n + 1] for n in range(50)] + [[]], "more than 1,048,576 nodes"),
        ([[n + 1] for n in range(2000)] + [[]], "more than 64 deep"),
    ],
)
def test_functions_without_end(callees, message):
    with pytest.raises(clinfer.Error, match=message):
        clinfer.InferenceSession(with_functions(callees))


def test_functions_as_deep_as_the_limit():
    assert answer(with_functions([[n + 1] for n in range(63)] + [[]])) == [1, 1]


@pytest.mark.parametrize(
    ("node", "opset", "message"),
    [
        (f"y = Split<num_outputs={2**40}>(x)", 18, "but it has 1 outputs"),
        ("y = Pack<bits=99>(x)", 29, "bits must be"),
        (
            f'y = TfIdfVectorizer<min_gram_length=2, max_gram_length=2, max_skip_count={2**40}, mode="TF", '
            "ngram_counts=[0, 0], ngram_indexes=[0], pool_int64s=[1, 2]>(x)",
            9,
            "max_skip_count",
        ),
    ],
)
def test_an_absurd_attribute(node, opset, message):
    feeds = {"x": np.ones(4, np.uint8)}
    with pytest.raises(clinfer.Error, match=f"'y': .*{message}"):
        clinfer.InferenceSession(of_node(node, feeds, opset)).run(None, feeds)
