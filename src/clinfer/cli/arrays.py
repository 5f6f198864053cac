"""Arrays in .npy and .npz files."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from clinfer.errors import InputError
from clinfer.ir.dtypes import Array

Result = Array | list[Array] | None  # a tensor, a sequence, or an optional that is empty


def tensors_in(name: str, result: Result) -> dict[str, Array]:
    """The elements of a sequence are named by their places, as y[0]."""
    if isinstance(result, list):
        return {f"{name}[{place}]": each for place, each in enumerate(result)}
    return {} if result is None else {name: result}


def load(path: str) -> Array | dict[str, Array]:
    try:
        with Path(path).open("rb") as file:
            loaded = np.load(file)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as failure:
        raise InputError(f"cannot read '{path}': {failure.strerror}") from failure
    except (EOFError, MemoryError, ValueError, zipfile.BadZipFile, zlib.error) as failure:
        raise InputError(f"'{path}' is not an .npy or .npz file of numbers, or is damaged") from failure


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
