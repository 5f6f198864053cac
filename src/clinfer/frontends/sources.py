"""Where the files of a model come from: a path, or a name like hf:owner/repo/path on the Hugging Face Hub."""

import glob
import mmap
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from clinfer.errors import InputError, ModelError

_LFS_POINTER = b"version https://git-lfs"


def is_remote(name: object) -> bool:
    return isinstance(name, str) and name.startswith("hf:")


def locate(name: str | os.PathLike[str]) -> Path:
    """The local path of a file, which is downloaded first if it is named hf:owner/repo/path."""
    if not is_remote(name):
        return Path(name)
    parts = str(name).removeprefix("hf:").split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise InputError(f"'{name}' must have the form hf:owner/repo/path/in/repo")
    with _hub(name) as hub:
        return Path(hub.hf_hub_download("/".join(parts[:2]), parts[2]))


def locate_folder(name: str, files: Iterable[str]) -> Path:
    """The local folder of hf:owner/repo, after downloading those of these small files that it has."""
    with _hub(name) as hub:
        silent = type("Silent", (hub.utils.tqdm,), {"display": lambda *_, **__: False})
        return Path(
            hub.snapshot_download(
                name.removeprefix("hf:"), allow_patterns=list(map(glob.escape, files)), tqdm_class=silent
            )
        )


def list_files(name: str) -> list[str]:
    """Those of hf:owner/repo; or, where the hub cannot be reached, those that were downloaded before."""
    with _hub(name) as hub:
        repository = name.removeprefix("hf:")
        try:
            return list(hub.list_repo_files(repository))
        except Exception:
            with suppress(Exception):
                folder = Path(hub.snapshot_download(repository, local_files_only=True))
                return [each.relative_to(folder).as_posix() for each in folder.rglob("*") if each.is_file()]
            raise


@contextmanager
def _hub(name: object) -> Iterator[Any]:
    import huggingface_hub.utils

    try:
        yield huggingface_hub
    except Exception as failure:  # the hub's client passes on those of whichever HTTP library it uses
        reason = " ".join(str(failure).split())[:300]
        raise ModelError(f"cannot download '{name}': {reason}") from failure


def mapped(path: Path) -> mmap.mmap:
    try:
        if path.exists() and not path.is_file():  # opening a pipe would wait for ever
            raise ModelError(f"cannot read '{path}': it is not a regular file")
        with path.open("rb") as file:
            refuse_placeholder(file.read(len(_LFS_POINTER)), f"'{path}'")
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as failure:
        raise ModelError(f"cannot read '{path}': {failure.strerror}") from failure
    except ValueError as failure:
        raise InputError(f"{str(path)!r} is not a path: {failure}") from failure


def refuse_placeholder(start: bytes, described: str) -> None:
    """Raises if a file that starts so was never really fetched."""
    if not start:
        raise ModelError(f"{described} is empty")
    if start.startswith(_LFS_POINTER):
        raise ModelError(f"{described} is a Git LFS pointer, not the model: fetch it with `git lfs pull`")
