"""What a run holds under each name, and moving it between the host and the device."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.onnx.tensors import STRING
from clinfer.ir import primitives as p
from clinfer.ir import reference
from clinfer.ir.dtypes import Array, DType, for_numpy
from clinfer.ir.sizes import concrete
from clinfer.ir.value import Value
from clinfer.ir.views import base_of
from clinfer.runtime.weights import recipe
from clinfer.runtime.workspace import Tensor, Workspace

_LARGEST_UNFOLDED = 2**16  # elements, which each run then uploads


@dataclass(frozen=True)
class KnownSizes:
    """Sizes that one segment hands to the next, where they become symbols again."""

    array: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    @property
    def dtype(self) -> DType:
        dtype: DType = self.array.dtype
        return dtype


@dataclass(frozen=True)
class Folded:
    """A constant that one segment hands to the next. It is known by how it is made."""

    digest: bytes
    value: Value = field(compare=False)

    @staticmethod
    def of(value: Value) -> "Folded":
        return Folded(hashlib.sha256(ascii(recipe(value)).encode()).digest(), value)

    @property
    def shape(self) -> tuple[int, ...]:
        return concrete(self.value.shape)

    @property
    def dtype(self) -> DType:
        return self.value.dtype


# A list is a sequence, a dict is a map, and None is an empty optional.
Datum: TypeAlias = Array | Tensor | KnownSizes | Folded | list[Any] | dict[Any, Any] | None


def is_text(datum: Datum) -> bool:
    return isinstance(datum, np.ndarray) and datum.dtype == STRING


def holds_numbers(datum: Datum) -> bool:
    return datum is not None and not isinstance(datum, list | dict) and not is_text(datum)


def on_host(datum: Datum, workspace: Workspace) -> Array:
    if isinstance(datum, Tensor):
        return workspace.download(datum)
    if isinstance(datum, Folded):
        return _evaluated(datum)
    if not isinstance(datum, KnownSizes | np.ndarray):
        raise ModelError("a tensor is needed, not a sequence, a map or an empty optional")
    return datum.array if isinstance(datum, KnownSizes) else datum


def unfolded(datum: Datum) -> Datum:
    """A constant of one number as an array, so that a loop that starts from zeros needs no plans for its first trip."""
    if not isinstance(datum, Folded) or datum.value.size > _LARGEST_UNFOLDED:
        return datum
    base = base_of(datum.value)
    return _evaluated(datum) if isinstance(base.op, p.Constant) and base.size == 1 else datum


def _evaluated(folded: Folded) -> Array:
    return reference.evaluate([folded.value])[0].astype(for_numpy(folded.dtype))


def on_device(datum: Datum, workspace: Workspace) -> Tensor:
    if is_text(datum):
        raise ModelError("a tensor of numbers is needed, not one of strings")
    return datum if isinstance(datum, Tensor) else workspace.upload(on_host(datum, workspace))
