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
from clinfer.runtime.target import Code

# pyopencl's own Program class adds a second disk cache and options that are not standard.
Program: TypeAlias = Any
_Program: Any = cl._cl._Program


def identity_of(device: cl.Device) -> str:
    return "\0".join([device.platform.version, device.name, device.version, device.driver_version])


class Builder:
    def __init__(self, context: cl.Context) -> None:
        self._context, self._device = context, context.devices[0]
        self._identity = identity_of(self._device)

    def build_all(self, codes: Iterable[Code], least_helpers: int = 0) -> dict[Code, Program]:
        programs = {code: self._load(code) for code in codes}
        missing = [code for code, program in programs.items() if program is None]
        missing.sort(key=lambda code: -len(code.source))  # so that no long one is left for last
        is_serial = self._device.platform.name == "Oclgrind"  # which crashes on parallel builds
        is_helped = missing and self._device.type & cl.device_type.CPU and not is_serial
        helpers = max(least_helpers, compile_ahead.processes_for(missing)) if is_helped else 0
        pool = ThreadPoolExecutor(1 if is_serial else os.cpu_count())
        try:
            with compile_ahead.compilers(self._identity, helpers) as cache_program:

                def build(code: Code) -> Program:
                    cache_program(code)
                    return self._load(code) or self._compile(code)

                built = pool.map(build, missing)
                programs.update(zip(missing, track(built, "Compiling kernels", len(missing)), strict=True))
        finally:
            pool.shutdown(cancel_futures=True)
        return programs

    def cache(self, code: Code) -> bool:
        """Compiles in this process, as a helper must, and tells whether the program is then on disk."""
        if self._load(code) is None:
            self._compile(code)
        return disk.load(self._key(code)) is not None

    def _key(self, code: Code) -> bytes:
        return "\0".join([self._identity, *code]).encode()

    def _load(self, code: Code) -> Program | None:
        if (binary := disk.load(self._key(code))) is None:
            return None
        try:
            program = _Program(self._context, [self._device], [binary])
            self._build(program, code)
        except cl.Error:
            return None
        return program

    def _compile(self, code: Code) -> Program:
        program = _Program(self._context, code.source)
        try:
            self._build(program, code)
        except cl.Error as failure:
            log = program.get_build_info(self._device, cl.program_build_info.LOG).strip() or str(failure)
            raise DeviceError(f"{self._device.name} could not build a kernel: {log[:2000]}") from failure
        with contextlib.suppress(cl.Error):
            (binary,) = program.get_info(cl.program_info.BINARIES)
            disk.save(self._key(code), binary)
        return program

    def _build(self, program: Program, code: Code) -> None:
        program._build(f"{code.options} -w".encode(), [self._device])
