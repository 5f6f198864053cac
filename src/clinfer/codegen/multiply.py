"""The multiply at the heart of every tile: plain, of bytes, or by a matrix unit."""

from typing import Literal, TypeAlias

from clinfer.codegen import capabilities
from clinfer.codegen.capabilities import MatrixType, MatrixUnit, VectorDot
from clinfer.codegen.signature import Signature
from clinfer.ir.dtypes import FLOAT32, DType, computed_as
from clinfer.runtime.target import Target

Use: TypeAlias = Literal["fp16", "bytes", "attention"]  # of a matrix unit, each of which has a trial


def multiply_add(signature: Signature, lanes: int, of_bytes: bool) -> dict[str, str]:
    """Settings for MULTIPLY_ADD(sum, a, b), with a scalar `a`, and MULTIPLIER, which marks a function using it."""
    if not of_bytes:
        return {"MULTIPLY_ADD(sum, a, b)": "((sum) + (a) * (b))", "MULTIPLIER": "HOOK"}
    dot = capabilities.dot(signature.target)
    signature.use(dot, lanes)
    if isinstance(dot, VectorDot):  # PoCL 4 to 6 crash on assembly in a kernel's own body
        return {"MULTIPLY_ADD": f"dot_vectors{lanes}", "MULTIPLIER": "static __attribute__((noinline)) VNNI"}
    way = "lanes" if dot else "pairs" if signature.target.is_cpu else "shifts"
    return {"MULTIPLY_ADD": signature.helper(f"dot_by_{way}", "int", lanes), "MULTIPLIER": "HOOK"}


def byte_parities(of_bytes: bool, target: Target) -> list[str]:
    """The bytes of each word that a tile which fills the registers must loop over in turn, if any.

    A CPU without VNNI widens the even bytes and the odd ones apart, and has no room for both.
    """
    return ["even", "odd"] if of_bytes and target.is_cpu and not capabilities.dot(target) else []


def offered_unit(target: Target) -> MatrixUnit | None:
    """Whether or not it has won its trials."""
    return capabilities.first(capabilities.MATRIX_UNITS, target) if target.group_size >= 128 else None


def trial_key(use: Use) -> str:
    """In the tuning results, where a unit's time is a share of the portable kernels'."""
    return f"matrix unit, {use}"


def matrix_unit(target: Target, use: Use = "fp16") -> MatrixUnit | None:
    unit = offered_unit(target)
    return (
        unit if unit and (unit.is_measured or (target.tuned.get(trial_key(use), {}).get(unit.name) or 1) < 1) else None
    )


def matrix_type(dtype: DType, of_bytes: bool, target: Target) -> MatrixType | None:
    """What the device's matrix instructions would multiply for such a product, if it has them and they may."""
    wanted: MatrixType = "bytes" if of_bytes else target.precision
    unit = matrix_unit(target, "bytes" if of_bytes else "fp16") if of_bytes or computed_as(dtype) == FLOAT32 else None
    return wanted if unit and wanted in unit.types and (wanted != "fp32" or gains_by_bf16x3(target)) else None


def quads_unit(target: Target) -> MatrixUnit | None:
    """One that may take halves straight from memory, as kernels for a few rows need."""
    unit = matrix_unit(target) if target.precision == "fp16" else None
    return unit if unit and unit.has_quads else None


def gains_by_bf16x3(target: Target) -> bool:
    """Whether six matrix instructions outrun the multiply-adds that they replace. On most cards they do not."""
    return capabilities.first(capabilities.MATRIX_RATES, target) is not None
