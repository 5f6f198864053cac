"""The scalar functions and casts. Their operands broadcast as NumPy's do."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from clinfer.export.openvino.library import Node, convert, integers, literal, ops
from clinfer.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT32, DType, computed_as

_SAME_NAME = "abs sqrt exp log tanh erf sin cos tan sinh cosh asin acos atan asinh acosh atanh floor equal less add"

_FOR_NUMBERS: dict[str, Callable[..., Node]] = {
    **{name: getattr(ops, name) for name in _SAME_NAME.split()},
    "sub": ops.subtract,
    "mul": ops.multiply,
    "div": ops.divide,
    "rem": ops.mod,
    "neg": ops.negative,
    "max": ops.maximum,
    "min": ops.minimum,
    "pow": ops.power,
    "ceil": ops.ceiling,
    "round": lambda x: ops.round(x, "half_to_even"),
    "less_equal": ops.less_equal,
    "and": ops.bitwise_and,
    "or": ops.bitwise_or,
    "xor": ops.bitwise_xor,
    "where": ops.select,
}
_FOR_TRUTHS: dict[str, Callable[..., Node]] = {
    "and": ops.logical_and,
    "min": ops.logical_and,
    "or": ops.logical_or,
    "max": ops.logical_or,
    "xor": ops.logical_xor,
    "equal": lambda a, b: ops.logical_not(ops.logical_xor(a, b)),
    "where": ops.select,
}


def apply(function: str, operands: list[Node], dtype: DType) -> Node:
    """`dtype` is that of the last operand."""
    if dtype == BOOL:
        return _FOR_TRUTHS[function](*operands)
    if dtype.kind in "iu" and dtype.itemsize < 4 and function in ("add", "sub", "mul", "neg", "abs"):
        return cast(apply(function, [convert(each, INT32) for each in operands], INT32), INT32, dtype)
    zero, half, one, two = (literal(each, dtype) for each in (0, 0.5, 1, 2))
    match function, *operands:
        case "exp" | "max" | "min", *_ if dtype.kind == "f":
            return nan_where(reduce(ops.logical_or, map(is_nan, operands)), _FOR_NUMBERS[function](*operands))
        case "atan2", y, x:
            angle = ops.select(ops.equal(y, zero), y, ops.atan(ops.divide(y, x)))
            half_turn = apply("copysign", [literal(math.pi, dtype), y], dtype)
            return ops.select(ops.less(apply("copysign", [one, x], dtype), zero), ops.add(angle, half_turn), angle)
        case "div" | "rem", a, b if dtype.kind != "f":
            is_zero = ops.equal(b, zero)
            b = ops.select(is_zero, one, b)
            rest = ops.mod(a, b)
            return ops.select(is_zero, zero, rest if function == "rem" else ops.divide(ops.subtract(a, rest), b))
        case "shift_left" | "shift_right", a, count:
            # OpenVINO leaves counts outside the width undefined.
            last = literal(8 * dtype.itemsize - 1, dtype)
            is_inside = ops.logical_and(ops.less_equal(zero, count), ops.less_equal(count, last))
            shift = ops.bitwise_left_shift if function == "shift_left" else ops.bitwise_right_shift
            shifted = shift(a, ops.select(is_inside, count, last))
            return shifted if function == "shift_right" and dtype.kind == "i" else ops.select(is_inside, shifted, zero)
        case "rotate", a, count:
            last = literal(8 * dtype.itemsize - 1, dtype)
            left = ops.bitwise_and(count, last)
            right = ops.bitwise_and(ops.add(ops.subtract(last, left), one), last)
            return ops.bitwise_or(ops.bitwise_left_shift(a, left), ops.bitwise_right_shift(a, right))
        case "expm1", x:
            return ops.multiply(ops.tanh(ops.multiply(x, half)), ops.add(ops.exp(x), one))
        case "log1p", x:
            near_zero = ops.multiply(ops.atanh(ops.divide(x, ops.add(x, two))), two)
            return ops.select(ops.less(ops.abs(x), half), near_zero, ops.log(ops.add(x, one)))
        case "copysign", size, sign:
            is_negative = ops.logical_or(ops.less(sign, zero), ops.less(ops.divide(one, sign), zero))  # -0.0 too
            return ops.select(is_negative, ops.negative(ops.abs(size)), ops.abs(size))
    return _FOR_NUMBERS[function](*operands)


def is_nan(x: Node) -> Node:
    """With AVX2, the CPU plugin's own IsNaN spoils its input for any other reader that is fused with it."""
    return ops.logical_not(ops.equal(x, x))


def nan_where(condition: Node, x: Node) -> Node:
    """For the operations in which the CPU plugin loses a NaN."""
    return ops.select(condition, literal(np.nan, FLOAT32), x)


def cast(x: Node, source: DType, target: DType) -> Node:
    if target == BOOL:
        return ops.not_equal(x, literal(0, source))
    if target.kind in "iu" and target.itemsize < 4 and source.kind in "iu" and not np.can_cast(source, target):
        return convert(_wrapped(convert(x, INT32), target), target)
    x = convert(x, computed_as(target))
    return _to_nearest_half(x) if target == FLOAT16 else x


def _wrapped(x: Node, dtype: DType) -> Node:
    """OpenVINO's own conversion saturates."""
    low, mask = literal(np.iinfo(dtype).min, INT32), literal(256**dtype.itemsize - 1, INT32)
    return ops.add(ops.bitwise_and(ops.subtract(x, low), mask), low)


def _to_nearest_half(x: Node) -> Node:
    """In float32 arithmetic, since the CPU plugin drops a conversion to float16 and back."""
    limits = np.finfo(np.float16)
    size = ops.clamp(ops.abs(x), float(limits.smallest_normal), float(limits.max))
    # The exponent can be off by one only right beside a power of two, where either step rounds to that power.
    exponent = ops.floor(ops.multiply(ops.log(size), literal(1 / math.log(2), FLOAT32)))
    exponents = np.arange(limits.minexp - 1, limits.maxexp + 1)
    place = convert(ops.subtract(exponent, literal(exponents[0], FLOAT32)), INT32)
    steps = 2.0 ** (np.maximum(exponents, limits.minexp) - limits.nmant)
    step = ops.gather(literal(steps, FLOAT32), place, integers(0))
    y = ops.multiply(ops.round(ops.divide(x, step), "half_to_even"), step)
    overflows = ops.greater(ops.abs(y), literal(limits.max, FLOAT32))
    return ops.select(overflows, ops.multiply(y, literal(np.inf, FLOAT32)), y)
