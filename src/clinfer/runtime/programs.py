"""Building OpenCL programs, and keeping their binaries on disk."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeAlias

import platformdirs
import pyopencl as cl

from clinfer.errors import DeviceError
from clinfer.runtime import compile_ahead
from clinfer.runtime.progress import track

# pyopencl's own Program class adds a second disk cache and options that are not standard.
Program: TypeAlias = Any
_Program: Any = cl._cl._Program

_DIGEST_BYTES = hashlib.sha256().digest_size


def _options(source: str) -> bytes:
    """Drivers declare the functions of cl_khr_integer_dot_product only for OpenCL C 3.0."""
    return b"-cl-std=CL3.0 -w" if "dot_4x8packed" in source else b"-cl-std=CL1.2 -w"


def cache_folder() -> Path:
    return Path(os.environ.get("CLINFER_CACHE") or platformdirs.user_cache_dir("clinfer")) / "programs"


def identity_of(device: cl.Device) -> str:
    return "\0".join([device.platform.version, device.name, device.version, device.driver_version])


class Builder:
    def __init__(self, context: cl.Context) -> None:
        self._context, self._device = context, context.devices[0]
        self._identity = identity_of(self._device)

    def build_all(self, sources: Iterable[str]) -> dict[str, Program]:
        programs = {source: self._load(source) for source in sources}
        missing = [source for source, program in programs.items() if program is None]
        # The specification lets builds run in parallel, but PoCL takes them in turn and Oclgrind crashes.
        is_serial = self._device.platform.name in ("Portable Computing Language", "Oclgrind")
        pool = ThreadPoolExecutor(1 if is_serial else os.cpu_count())
        try:
            with compile_ahead.helping(self._identity, missing if is_serial else []):
                built = pool.map(lambda source: self._load(source) or self._compile(source), missing)
                programs.update(zip(missing, track(built, "Compiling kernels", len(missing)), strict=True))
        finally:
            pool.shutdown(cancel_futures=True)
        return programs

    def _path(self, source: str) -> Path:
        return cache_folder() / hashlib.sha256(f"{self._identity}\0{source}\0".encode() + _options(source)).hexdigest()

    def _load(self, source: str) -> Program | None:
        try:
            entry = self._path(source).read_bytes()
            digest, binary = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
            # Drivers crash on a damaged binary rather than refuse it.
            return self._from_binary(binary, _options(source)) if hashlib.sha256(binary).digest() == digest else None
        except (OSError, cl.Error):
            return None

    def _from_binary(self, binary: bytes, options: bytes) -> Program:
        program = _Program(self._context, [self._device], [binary])
        program._build(options, [self._device])
        return program

    def _compile(self, source: str) -> Program:
        program = _Program(self._context, source)
        try:
            program._build(_options(source), [self._device])
        except cl.Error as failure:
            log = program.get_build_info(self._device, cl.program_build_info.LOG).strip() or str(failure)
            raise DeviceError(f"{self._device.name} could not build a kernel: {log[:2000]}") from failure
        with contextlib.suppress(OSError, cl.Error):  # the cache only saves time
            (binary,) = program.get_info(cl.program_info.BINARIES)
            write_atomically(self._path(source), hashlib.sha256(binary).digest() + binary)
        return program


def write_atomically(path: Path, contents: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder) / path.name
        draft.write_bytes(contents)
        draft.replace(path)
