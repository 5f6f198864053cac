"""Arrays in .npy and .npz files, and ONNX's own .pb tensors."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from clinfer.errors import InputError, ModelError
from clinfer.frontends.onnx.external import ExternalData
from clinfer.frontends.onnx.files import schema
from clinfer.frontends.onnx.tensors import to_array
from clinfer.ir.dtypes import Array, DType, from_numpy

Result = Array | list[Any] | None  # a tensor, a sequence, or an optional that is empty
_DAMAGE = DecodeError, EOFError, MemoryError, ModelError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error


def tensors_in(name: str, result: Result) -> dict[str, Array]:
    """The elements of a sequence are named by their places, as y[0]."""
    if isinstance(result, list) and result and isinstance(result[0], dict):  # a classifier's, which share their keys
        return {name: np.array([list(each.values()) for each in result], np.float32)}
    if isinstance(result, list):
        return {f"{name}[{place}]": each for place, each in enumerate(result)}
    return {} if result is None else {name: result}


def load(path: str) -> Array | dict[str, Array]:
    try:
        if path.lower().endswith(".pb"):
            return _from_protobuf(Path(path))
        with Path(path).open("rb") as file:
            loaded = np.load(file)
            arrays = loaded if isinstance(loaded, np.ndarray) else dict(loaded)
        if isinstance(arrays, dict) and not all(isinstance(each, np.ndarray) for each in arrays.values()):
            raise ValueError("it is a zip of something else")
        return arrays
    except OSError as failure:
        raise InputError(f"cannot read '{path}': {failure.strerror or failure}") from failure
    except _DAMAGE as failure:
        raise InputError(f"'{path}' is not an .npy, .npz or .pb file of numbers, or is damaged") from failure


def _from_protobuf(path: Path) -> Array | dict[str, Array]:
    tensor = schema().TensorProto.FromString(path.read_bytes())
    array = to_array(tensor, ExternalData(path))
    return {tensor.name: array} if tensor.name else array


def converted(name: str, array: Array, dtype: DType) -> Array:
    """Files hold NumPy's default types, whatever a model wants. Floats may be rounded, but nothing may be lost."""
    wanted = from_numpy(dtype).kind
    if array.dtype == dtype or array.dtype.kind not in "biuf" or wanted not in "biuf":
        return array
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        if wanted == array.dtype.kind == "f":
            fits = np.isfinite(result) == np.isfinite(array)
        else:
            fits = (result.astype(array.dtype) == array) & ((result < 0) == (array < 0))
    if not fits.all():
        raise InputError(f"the input {name!r} takes {dtype}, which cannot hold the {array[~fits].flat[0]} in its file")
    return result


def check_destination(path: Path, count: int) -> None:
    if path.suffix not in (".npy", ".npz"):
        raise InputError(f"the output file '{path}' must end in .npy or .npz")
    if path.suffix == ".npy" and count != 1:
        raise InputError(f"an .npy file holds one array, and there are {count} outputs: use .npz, or --tensor")


def save(path: Path, arrays: Mapping[str, Array]) -> None:
    arrays = {name: x.astype(str) if x.dtype == object else x for name, x in arrays.items()}  # or they would be pickled
    with replacing(path) as draft:
        if path.suffix == ".npy":
            np.save(draft, next(iter(arrays.values())))
            return
        with zipfile.ZipFile(draft, "w") as archive:  # np.savez would take an output named "file" for its own argument
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft that takes the file's place once it is whole."""
    try:
        with TemporaryDirectory(dir=path.parent) as folder:
            yield Path(folder) / path.name
            (Path(folder) / path.name).replace(path)
    except OSError as failure:
        raise InputError(f"cannot write '{path}': {failure.strerror}") from failure
