"""Continues a text with what `clinfer export` wrote, using OpenVINO alone.

python examples/openvino_generate.py model.xml "The capital of France is"
"""

import argparse
import codecs
import json
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np

sys.modules["openvino_telemetry"] = None  # or importing OpenVINO reports to its makers
import openvino as ov  # noqa: E402

# Left alone, the CPU device rounds activations and the cache, which is faster and changes some tokens.
AT_F32 = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0, "KV_CACHE_PRECISION": "f32"}


class Stateful:
    """The model keeps its own cache."""

    def __init__(self, model: ov.CompiledModel) -> None:
        self.request = model.create_infer_request()

    def next_logits(self, ids: list[int]) -> np.ndarray:
        return self.request.infer({"input_ids": np.array(ids, np.int64)})["logits"][-1]


class Static:
    """The cache is kept here, and a prompt goes through in pieces of the prefill model's length."""

    def __init__(self, decode: ov.CompiledModel, prefill: ov.CompiledModel) -> None:
        self.decode, self.prefill, self.position = decode, prefill, 0
        names = [each.any_name for each in decode.inputs if each.any_name.startswith("past_")]
        self.cache = {name: np.zeros(decode.input(name).shape, np.float32) for name in names}

    def next_logits(self, ids: list[int]) -> np.ndarray:
        model = self.prefill if len(ids) > 1 else self.decode
        (length,) = model.input("input_ids").shape
        for start in range(0, len(ids), length):
            count = min(length, len(ids) - start)
            padded = np.pad(np.array(ids[start : start + count], np.int64), (0, length - count))
            results = model({"input_ids": padded, "position": np.array([self.position], np.int64), **self.cache})
            for name, kept in self.cache.items():
                kept[:, :, self.position : self.position + count] = results[name.removeprefix("past_")][:, :, :count]
            self.position += count
        return results["logits"][count - 1]


def load(path: Path, device: str = "CPU") -> Stateful | Static:
    core = ov.Core()

    def compiled(graph: Path) -> ov.CompiledModel:
        model = core.read_model(graph, path.with_suffix(".bin"))
        return core.compile_model(model, device, AT_F32 if device == "CPU" else {})

    model = compiled(path)
    return Stateful(model) if len(model.inputs) == 1 else Static(model, compiled(path.with_suffix(".prefill.xml")))


def encode(text: str, pieces: list[bytes]) -> list[int]:
    """Joins the neighbours that make the earliest token. On plain prose, the model's tokeniser mostly agrees."""
    ids = {piece: token for token, piece in enumerate(pieces)}
    parts = [part for byte in text.encode() if (part := bytes([byte])) in ids]
    while joins := [(ids[a + b], at) for at, (a, b) in enumerate(pairwise(parts)) if a + b in ids]:
        token, at = min(joins)
        parts[at : at + 2] = [pieces[token]]
    return [ids[part] for part in parts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--device", default="CPU")
    options = parser.parse_args()

    vocabulary = json.loads(options.model.with_suffix(".vocabulary.json").read_bytes())
    pieces = [piece.encode("latin-1") for piece in vocabulary["pieces"]]
    ids = vocabulary["start"] + encode(vocabulary["prefix"] + options.prompt, pieces)
    if not 0 < len(ids) < vocabulary["context"]:
        parser.error(f"the prompt has {len(ids)} tokens, but must have from 1 to {vocabulary['context'] - 1}")
    model, text = load(options.model, options.device), codecs.getincrementaldecoder("utf-8")("replace")
    for _ in range(min(options.tokens, vocabulary["context"] - len(ids))):
        ids = [int(model.next_logits(ids).argmax())]
        if ids[0] in vocabulary["ends"]:
            break
        print(text.decode(pieces[ids[0]]), end="", flush=True)
    print()


if __name__ == "__main__":
    main()
