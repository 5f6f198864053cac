"""The multiply-add at the heart of every tile: of numbers, or of words that hold four bytes each."""

from clinfer.codegen import source
from clinfer.codegen.signature import Signature
from clinfer.runtime.target import Target


def multiply_add(signature: Signature, lanes: int, of_bytes: bool) -> dict[str, str]:
    """Settings for MULTIPLY_ADD(sum, a, b), with a scalar `a`, and MULTIPLIER, which marks a function using it."""
    if not of_bytes:
        return {"MULTIPLY_ADD(sum, a, b)": "((sum) + (a) * (b))", "MULTIPLIER": "HOOK"}
    way = "shifts" if not signature.target.is_cpu else "vnni" if reaches_vnni(signature.target) else "pairs"
    return {
        "MULTIPLY_ADD(sum, a, b)": f"{signature.helper(f'dot_by_{way}', 'int', lanes)}(sum, a, b)",
        # PoCL 4 to 6 crash on assembly in a kernel's own body.
        "MULTIPLIER": "static __attribute__((noinline)) VNNI" if way == "vnni" else "HOOK",
    }


def reaches_vnni(target: Target) -> bool:
    """Whether the CPU has x86's dot product of bytes, and its runtime lets a kernel use it."""
    return target.probe(source.render_alone("codegen/vnni_probe.cl", lanes=target.lanes))
