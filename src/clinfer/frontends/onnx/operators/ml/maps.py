"""Maps, which are Python's dicts and stay on the host."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clinfer.errors import InputError
from clinfer.frontends.onnx import text
from clinfer.frontends.onnx.host import Host
from clinfer.frontends.onnx.operators.ml import DOMAIN
from clinfer.frontends.onnx.registry import operator
from clinfer.frontends.onnx.tensors import STRING, Map


@operator("ZipMap", domain=DOMAIN)
def zip_map(
    x: Any, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = (), host: Host
) -> list[Any]:
    labels, rows = classlabels_strings or classlabels_int64s, np.atleast_2d(host.read(x))
    if rows.shape[1:] != (len(labels),):
        raise InputError(f"the input has shape {list(x.shape)}, but there are {len(labels)} labels")
    return [[dict(zip(labels, row, strict=True)) for row in rows.tolist()]]


@operator("DictVectorizer", domain=DOMAIN)
def vectorize(
    x: Map, *, int64_vocabulary: Sequence[int] = (), string_vocabulary: Sequence[str] = (), host: Host
) -> list[Any]:
    absent = "" if x.dtype == STRING else 0
    return [np.array([[x.get(key, absent) for key in string_vocabulary or int64_vocabulary]], x.dtype)]


@operator("CastMap", domain=DOMAIN)
def cast_map(x: Map, *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1, host: Host) -> list[Any]:
    keys, dtype = sorted(x), np.dtype({"TO_FLOAT": "float32", "TO_INT64": "int64", "TO_STRING": "object"}[cast_to])
    values = np.array([x[key] for key in keys], x.dtype)
    if dtype == STRING != x.dtype:
        values = np.array([f"{each:f}" for each in values], STRING)
    values = text.cast(values, dtype) if values.dtype == STRING else values.astype(dtype)
    if map_form == "DENSE":
        return [values[None]]
    if keys and keys[0] < 0:
        raise InputError(f"the key {keys[0]} is negative")
    known = dict(zip(keys, values, strict=True))
    return [np.array([[known.get(key, "0.f" if dtype == STRING else 0) for key in range(max_map)]], dtype)]
