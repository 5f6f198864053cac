"""Files that several processes may write at once, and the cache of compiled programs, plans and templates."""

import hashlib
import logging
import os
import secrets
from contextlib import suppress
from pathlib import Path

import platformdirs

_DIGEST_BYTES = hashlib.sha256().digest_size
_MOST_CACHED_BYTES = 2**30
_TRIM_EVERY = 64  # entries written, on average
_unwritable: dict[Path, object] = {}


def write_atomically(path: Path, contents: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{secrets.token_hex(8)}.draft")
    try:
        draft.write_bytes(contents)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def cache_folder() -> Path:
    return Path(os.environ.get("CLINFER_CACHE") or platformdirs.user_cache_dir("clinfer")) / "programs"


def load(key: bytes) -> bytes | None:
    """Drivers crash on a damaged binary rather than refuse it, so each has a checksum, which covers its key too."""
    try:
        entry = _path(key).read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(_path(key))
    digest, binary = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
    return binary if hashlib.sha256(key + binary).digest() == digest else None


def save(key: bytes, binary: bytes) -> None:
    try:
        write_atomically(_path(key), hashlib.sha256(key + binary).digest() + binary)
    except OSError as failure:  # the cache only saves time
        _warn_once(cache_folder(), failure.strerror)
    if secrets.randbelow(_TRIM_EVERY) == 0:
        with suppress(OSError):
            _trim()


def _warn_once(folder: Path, reason: str | None) -> None:
    if _unwritable.setdefault(folder, token := object()) is token:
        message = "clinfer: cannot write to %a (%s), so every start will compile again; CLINFER_CACHE moves that cache"
        logging.getLogger("clinfer").warning(message, str(folder), reason)


def _path(key: bytes) -> Path:
    return cache_folder() / hashlib.sha256(key).hexdigest()


def _trim() -> None:
    """Removes what was used longest ago, which in time takes in the drafts of writers that were killed."""
    entries, total = {path: path.stat() for path in cache_folder().glob("[0-9a-f]" * 64 + "*")}, 0
    for path in sorted(entries, key=lambda path: -entries[path].st_mtime):
        total += entries[path].st_size
        if total > _MOST_CACHED_BYTES:
            path.unlink(missing_ok=True)
