"""What both schedules know of keys."""

import numpy as np

from clinfer.codegen.scalars import c_type, literal
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import DType, computed_as
from clinfer.ir.value import Value


def key_type(top_k: Value) -> DType:
    return np.dtype(np.uint64 if top_k.dtype.itemsize == 8 else np.uint32)


def key_settings(top_k: Value) -> dict[str, object]:
    """The settings that keys.cl needs."""
    assert isinstance(top_k.op, p.TopK)
    dtype, key = computed_as(top_k.dtype), key_type(top_k)
    bits = 8 * dtype.itemsize
    settings = {
        "KEY": c_type(key),
        "KEY_BITS": bits,
        "SIGN": literal(1 << bits - 1, key).code,
        "ALL_ONES": literal((1 << bits) - 1, key).code,
        "element": c_type(dtype),
        "key": c_type(key),
        "kind": dtype.kind,
        "largest": top_k.op.largest,
    }
    if dtype.kind == "f":
        settings["INFINITY_BITS"] = literal(np.array(np.inf, dtype).view(key).item(), key).code
    return settings
