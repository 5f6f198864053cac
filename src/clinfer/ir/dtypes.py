"""Element types. They are NumPy's; half precision is a storage format, and is computed as float32."""

from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, Any]
Number: TypeAlias = bool | int | float

BOOL = np.dtype(np.bool_)
INT8 = np.dtype(np.int8)
UINT8 = np.dtype(np.uint8)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
FLOAT16 = np.dtype(np.float16)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)


def is_supported(dtype: DType) -> bool:
    return dtype.kind in "biu" or dtype.char in "efd"


def computed_as(dtype: DType) -> DType:
    return FLOAT32 if dtype == FLOAT16 else dtype


def lowest(dtype: DType) -> Number:
    return False if dtype == BOOL else -np.inf if dtype.kind == "f" else int(np.iinfo(dtype).min)


def highest(dtype: DType) -> Number:
    return True if dtype == BOOL else np.inf if dtype.kind == "f" else int(np.iinfo(dtype).max)
