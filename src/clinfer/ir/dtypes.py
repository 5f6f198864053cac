"""Element types. They are NumPy's; half precision is a storage format, and is computed as float32."""

from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import numpy as np

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, Any]
Number: TypeAlias = bool | int | float

BOOL = np.dtype(np.bool_)
INT8 = np.dtype(np.int8)
UINT8 = np.dtype(np.uint8)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
UINT64 = np.dtype(np.uint64)
UINT32 = np.dtype(np.uint32)
FLOAT16 = np.dtype(np.float16)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)


@dataclass(frozen=True)
class Narrow:
    """A type of the ml_dtypes package, standing in for a dtype while a model is traced. Its values are held wider."""

    name: str
    kind: str
    bits: int

    def __str__(self) -> str:
        return self.name

    @property
    def itemsize(self) -> int:
        return -(-self.bits // 8)


NARROW = {
    each.name: cast(DType, each)
    for each in (
        Narrow("bfloat16", "f", 16),
        *(Narrow(f"float8_{form}", "f", 8) for form in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")),
        *(Narrow(f"float6_{form}", "f", 6) for form in ("e2m3fn", "e3m2fn")),
        Narrow("float4_e2m1fn", "f", 4),
        *(Narrow(f"{name}{bits}", name[0], bits) for name in ("int", "uint") for bits in (2, 4)),
    )
}


def from_numpy(dtype: DType) -> DType:
    return NARROW.get(dtype.type.__name__, dtype)


def for_numpy(dtype: DType) -> DType:
    if not isinstance(dtype, Narrow):
        return dtype
    import ml_dtypes  # slow to import, and most models have no narrow type

    return np.dtype(getattr(ml_dtypes, dtype.name))


def is_supported(dtype: DType) -> bool:
    return isinstance(dtype, Narrow) or dtype.kind in "biu" or dtype.char in "efd"


def computed_as(dtype: DType) -> DType:
    if isinstance(dtype, Narrow):
        return {"f": FLOAT32, "i": INT8, "u": UINT8}[dtype.kind]
    return FLOAT32 if dtype == FLOAT16 else dtype


def lowest(dtype: DType) -> Number:
    if dtype.kind in "bf":
        return False if dtype.kind == "b" else -np.inf
    return -highest(dtype) - 1 if dtype.kind == "i" else 0


def highest(dtype: DType) -> Number:
    if dtype.kind in "bf":
        return True if dtype.kind == "b" else np.inf
    return (1 << (dtype.bits if isinstance(dtype, Narrow) else 8 * dtype.itemsize) - (dtype.kind == "i")) - 1
