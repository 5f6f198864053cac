"""Building OpenCL programs, from the binaries on disk where there are any."""

import contextlib
import ctypes
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeAlias

import pyopencl as cl

from clinfer.errors import DeviceError
from clinfer.runtime import compile_ahead, cores, disk
from clinfer.runtime.loader import library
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
        self._is_serial = self._device.platform.name == "Oclgrind"  # which crashes on parallel builds
        self._loading: dict[Code, Future[Program | None]] = {}

    @contextlib.contextmanager
    def loading(self, *batches: Iterable[Code]) -> Iterator[None]:
        """Meanwhile, other threads load those that are on disk, batch after batch, for `build_all` to find."""
        with self._threads() as pool:
            ordered = dict.fromkeys(code for batch in batches for code in _longest_first(batch))
            wanted = [] if self._is_serial else [code for code in ordered if code not in self._loading]
            # Files are read here, since another thread would wait for the GIL after each call.
            self._loading |= {code: pool.submit(self._from_binary, code, disk.load(self._key(code))) for code in wanted}
            try:
                yield
            finally:
                for code in wanted:
                    del self._loading[code]

    def build_all(self, codes: Iterable[Code], least_helpers: int = 0) -> dict[Code, Program]:
        programs = {x: self._loading[x].result() if x in self._loading else self._load(x) for x in codes}
        missing = _longest_first(code for code, program in programs.items() if program is None)
        is_helped = missing and self._device.type & cl.device_type.CPU and not self._is_serial
        helpers = max(least_helpers, compile_ahead.processes_for(missing)) if is_helped else 0
        with self._threads() as pool, compile_ahead.compilers(self._identity, helpers) as cache_program:

            def build(code: Code) -> Program:
                cache_program(code)
                return self._load(code) or self._compile(code)

            built = pool.map(build, missing)
            programs.update(zip(missing, track(built, "Compiling kernels", len(missing)), strict=True))
        return programs

    def _threads(self) -> contextlib.AbstractContextManager[ThreadPoolExecutor]:
        return cores.threads(1 if self._is_serial else None)

    def cache(self, code: Code) -> bool:
        """Compiles in this process, as a helper must, and tells whether the program is then on disk."""
        if self._load(code) is None:
            self._compile(code)
        return disk.load(self._key(code)) is not None

    def _key(self, code: Code) -> bytes:
        return "\0".join([self._identity, *code]).encode()

    def _load(self, code: Code) -> Program | None:
        return self._from_binary(code, disk.load(self._key(code)))

    def _from_binary(self, code: Code, binary: bytes | None) -> Program | None:
        if binary is None:
            return None
        try:
            program = _Program(self._context, [self._device], [binary])
            self._build(program, code)
        except cl.Error:
            return None
        _link(program)
        return program

    def _compile(self, code: Code) -> Program:
        program = _Program(self._context, code.source)
        try:
            self._build(program, code)
            if code.ptx_target:
                (ptx,) = program.get_info(cl.program_info.BINARIES)
                program = _Program(self._context, [self._device], [_retargeted(bytes(ptx), code.ptx_target)])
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


def _retargeted(ptx: bytes, target: str) -> bytes:
    """Only to a variant of the device's own target, as sm_90a is of sm_90. On any other, its new lines fail."""
    own = re.compile(rb"^\.target %b\b" % target[:-1].encode(), re.MULTILINE)
    return own.sub(b".target " + target.encode(), ptx).replace(b"//later ", b"")


def _longest_first(codes: Iterable[Code]) -> list[Code]:
    """So that no thread is left with a long one at the end."""
    return sorted(codes, key=lambda code: -len(code.source))


def _link(program: Program) -> None:
    """A CPU's runtime links a program when its first kernel is made, and pyopencl would hold the GIL for that."""
    kernels = (ctypes.c_void_p * program.get_info(cl.program_info.NUM_KERNELS))()
    if library.clCreateKernelsInProgram(ctypes.c_void_p(program.int_ptr), len(kernels), kernels, None) == 0:
        for kernel in kernels:
            library.clReleaseKernel(ctypes.c_void_p(kernel))
