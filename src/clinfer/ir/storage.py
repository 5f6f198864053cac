"""Whether, where and in what type memory holds a value."""

from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT16, DType, computed_as
from clinfer.ir.graph import in_order
from clinfer.ir.sizes import current
from clinfer.ir.value import Value
from clinfer.ir.views import base_of

Elementwise = p.Map | p.Cast | p.Bitcast | p.Require | p.Gather | p.Concat


def memory_of(value: Value) -> Value:
    """The value that owns the memory of a stored one. A write in place has none of its own."""
    while isinstance(value.op, p.Write) and value.op.is_in_place:
        value = base_of(value.inputs[0])
    return value


def inlined_by(inline: Value) -> list[Value]:
    """The steps that each reader of an `Inline` computes for itself. Whatever else they read is stored."""
    operands = set(map(base_of, inline.inputs[1:]))

    def is_read(value: Value) -> bool:
        return value in operands or value.is_constant or not isinstance(value.op, Elementwise | p.Reshape | p.Reindex)

    return in_order(inline.inputs[:1], stop=is_read)


def sources_of(generated: Value) -> list[Value]:
    """What a kernel reads in order to make a value that is never stored."""
    if not isinstance(generated.op, p.Inline):
        return list(generated.inputs)
    steps = inlined_by(generated)
    read = [generated.inputs[0], *(each for step in steps for each in step.inputs)]
    return [each for each in dict.fromkeys(read) if each not in steps]


def is_alias(value: Value) -> bool:
    """Whether it is its input's memory, read as another type."""
    return isinstance(value.op, p.Words) and not value.is_constant


def is_generated(value: Value) -> bool:
    """Whether kernels make it wherever they need it, so that it is never in memory."""
    return isinstance(value.op, p.Iota | p.Sizes | p.Dequantize | p.Pieces | p.Inline)


def is_plain(value: Value) -> bool:
    """Whether memory holds it in row-major order, and in the type that it is computed in."""
    while isinstance(value.op, p.Reshape):
        value = value.inputs[0]
    is_row_major = not (value.order or isinstance(value.op, p.Reindex) or is_generated(value))
    return is_row_major and stored_as(value) == computed_as(value.dtype)


def converted(value: Value, dtype: DType) -> Value:
    """So that a copy of it is stored in this type, which one that merely has the type need not be."""
    return value if stored_as(value) == dtype else Value(p.Cast(), [value], value.shape, dtype)


def in_full_precision(value: Value) -> Value:
    """For a kernel that reads straight from memory, as the CPU's tile multiply does its first operand."""
    return value if stored_as(value) == computed_as(value.dtype) else value * 1


def stored_as(value: Value) -> DType:
    """The type in memory: half precision only where that loses nothing, or the caller has accepted it."""
    return FLOAT16 if base_of(value).is_halved else value.exact_type


def stored_bytes(value: Value) -> int:
    """At its present sizes."""
    return current(value.size) * stored_as(value).itemsize
