"""The multiply at the heart of every tile, and the probes that find a device's faster ones."""

from typing import Literal, TypeAlias

from clinfer.codegen import source
from clinfer.codegen.signature import Signature
from clinfer.ir.dtypes import FLOAT32, DType, computed_as
from clinfer.runtime.target import Target

MatrixType: TypeAlias = Literal["fp32", "fp16", "tf32", "bytes"]

_TAKES_PTX = "defined(__NV_CL_C_VERSION) || defined(__NVPTX__)"


def multiply_add(signature: Signature, lanes: int, of_bytes: bool) -> dict[str, str]:
    """Settings for MULTIPLY_ADD(sum, a, b), with a scalar `a`, and MULTIPLIER, which marks a function using it."""
    if not of_bytes:
        return {"MULTIPLY_ADD(sum, a, b)": "((sum) + (a) * (b))", "MULTIPLIER": "HOOK"}
    way = way_to_dot(signature.target)
    return {
        "MULTIPLY_ADD(sum, a, b)": f"{signature.helper(f'dot_by_{way}', 'int', lanes)}(sum, a, b)",
        # PoCL 4 to 6 crash on assembly in a kernel's own body.
        "MULTIPLIER": "static __attribute__((noinline)) VNNI" if way == "vnni" else "HOOK",
    }


def way_to_dot(target: Target) -> str:
    if target.is_cpu:
        return "vnni" if reaches_vnni(target) else "pairs"
    if takes_ptx(target):
        return "dp4a"
    return "extension" if _dots(target, "extension", "defined(cl_khr_integer_dot_product)") else "shifts"


def _dots(target: Target, way: str, condition: str) -> bool:
    return target.probe(source.render_alone("codegen/dot_probe.cl", way=way, condition=condition))


def takes_ptx(target: Target) -> bool:
    """Whether a kernel may hold the assembly of NVIDIA's GPUs since Pascal."""
    return not target.is_cpu and _dots(target, "dp4a", _TAKES_PTX)


def reaches_vnni(target: Target) -> bool:
    """Whether the CPU has x86's dot product of bytes, and its runtime lets a kernel use it."""
    return target.probe(source.render_alone("codegen/vnni_probe.cl", lanes=target.lanes))


def matrix_type(dtype: DType, of_bytes: bool, target: Target) -> MatrixType | None:
    """What the device's matrix instructions would multiply for such a product, if it has them and they may."""
    if not (of_bytes or computed_as(dtype) == FLOAT32) or not has_matrix_instructions(target):
        return None
    wanted: MatrixType = "bytes" if of_bytes else target.precision
    return wanted if wanted != "fp32" or gains_by_bf16x3(target) else None


def multiplies_halves(target: Target) -> bool:
    """Whether products of floats take matrix instructions in fp16."""
    return matrix_type(FLOAT32, False, target) == "fp16"


def gains_by_bf16x3(target: Target) -> bool:
    """Whether six matrix instructions outrun the multiply-adds that they replace. On most cards they do not."""
    return target.probe(source.render_alone("codegen/matrix_rate_probe.cl", ptx=_TAKES_PTX))


def has_matrix_instructions(target: Target) -> bool:
    return target.group_size >= 128 and target.probe(source.render_alone("codegen/matrix_probe.cl", ptx=_TAKES_PTX))
