"""The multiply-add at the heart of every tile: of numbers, or of words that hold four bytes each."""

from clinfer.codegen import source
from clinfer.codegen.signature import Signature
from clinfer.runtime.target import Target


def multiply_add(signature: Signature, lanes: int, of_bytes: bool) -> dict[str, str]:
    """The setting that defines MULTIPLY_ADD(sum, a, b), for a scalar `a` and vectors `sum` and `b`."""
    code = "((sum) + (a) * (b))"
    if of_bytes:
        target = signature.target
        way = "shifts" if not target.is_cpu else "vnni" if reaches_vnni(target) else "pairs"
        code = f"{signature.helper(f'dot_by_{way}', 'int', lanes)}(sum, a, b)"
    return {"MULTIPLY_ADD(sum, a, b)": code}


def reaches_vnni(target: Target) -> bool:
    """Whether the CPU has x86's dot product of bytes, and its runtime lets a kernel use it."""
    return target.probe(source.render_alone("codegen/vnni_probe.cl", lanes=target.lanes))
