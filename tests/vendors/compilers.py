"""Each vendor's compiler, as a function from a launch to what it made of it."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.vendors import roots

_SHIMS = {
    "navi21": ("amdgpu", "AMDGPU_GPU_ID=navi21", "AMD_DEBUG=cs,asm,stats"),
    "a740": ("freedreno", "FD_GPU_ID=740", "IR3_SHADER_DEBUG=cs"),
    "m1": ("asahi", "AGX_MESA_DEBUG=shaderdb"),
}


class Built(NamedTuple):
    registers: int
    spills: int  # registers for AMD, bytes for Intel, stores for Adreno and Apple
    scratch: int  # bytes of a work-item, or for Intel a thread
    occupancy: str
    instructions: list[str]  # those for matrices


class BuildError(Exception):
    pass


def _run(command, **options):
    ended = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
    if ended.returncode:
        raise BuildError((ended.stdout + ended.stderr)[-1500:])
    return ended.stdout + ended.stderr


def _number(pattern, text):
    return int(found[-1]) if (found := re.findall(pattern, text)) else 0


def clang_command(gpu, options, root):
    folder = roots.installed(root)
    (program,), (libraries,) = folder.glob("usr/lib/llvm-*/bin/clang"), folder.glob("usr/lib/llvm-*/**/opencl.bc")
    (headers,) = program.parents[1].glob("lib/clang/*")
    command = [*roots.beside(root, program), "-resource-dir", headers, f"--rocm-device-lib-path={libraries.parent}"]
    return [*command, "-x", "cl", *options.split(), "-w", "-O3", "-target", "amdgcn-amd-amdhsa", f"-mcpu={gpu}"]


def clang(gpu, code, _, root):
    text = _run([*clang_command(gpu, code.options, root), "-S", "-o", "-", "-"], input=code.source)
    sizes = [_number(rf"\.{x}: +(\d+)", text) for x in ("vgpr_count", "vgpr_spill_count", "private_segment_fixed_size")]
    waves = _number(r"; Occupancy: (\d+)", text)
    return Built(*sizes, f"{waves} waves", sorted(set(re.findall(r"\bv_wmma\w+", text))))


def ocloc(gpu, code, _, root):
    (program,) = roots.installed(root).glob("usr/bin/ocloc-*")
    with tempfile.TemporaryDirectory(dir=roots.FOLDER) as folder:
        (source := Path(folder, "kernel.cl")).write_text(code.source)
        dumping = ["IGC_ShaderDumpEnable=1", f"IGC_DumpToCustomDir={folder}"] * ("matrix_mad" in code.source)
        command = [f"/usr/bin/{program.name}", "compile", "-file", source, "-device", gpu, "-out_dir", folder]
        _run(roots.inside(root, *dumping, *command, "-options", f"{code.options} -w"))
        notes = next(Path(folder).glob("kernel*.bin")).read_text("latin1")
        assembly = re.sub("//.*", "", "".join(each.read_text() for each in Path(folder).glob("*.asm")))
    names = "grf_count", "spill_size", "private_size", "simd_size"
    *sizes, lanes = (_number(rf"{name}: +(\d+)", notes) for name in names)
    return Built(*sizes, f"SIMD{lanes}", sorted(set(re.findall(r"\bdpas\.\w+", assembly))))


def mesa(gpu, code, name, _):
    """The real driver on a pretended GPU, which reports on its standard error."""
    shim, *variables = _SHIMS[gpu]
    variables += [f"LD_PRELOAD=/{roots.LIBRARIES}/lib{shim}_noop_drm_shim.so", "MESA_SHADER_CACHE_DISABLE=true"]
    variables += ["RUSTICL_ENABLE=radeonsi,freedreno,asahi"]
    command = roots.inside("mesa", *variables, sys.executable, roots.HERE / "build_on_rusticl.py")
    text = _run(command, input=json.dumps([code.source, code.options, name]))
    registers = _number(r"\nVGPRS: (\d+)", text) + 4 * _number(r"(\d+) full", text) + _number(r"(\d+) gprs", text) // 2
    spills = sum(_number(each, text) for each in (r"Spilled VGPRs: (\d+)", r"(\d+):\d+ spills"))
    spills += len(re.findall(r"\bstp\.", text))
    waves = _number(r"Max Waves: (\d+)", text) + _number(r"(\d+) max_waves", text)
    occupancy = f"{waves} waves" if waves else str(_number(r"(\d+) threads", text)) + " threads"
    return Built(registers, spills, _number(r"private memory: (\d+)", text), occupancy, [])
