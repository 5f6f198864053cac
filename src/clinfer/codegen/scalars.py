"""OpenCL C for types, literals and scalar functions. Each spelling holds for scalars and for vectors alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clinfer.ir.dtypes import BOOL, FLOAT32, FLOAT64, DType, Number, computed_as

_NAMES = {"f2": "half", "f4": "float", "f8": "double", "i1": "char", "i2": "short", "i4": "int", "i8": "long"}


@dataclass(frozen=True)
class Term:
    """A C expression. A bool is a uchar that holds 0 or 1."""

    code: str
    dtype: DType
    lanes: int = 1

    def widened(self, lanes: int) -> "Term":
        return self if lanes == self.lanes else Term(f"({c_type(self.dtype, lanes)})({self.code})", self.dtype, lanes)


def memory_type(dtype: DType) -> str:
    return "u" + _NAMES[f"i{dtype.itemsize}"] if dtype.kind in "bu" else _NAMES[f"{dtype.kind}{dtype.itemsize}"]


def c_type(dtype: DType, lanes: int = 1) -> str:
    return memory_type(computed_as(dtype)) + suffix(lanes)


def suffix(lanes: int) -> str:
    return str(lanes) if lanes > 1 else ""


def literal(number: Number, dtype: DType) -> Term:
    name = c_type(dtype)
    if dtype.kind != "f":
        whole = int(number)
        digits = "LONG_MIN" if whole == -(2**63) else f"{whole}{'UL' if whole >= 2**63 else ''}"
        return Term(f"(({name}){digits})", dtype)
    real = computed_as(dtype).type(number)
    if math.isfinite(real):
        text = np.format_float_scientific(real, trim="0") + ("f" if name == "float" else "")
    else:
        text = f"({name})" + ("NAN" if math.isnan(real) else "INFINITY" if real > 0 else "-INFINITY")
    return Term(f"({text})" if text[0] in "(-" else text, dtype)


_COMPARISONS = {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<="}
# {t} is the operands' type, and {bits} its width.
_ANY = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "neg": "-{0}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "max": "max({0}, {1})",
    "min": "min({0}, {1})",
}
_FLOAT = _ANY | {
    "div": "{0} / {1}",
    "abs": "fabs({0})",
    "round": "rint({0})",
    "pow": "pow({0}, {1})",
    "rem": "fmod({0}, {1})",
    "atan2": "atan2({0}, {1})",
    "copysign": "copysign({0}, {1})",
    **{
        name: name + "({0})"
        for name in ("expm1", "tan", "sinh", "cosh", "asin", "acos", "atan", "asinh", "acosh", "atanh")
    },
    # fmax and fmin would drop a NaN.
    "max": "{0} > {1} || {0} != {0} ? {0} : {1}",
    "min": "{0} < {1} || {0} != {0} ? {0} : {1}",
    **{name: name + "({0})" for name in ("sqrt", "exp", "log", "log1p", "tanh", "erf", "sin", "cos", "floor", "ceil")},
}
# With only AVX2, Mesa's llvmpipe takes rint(1.5) for 1.
_DOUBLE = _FLOAT | {
    "round": "{0} - floor({0}) > 0.5 || ({0} - floor({0}) == 0.5 && floor({0}) != 2 * floor({0} / 2))"
    " ? ceil({0}) : floor({0})"
}
# A CPU traps on x / 0 and on the lowest integer over -1, so neither division may happen at all.
_TRAPS = "(({1} == ({t})0) | ({1} == ({t})-1))"  # not ||, which compilers warn of beside a constant
_SHIFT_LEFT = "(({1} < ({t})0) | ({1} >= ({t}){bits})) ? ({t})0 : ({t})({0} << {1})"
_SIGNED = _ANY | {
    "rem": "{0} % (" + _TRAPS + " ? ({t})1 : {1})",
    "shift_left": _SHIFT_LEFT,
    "shift_right": "{0} >> ((({1} < ({t})0) | ({1} >= ({t}){bits})) ? ({t})({bits} - 1) : {1})",
    "div": _TRAPS + " ? {0} * {1} : {0} / (" + _TRAPS + " ? ({t})1 : {1})",
    "abs": "{0} < ({t})0 ? -{0} : {0}",
}
# A compiler may assume that signed arithmetic never overflows, so it is done in {u}, the unsigned type, which wraps.
_WRAPPING = _SIGNED | {
    **{
        name: f"as_{{t}}(as_{{u}}({{0}}) {sign} as_{{u}}({{1}}))"
        for name, sign in (("add", "+"), ("sub", "-"), ("mul", "*"))
    },
    "neg": "as_{t}(-as_{u}({0}))",
    "abs": "as_{t}(abs({0}))",
    "div": _SIGNED["div"].replace("{0} * {1}", "as_{t}(as_{u}({0}) * as_{u}({1}))"),
}
_UNSIGNED = _ANY | {
    "rem": "{0} % max({1}, ({t})1)",
    "rotate": "({t})({0} << ({1} & ({t})({bits} - 1)) | {0} >> (-{1} & ({t})({bits} - 1)))",
    "shift_left": _SHIFT_LEFT,
    "shift_right": "{1} >= ({t}){bits} ? ({t})0 : ({t})({0} >> {1})",
    "div": "{0} / max({1}, ({t})1) * min({1}, ({t})1)",
    "abs": "{0}",
}

# Float32 functions that helpers.cl spells out for CPUs, whose runtimes call a library for each lane or vector.
# Each is listed after the helper that it builds on.
INLINED_ON_CPUS = {"exp": ["exp"], "erf": ["exp2", "erf"], "tanh": ["exp", "tanh"], "round": ["round"]}


def call(function: str, operands: Sequence[Term], *, of_any_lanes: bool = False) -> str:
    lanes = max(each.lanes for each in operands)
    if function == "where":
        condition, chosen, otherwise = operands
        mask = c_type(np.dtype(f"i{computed_as(chosen.dtype).itemsize}"), condition.lanes)
        test = f"convert_{mask}({condition.code}) != ({mask})0" if condition.lanes > 1 else condition.code
        return f"{test} ? {chosen.widened(lanes).code} : {otherwise.widened(lanes).code}"
    dtype, codes = operands[0].dtype, [each.widened(lanes).code for each in operands]
    if function in _COMPARISONS:
        test = f" {_COMPARISONS[function]} ".join(codes)
        return f"convert_uchar{lanes}(-({test}))" if lanes > 1 else test  # vectors compare to -1, scalars to 1
    signed = _WRAPPING if dtype.itemsize >= 4 and not of_any_lanes else _SIGNED  # narrower scalars become ints
    name = c_type(dtype, lanes)
    spelling = {"f": _DOUBLE if dtype == FLOAT64 else _FLOAT, "i": signed}.get(dtype.kind, _UNSIGNED)[function]
    return spelling.format(*codes, t=name, u=f"u{name}", bits=8 * dtype.itemsize)


def convert(term: Term, dtype: DType) -> str:
    if dtype == BOOL:
        return call("not_equal", [term, literal(0, term.dtype)])
    name = c_type(dtype, term.lanes)
    return f"convert_{name}({term.code})" if term.lanes > 1 else f"({name}){term.code}"


def is_float32(dtype: DType) -> bool:
    return computed_as(dtype) == FLOAT32
