import struct

import gguf
import numpy as np
import pytest

from benchmarks.weights import random_stored
from benchmarks.writing import finish
from clinfer.errors import ModelError
from clinfer.frontends.checkpoints.formats import TYPES
from clinfer.frontends.checkpoints.gguf.file import read

VALUES = {
    "uint8": 200, "int8": -100, "uint16": 60000, "int16": -30000, "uint32": 2**32 - 1, "int32": -(2**31),
    "uint64": 2**64 - 1, "int64": -(2**63), "float32": 0.25, "float64": 0.1, "bool": True, "string": "naïve 🦙",
}  # fmt: skip
TENSORS = {name: random_stored(np.random.default_rng(0), name, 2, 256) for name in TYPES}


def write(path, tensors=TENSORS, alignment=None, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    if alignment:
        writer.add_custom_alignment(alignment)
    for kind, value in VALUES.items():
        getattr(writer, f"add_{kind}")(kind, value)
    writer.add_array("words", ["", "a", "日本"])
    writer.add_array("scores", [0.5, -2.0])
    finish(writer, tensors)
    return path


def assert_whole(checkpoint):
    assert {key: checkpoint.metadata[key] for key in VALUES} == VALUES
    assert [type(checkpoint.metadata[key]) for key in VALUES] == [type(each) for each in VALUES.values()]
    assert checkpoint.metadata["words"] == ["", "a", "日本"]
    assert checkpoint.metadata["scores"].tolist() == [0.5, -2.0]
    assert list(checkpoint.tensors) == list(TENSORS)
    for name, stored in checkpoint.tensors.items():
        assert (stored.type, stored.shape) == (TYPES[name], (2, 256))
        assert np.array_equal(stored.data, TENSORS[name].data)
        assert not stored.data.flags.owndata


@pytest.mark.parametrize("alignment", [None, 8, 4096])
@pytest.mark.parametrize("version", [2, 3])
def test_reads_what_gguf_writes(tmp_path, version, alignment):
    path = write(tmp_path / "m.gguf", alignment=alignment)
    path.write_bytes(b"GGUF" + struct.pack("<I", version) + path.read_bytes()[8:])
    assert_whole(read(path))


def test_split_files(tmp_path):
    write(tmp_path / "m.gguf", split_max_tensors=len(TYPES) // 3 + 1)
    first, second, third = sorted(tmp_path.iterdir())
    assert_whole(read(first))
    assert_whole(read(third))
    second.write_bytes(third.read_bytes())
    with pytest.raises(ModelError, match="do not belong together"):
        read(first)
    second.unlink()
    with pytest.raises(ModelError, match=r"cannot read .*m-00002-of-00003\.gguf"):
        read(first)
    with pytest.raises(ModelError, match="one of 3 parts"):
        read(first.rename(tmp_path / "renamed.gguf"))


def header(tensors, keys):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys)


def text(value):
    return struct.pack("<Q", len(value)) + value


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"GG", "truncated"),
        (b"<!DOCTYPE html>", "not a GGUF file.*DOCTYPE"),
        (b"tjgg\3\0\0\0", "from before GGUF"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"GGUF\1\0\0\0", "version 1"),
        (b"GGUF\0\0\0\3", "big-endian"),
        (header(2**60, 0), f"counts {2**60} tensors"),
        (header(0, 2**40), f"counts {2**40} keys"),
        (header(0, 1) + struct.pack("<Q", 2**63), f"a string of {2**63} bytes"),
        (header(0, 1) + text(b"k") + struct.pack("<IIQ", 9, 8, 2**50), f"key 'k' counts {2**50} strings"),
        (header(0, 1) + text(b"k") + struct.pack("<IIQ", 9, 6, 2**63), "truncated.*key 'k'"),
        (header(0, 1) + text(b"k") + struct.pack("<II", 9, 9), "array of arrays"),
        (header(0, 1) + text(b"k") + struct.pack("<I", 77), "unknown type 77"),
        (header(0, 2) + 2 * (text(b"k") + struct.pack("<II", 4, 0)), "key 'k' occurs twice"),
        (header(0, 1) + text(b"general.alignment") + struct.pack("<II", 4, 0), "power of two"),
        (header(1, 0) + text(b"t") + struct.pack("<I", 9), "9 axes"),
        (header(1, 0) + text(b"t") + struct.pack("<IQIQ", 1, 256, 15, 0), "tensor 't' has the format Q8_K"),
        (header(1, 0) + text(b"t") + struct.pack("<IQIQ", 1, 256, 999, 0), "tensor 't' has the format number 999"),
        (header(1, 0) + text(b"t") + struct.pack("<IQIQ", 1, 33, 8, 0), "blocks of 32"),
        (header(1, 0) + text(b"t") + struct.pack("<IQIQ", 1, 32, 8, 3), "offset 3"),
        (header(1, 0) + text(b"t") + struct.pack("<IQQIQ", 2, 2**62, 2**62, 0, 0), "truncated.*tensor 't'"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_bad_files_name_their_cause(tmp_path, data, cause):
    (tmp_path / "m.gguf").write_bytes(data)
    with pytest.raises(ModelError, match=cause):
        read(tmp_path / "m.gguf")


def test_every_format_of_gguf_is_known_by_name(tmp_path):
    for kind in gguf.GGMLQuantizationType:
        if kind.name not in TYPES:
            (tmp_path / kind.name).write_bytes(header(1, 0) + text(b"t") + struct.pack("<IQIQ", 1, 256, kind, 0))
            with pytest.raises(ModelError, match=f"format {kind.name},"):
                read(tmp_path / kind.name)


@pytest.mark.parametrize("seed", range(4))
def test_a_cut_is_noticed_and_damage_raises_only_model_errors(tmp_path, seed):
    generator = np.random.default_rng(seed)
    whole = write(tmp_path / "m.gguf", {name: TENSORS[name] for name in ("Q4_K", "Q8_0", "F16")}).read_bytes()
    tables = gguf.GGUFReader(tmp_path / "m.gguf").data_offset
    for trial in range(200):
        cut, changed = tmp_path / f"cut{trial}", tmp_path / f"changed{trial}"
        cut.write_bytes(whole[: generator.integers(1, len(whole))])
        with pytest.raises(ModelError, match="truncated"):
            read(cut)
        data = np.frombuffer(whole, np.uint8).copy()
        count = generator.integers(1, 4)
        data[generator.integers(tables, size=count)] = generator.choice([0, 1, 8, 9, 128, 255], count)
        data.tofile(changed)
        try:
            tensors = read(changed).tensors
        except ModelError:
            continue
        with np.errstate(all="ignore"):
            assert all(each.decoded().shape == each.shape for each in tensors.values())
