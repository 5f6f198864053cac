"""Where the files of a model come from: a path, or a name like hf:owner/repo/path on the Hugging Face Hub."""

import glob
import mmap
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import quote, unquote

from clinfer.errors import InputError, ModelError

_LFS_POINTER = b"version https://git-lfs"
_NAME = re.compile(r"hf:(?://)?([^/@]+/[^/@]+)(?:@(refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/([^/].*)?)?")


def is_remote(name: object) -> bool:
    return isinstance(name, str) and name.startswith("hf:")


class Remote(NamedTuple):
    """hf:owner/repo@revision/path, in which the last two parts may be left out."""

    repository: str
    revision: str | None
    path: str

    @classmethod
    def of(cls, name: object) -> Self:
        if not (found := _NAME.fullmatch(str(name))):
            raise InputError(f"'{name}' must have the form hf:owner/repo/path/in/repo, or hf:owner/repo@revision/path")
        return cls(found[1], found[2] and unquote(found[2]), found[3] or "")

    def __str__(self) -> str:
        revision = f"@{quote(self.revision, safe='')}" if self.revision else ""
        return f"hf:{self.repository}{revision}/{self.path}".rstrip("/")

    def beside(self, local: Path, relative: str) -> "Remote":
        """Another file, from the very commit that this one was downloaded from."""
        commit = local.parents[self.path.count("/")].name
        return Remote(self.repository, commit, posixpath.join(posixpath.dirname(self.path), relative))


def locate(name: str | os.PathLike[str]) -> Path:
    """The local path of a file, which is downloaded first if it is on the hub."""
    if not is_remote(name):
        return Path(name)
    repository, revision, path = Remote.of(name)
    if not path:
        raise InputError(f"'{name}' must have the form hf:owner/repo/path/in/repo")
    with _hub(name) as hub:
        return Path(hub.hf_hub_download(repository, path, revision=revision))


def locate_folder(name: str, files: Iterable[str]) -> Path:
    """The local folder of hf:owner/repo, after downloading those of these small files that it has."""
    (repository, revision, _), patterns = Remote.of(name), list(map(glob.escape, files))
    with _hub(name) as hub:
        silent = type("Silent", (hub.utils.tqdm,), {"display": lambda *_, **__: False})
        return Path(hub.snapshot_download(repository, revision=revision, allow_patterns=patterns, tqdm_class=silent))


def list_files(name: str) -> list[str]:
    """Those of hf:owner/repo; or, where the hub cannot be reached, those that were downloaded before."""
    repository, revision, _ = Remote.of(name)
    with _hub(name) as hub:
        try:
            return list(hub.list_repo_files(repository, revision=revision))
        except Exception:
            with suppress(Exception):
                folder = Path(hub.snapshot_download(repository, revision=revision, local_files_only=True))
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
