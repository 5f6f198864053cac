"""Tables of labels. The device looks up numbers, and the host looks up whatever involves strings."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from clinfer.errors import InputError, ModelError
from clinfer.frontends.onnx import text
from clinfer.frontends.onnx.operators.ml import DOMAIN
from clinfer.frontends.onnx.registry import operator
from clinfer.frontends.onnx.tensors import STRING
from clinfer.ir import build
from clinfer.ir.dtypes import FLOAT32, INT32, INT64, Array, DType
from clinfer.ir.value import Value, apply, constant, full, iota, where
from clinfer.nn.indexing import take
from clinfer.nn.sorting import search

_DEFAULTS = {"int64": np.int64(-1), "float": np.float32(-0.0), "string": "_Unused"}
_TYPES: dict[str, DType] = {"int64": INT64, "float": FLOAT32, "string": STRING}


def _listed(attributes: Mapping[str, Any], role: str) -> Array:
    for name, dtype in _TYPES.items():
        if f"{role}_{name}s" in attributes:
            return np.array(attributes[f"{role}_{name}s"], dtype)
    return np.ravel(attributes[f"{role}_tensor"])


def _table(attributes: Mapping[str, Any], key_type: DType) -> tuple[Array, Array]:
    """Keys, and their values followed by the default. The first versions work in both directions."""
    if (words := attributes.get("classes_strings", attributes.get("cats_strings"))) is None:
        keys, values = _listed(attributes, "keys"), _listed(attributes, "values")
    else:
        both = np.array(words, STRING), np.array(attributes.get("cats_int64s", range(len(words))), INT64)
        keys, values = both if key_type == STRING else both[::-1]
    if len(keys) != len(values) or keys.dtype != key_type:
        raise ModelError(f"{len(keys)} keys of {keys.dtype} do not fit {len(values)} values and an input of {key_type}")
    name = {"O": "string", "f": "float"}.get(values.dtype.kind, "int64")
    default = attributes.get("default_tensor", attributes.get(f"default_{name}", _DEFAULTS[name]))
    return keys, np.append(values, np.array(default, values.dtype))


def _places(x: Value, keys: Array) -> Value:
    """Of each element among the keys, or their count. NaNs are equal, and of equal keys the first counts."""
    distinct, firsts = np.unique(keys, return_index=True)
    is_number = distinct == distinct
    ordered, places = constant(distinct[is_number], x.dtype), full(x.shape, len(keys), INT32)
    if ordered.size:
        nearest = search(ordered, x)
        own = take(constant(firsts[is_number], INT32), nearest, 0, clamps=True)
        places = where(apply("equal", take(ordered, nearest, 0, clamps=True), x), own, places)
    return places if is_number.all() else where(apply("equal", x, x), places, int(firsts[-1]))


def _places_on_host(x: Array, keys: Array) -> Array:
    places = {key if key == key else None: n for n, key in reversed(list(enumerate(keys.tolist())))}
    found = [places.get(each if each == each else None, len(keys)) for each in x.ravel().tolist()]
    return np.array(found, INT64).reshape(x.shape)


@operator("LabelEncoder", domain=DOMAIN)
@operator("CategoryMapper", domain=DOMAIN)
def encode(x: Value, **attributes: Any) -> Value:
    keys, values = _table(attributes, x.dtype)
    return take(constant(values), _places(x, keys), 0, clamps=True)


@text.form("LabelEncoder", "CategoryMapper")
def encode_text(x: Array, **attributes: Any) -> Array:
    keys, values = _table(attributes, x.dtype)
    return np.asarray(values[_places_on_host(x, keys)], values.dtype)


@operator("OneHotEncoder", domain=DOMAIN)
def one_hot(x: Value, *, cats_int64s: list[int], zeros: int = 1) -> Value:
    places = _places(x.cast(INT64), np.array(cats_int64s))
    places = places if zeros else build.require(places, places < len(cats_int64s), "a category is not known")
    return apply("equal", places.reshape([*x.shape, 1]), iota(len(cats_int64s), INT32)).cast(FLOAT32)


@text.form("OneHotEncoder")
def one_hot_text(x: Array, *, cats_strings: list[str], zeros: int = 1) -> Array:
    places = _places_on_host(x, np.array(cats_strings, STRING))
    if not zeros and (unknown := x[places == len(cats_strings)]).size:
        raise InputError(f"the category {unknown[0]!r} is not known")
    return np.asarray(places[..., None] == np.arange(len(cats_strings)), FLOAT32)
