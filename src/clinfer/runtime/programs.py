"""Building OpenCL programs, from the binaries on disk where there are any."""

import contextlib
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import pyopencl as cl

from clinfer.errors import DeviceError
from clinfer.runtime import compile_ahead, disk
from clinfer.runtime.progress import track

# pyopencl's own Program class adds a second disk cache and options that are not standard.
Program: TypeAlias = Any
_Program: Any = cl._cl._Program


def _options(source: str) -> bytes:
    """Drivers declare the functions of cl_khr_integer_dot_product only for OpenCL C 3.0."""
    return b"-cl-std=CL3.0 -w" if "dot_4x8packed" in source else b"-cl-std=CL1.2 -w"


def identity_of(device: cl.Device) -> str:
    return "\0".join([device.platform.version, device.name, device.version, device.driver_version])


class Builder:
    def __init__(self, context: cl.Context) -> None:
        self._context, self._device = context, context.devices[0]
        self._identity = identity_of(self._device)

    def build_all(self, sources: Iterable[str], least_helpers: int = 0) -> dict[str, Program]:
        programs = {source: self._load(source) for source in sources}
        missing = [source for source, program in programs.items() if program is None]
        missing.sort(key=len, reverse=True)  # so that no long one is left for last
        is_serial = self._device.platform.name == "Oclgrind"  # which crashes on parallel builds
        is_helped = missing and self._device.type & cl.device_type.CPU and not is_serial
        helpers = max(least_helpers, compile_ahead.processes_for(missing)) if is_helped else 0
        pool = ThreadPoolExecutor(1 if is_serial else os.cpu_count())
        try:
            with compile_ahead.compilers(self._identity, helpers) as cache_program:

                def build(source: str) -> Program:
                    cache_program(source)
                    return self._load(source) or self._compile(source)

                built = pool.map(build, missing)
                programs.update(zip(missing, track(built, "Compiling kernels", len(missing)), strict=True))
        finally:
            pool.shutdown(cancel_futures=True)
        return programs

    def cache(self, source: str) -> bool:
        """Compiles in this process, as a helper must, and tells whether the program is then on disk."""
        if self._load(source) is None:
            self._compile(source)
        return disk.load(self._key(source)) is not None

    def _key(self, source: str) -> bytes:
        return f"{self._identity}\0{source}\0".encode() + _options(source)

    def _load(self, source: str) -> Program | None:
        if (binary := disk.load(self._key(source))) is None:
            return None
        try:
            program = _Program(self._context, [self._device], [binary])
            program._build(_options(source), [self._device])
        except cl.Error:
            return None
        return program

    def _compile(self, source: str) -> Program:
        program = _Program(self._context, source)
        try:
            program._build(_options(source), [self._device])
        except cl.Error as failure:
            log = program.get_build_info(self._device, cl.program_build_info.LOG).strip() or str(failure)
            raise DeviceError(f"{self._device.name} could not build a kernel: {log[:2000]}") from failure
        with contextlib.suppress(cl.Error):
            (binary,) = program.get_info(cl.program_info.BINARIES)
            disk.save(self._key(source), binary)
        return program
