"""The table of capabilities: all that kernels may use beyond plain OpenCL C 1.2, best first within each kind.

A record's spelling is a macro in its maker's file here, and `probes.cl` says what each kind's spelling must define.
A device has a capability if the probe of its kind, built on that spelling, gives the right answer there.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, Literal, TypeAlias, TypeVar

from clinfer.codegen.templates import macro
from clinfer.runtime.target import Code, Probe, Target

MatrixType: TypeAlias = Literal["fp32", "fp16", "tf32", "bytes"]


@dataclass(frozen=True)
class Capability:
    probe: ClassVar[str]
    name: str
    spelling: str  # file.macro
    extension: str | None = None  # which the device must list
    condition: str = (
        "1"  # for the preprocessor, since a compiler may crash on what is not its own rather than refuse it
    )
    standard: str = "CL1.2"
    option: str = ""
    ptx_target: str = ""  # see `Code`
    is_portable: bool = False  # whether CLINFER_PORTABLE allows it

    def header(self, lanes: int) -> str:
        """C for vectors of that many lanes."""
        return _header(self, lanes)


class Shuffle(Capability):
    probe = "shuffle"


class Dot(Capability):
    probe = "dot"


class VectorDot(Capability):
    probe = "vector_dot"


class Fence(Capability):
    probe = "fence"


class RegisterLimit(Capability):
    probe = "register_limit"


class Prefetch(Capability):
    probe = "prefetch"


class Halves(Capability):
    probe = "halves"


class MatrixRate(Capability):
    probe = "matrix_rate"


@dataclass(frozen=True, kw_only=True)
class MatrixUnit(Capability):
    """Instructions by which a warp multiplies a block of `rows` x 16, over 32 bytes of K."""

    probe = "matrix"
    lanes: int  # of a warp
    rows: int = 16
    types: tuple[MatrixType, ...] = ("fp16", "bytes")
    row_words: int = 4  # the registers of a work-item that hold the block's one operand
    column_words: int = 4  # and its other
    registers: int = 256
    copies: bool = False  # whether it copies to local memory while it works
    has_quads: bool = False  # whether it offers `multiply_quads`, which takes operands straight from memory
    is_measured: bool = False  # by us. Any other must win its trials on the user's device.


@dataclass(frozen=True, kw_only=True)
class WarpGroups(Capability):
    """Instructions by which four warps of a matrix unit multiply from local memory. Its `lanes` are their columns."""

    probe = "warp_groups"
    local_memory: int  # that a work-group may then have


_NVIDIA, _AMD = "cl_nv_device_attribute_query", "cl_amd_device_attribute_query"
_PTX, _GCN = "defined(__NV_CL_C_VERSION) || defined(__NVPTX__)", "defined(__AMDGCN__)"
_DPAS, _XE2 = "cl_intel_subgroup_matrix_multiply_accumulate", "cl_intel_subgroup_2d_block_io"
_LARGE_GRF, _TWO_GROUPS = "-cl-intel-256-GRF-per-thread", "-cl-nv-maxrregcount=128"

MATRIX_UNITS = (
    MatrixUnit(
        "mma.sync", "nvidia.matrix", _NVIDIA, _PTX, lanes=32, types=("fp16", "bytes", "tf32", "fp32"),
        copies=True, has_quads=True, is_measured=True,
    ),
    MatrixUnit("WMMA of RDNA 4", "amd.matrix_rdna4", _AMD, "defined(__GFX12__)", lanes=32),
    MatrixUnit("WMMA of RDNA 3", "amd.matrix_rdna3", _AMD, "defined(__GFX11__)", lanes=32, row_words=8, column_words=8),
    MatrixUnit("dpas of 16 lanes", "intel.matrix_16", _XE2, option=_LARGE_GRF, lanes=16, row_words=8, column_words=8),
    MatrixUnit(
        "dpas of 8 lanes", "intel.matrix_8", _DPAS, option=_LARGE_GRF, lanes=8, rows=8, row_words=8, column_words=16
    ),
)  # fmt: skip
WARP_GROUPS = (WarpGroups("wgmma", "nvidia.warp_groups", _NVIDIA, _PTX, ptx_target="sm_90a", local_memory=224 * 1024),)
MATRIX_RATES = (MatrixRate("bf16x3", "nvidia.matrix_and_clock", _NVIDIA, _PTX),)
SHUFFLES = (
    Shuffle("shfl.sync", "nvidia.shuffle", _NVIDIA, _PTX),
    Shuffle("ds_bpermute", "amd.shuffle", _AMD, _GCN),
    Shuffle("intel_sub_group_shuffle_xor", "intel.shuffle", "cl_intel_subgroups"),
    Shuffle("sub_group_shuffle_xor", "standard.shuffle", "cl_khr_subgroup_shuffle", standard="CL3.0"),
)
DOTS = (
    Dot("dp4a", "nvidia.dot", _NVIDIA, _PTX),
    Dot("sudot4", "amd.mixed_dot", _AMD, "defined(__GFX11__) || defined(__GFX12__)"),
    Dot("sdot4", "amd.signed_dot", _AMD, _GCN),
    Dot("dot_4x8packed", "standard.dot", "cl_khr_integer_dot_product", standard="CL3.0"),
)
VECTOR_DOTS = (VectorDot("VNNI", "cpu.vnni", condition="defined(__x86_64__) && __clang_major__ >= 12"),)
# OpenCL 1.2 promises no order between work-groups. PTX's memory model does, and so does C11's between threads.
GPU_FENCES = (
    Fence("fence.acq_rel", "nvidia.light_fence", _NVIDIA, _PTX),
    Fence("membar.gl", "nvidia.fence", _NVIDIA, _PTX),
)
CPU_FENCES = (Fence("C11", "cpu.fence", condition="defined(__clang__)", is_portable=True),)
# So that a compute unit has room for two of the largest work-groups.
REGISTER_LIMITS = (RegisterLimit("maxrregcount", "nvidia.register_limit", _NVIDIA, _PTX, option=_TWO_GROUPS),)
PREFETCHES = (Prefetch("prefetch.global.L2", "nvidia.prefetch", _NVIDIA, _PTX),)
# The built-in conversions may flush subnormal halves under the embedded profile, and quantised scales are often such.
HALVES = (
    Halves("cl_khr_fp16", "standard.halves_by_casts", "cl_khr_fp16", is_portable=True),
    Halves("vload_half", "standard.halves_through_memory", is_portable=True),
    Halves("integers", "standard.halves_by_integers", is_portable=True),
)

Kind = TypeVar("Kind", bound=Capability)


def first(table: Sequence[Kind], target: Target) -> Kind | None:
    return next((each for each in table if target.passes(probe_of(each, target.lanes))), None)


def shuffle(target: Target) -> Shuffle | None:
    """A CPU only imitates sub-groups, slowly."""
    return None if target.architecture.runs_on_cpu else first(SHUFFLES, target)


def dot(target: Target) -> Dot | VectorDot | None:
    if target.is_cpu:
        return first(VECTOR_DOTS, target) if target.architecture.runs_on_cpu else None
    return first(DOTS, target)


def fence(target: Target) -> Fence | None:
    if target.is_cpu:
        return first(CPU_FENCES, target) if target.architecture.runs_on_cpu else None
    return first(GPU_FENCES, target)


def warp_groups(target: Target) -> WarpGroups | None:
    is_roomy = target.group_size >= 256 and target.limits.local_memory >= 48 * 1024  # unless it was capped
    return next((each for each in WARP_GROUPS if is_roomy and target.passes(probe_of(each, 64))), None)


def halves(target: Target) -> Halves:
    """A CPU's runtime has no arithmetic on halves to cast with. Integers need no probe."""
    return first(HALVES[target.architecture.runs_on_cpu : -1], target) or HALVES[-1]


def code_for(source: str, capabilities: Sequence[Capability]) -> Code:
    standard = max((each.standard for each in capabilities), default="CL1.2")
    options = " ".join([f"-cl-std={standard}", *(each.option for each in capabilities if each.option)])
    return Code(source, options, max((each.ptx_target for each in capabilities), default=""))


@cache
def probe_of(capability: Capability, lanes: int) -> Probe:
    body = macro(f"codegen/capabilities/probes.cl:{capability.probe}")(lanes)
    text = macro("codegen/capabilities/probes.cl:guarded")(capability.condition, capability.header(lanes) + body)
    return Probe(capability.name, capability.extension, code_for(text, [capability]), capability.is_portable)


@cache
def _header(capability: Capability, lanes: int) -> str:
    file, name = capability.spelling.split(".")
    return macro(f"codegen/capabilities/{file}.cl:{name}")(lanes)
