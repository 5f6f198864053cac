"""Strings in operators that are written for numbers.

Most of those only move or compare elements. So the host numbers the strings, the usual operator runs on the numbers,
and the host looks its results up.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from clinfer.errors import InputError, ModelError
from clinfer.frontends.onnx.host import Host
from clinfer.frontends.onnx.nodes import Body, Node
from clinfer.frontends.onnx.tensors import STRING, STRING_CODE, dtype_of
from clinfer.ir.dtypes import Array, DType, from_numpy

_MEASURING = {"Equal", "NonZero", "Shape", "Size", "TfIdfVectorizer"}
_MOVING = {
    *("Compress", "Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "OneHot"),
    *("Pad", "Reshape", "ReverseSequence", "Scatter", "ScatterElements", "ScatterND", "Slice", "SpaceToDepth"),
    *("Split", "Squeeze", "Tile", "Transpose", "Trilu", "Unique", "Unsqueeze", "Where"),
    "ArrayFeatureExtractor",
}

Form: TypeAlias = Callable[..., Array]
_FORMS: dict[str, Form] = {}


def makes_text(node: Node) -> bool:
    if node.kind in _FORMS:
        named = node.attributes.items()
        return any(name.endswith("_strings") or getattr(x, "dtype", None) == STRING for name, x in named)
    return "classlabels_strings" in node.attributes or (
        node.kind == "Cast" and node.attributes.get("to") == STRING_CODE
    )


def form(*kinds: str) -> Callable[[Form], Form]:
    """Registers what an operator does with an array where its attributes hold strings."""

    def register(function: Form) -> Form:
        _FORMS.update(dict.fromkeys(kinds, function))
        return function

    return register


def run(node: Node, inputs: Sequence[Any], host: Host) -> list[Any]:
    if node.kind in _FORMS:
        return [_FORMS[node.kind](host.read(inputs[0]), **node.attributes)]
    if "classlabels_strings" in node.attributes:
        return _classify(node, inputs, host)
    if node.kind in ("Cast", "CastLike"):
        dtype = inputs[1].dtype if node.kind == "CastLike" else dtype_of(node.attributes["to"])
        return [cast(host.read(inputs[0]), dtype)]
    if node.kind not in _MEASURING | _MOVING or node.attributes.get("reduction", "none") != "none":
        raise ModelError("it is not supported for strings")
    texts = {name: each for name, each in zip(node.inputs, inputs, strict=True) if name and each.dtype == STRING}
    # Sorted, so that numbers order as their strings do, and the empty string is the 0 that pads.
    words = node.attributes.get("pool_strings") or sorted({"", *(word for x in texts.values() for word in x.flat)})
    places = {word: place for place, word in enumerate(words)}
    numbers = [np.array([places.get(word, -1) for word in x.flat], np.int64).reshape(x.shape) for x in texts.values()]
    alone = node.inlined.setdefault(("numbered", *texts), Body((node,), tuple(texts), node.outputs))
    results = host.run_body(alone, numbers)
    count = 0 if node.kind in _MEASURING else 1 if node.kind == "Unique" else len(results)
    return [
        np.array(np.array(words, STRING)[host.read(each)], STRING) if place < count and each is not None else each
        for place, each in enumerate(results)
    ]


def _classify(node: Node, inputs: Sequence[Any], host: Host) -> list[Any]:
    attributes = dict(node.attributes)
    labels = np.array(attributes.pop("classlabels_strings"), STRING)
    if "numbered" not in node.inlined:
        attributes["classlabels_int64s" if node.kind.startswith("Tree") else "classlabels_ints"] = range(len(labels))
        node.inlined["numbered"] = Body((replace(node, attributes=attributes, inlined={}),), node.inputs, node.outputs)
    places, *others = host.run_body(node.inlined["numbered"], inputs)
    return [places if places is None else labels[host.read(places)], *others]


def cast(x: Array, dtype: DType) -> Array:
    if x.dtype == dtype:
        return x
    if dtype == STRING:
        return np.array([_printed(each, x.dtype) for each in x.flat], STRING).reshape(x.shape)
    parse = float if from_numpy(dtype).kind == "f" else _integer
    try:
        with np.errstate(over="ignore"):
            return np.array([parse(each) for each in x.flat], dtype).reshape(x.shape)
    except (OverflowError, ValueError) as failure:
        raise InputError(f"a string cannot be read as {dtype}: {failure}") from failure


def _integer(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        return int(float(text))


def _printed(number: Any, dtype: DType) -> str:
    """As onnxruntime prints it."""
    if from_numpy(dtype).kind != "f":
        return str(int(number))
    text = f"{float(number):.8g}"
    return {"nan": "NaN", "inf": "INF", "-inf": "-INF"}.get(text, text)
