"""Packed weights as integer constants and the arithmetic that decodes them, which plugins fuse into their products."""

from functools import cached_property
from typing import TypeGuard

import numpy as np

from clinfer.export.openvino.library import Node, convert, integers, literal, ops, ov
from clinfer.ir.dtypes import FLOAT32, Array
from clinfer.ir.formats import Format, Numbers


class Matrix:
    """Rows of weights, from their blocks' floats and words [rows, blocks, *]."""

    def __init__(self, format: Format, floats: Array, words: Array) -> None:
        self._format, self._floats, self._words = format, floats, words
        self._rows, self._columns = len(words), words.shape[1] * format.length
        self._groups = self._columns // format.group_length
        self._is_plain = format.codes is None or (isinstance(format.codes, Numbers) and format.codes.is_float)

    def decoded(self) -> Node:
        return self._decode(None, with_offsets=True)

    def rows(self, numbers: Node) -> Node:
        """Decodes only the rows that a vector names."""
        return self._decode(numbers, with_offsets=True)

    def multiply(self, x: Node) -> Node:
        """`x` times the transpose."""
        product = ops.matmul(x, self._decode(None, with_offsets=False), False, True)
        if self._is_plain or self._offsets is None:
            return product
        # Plugins fuse only (code - zero) * scale, and a zero point of -offset / scale would round the weights.
        rank = x.get_output_partial_shape(0).rank.get_length()
        groups = ops.reshape(x, integers([0] * (rank - 1) + [self._groups, -1]), special_zero=True)
        offsets = ops.reshape(self._offsets, integers([self._rows, -1]), special_zero=False)
        return ops.add(product, ops.matmul(ops.reduce_sum(groups, integers([rank])), offsets, False, True))

    def _decode(self, numbers: Node | None, *, with_offsets: bool) -> Node:
        def read(field: Node) -> Node:
            return convert(field if numbers is None else ops.gather(field, numbers, integers(0)), FLOAT32)

        if self._is_plain:
            return read(self._plain)
        kind = self._format.codes
        assert kind is not None
        if not _is_nibbles(kind):
            weights = read(self._bytes)
        elif numbers is None:
            weights = read(self._nibbles)
        else:  # the CPU plugin's gather of 4-bit elements writes outside its result
            weights = _split_bytes(read(self._bytes))
        if _is_nibbles(kind) and kind.zero:
            weights = ops.subtract(weights, literal([[[kind.zero]]], FLOAT32))
        weights = ops.multiply(weights, read(self._scales))
        if with_offsets and self._offsets is not None:
            weights = ops.add(weights, read(self._offsets))
        return ops.reshape(weights, integers([0, self._columns]), special_zero=True)

    @cached_property
    def _plain(self) -> Node:
        if self._format.codes is None:
            return literal(self._floats[..., 0])
        assert isinstance(self._format.codes, Numbers)
        kind = ov.Type.bf16 if self._format.codes.width == 16 else ov.Type.f32
        return _from_bytes(self._words, kind, [self._rows, self._columns])

    @cached_property
    def _bytes(self) -> Node:
        """Signed codes [rows, groups, group length], or half as many pairs of unsigned ones."""
        kind = self._format.codes
        assert kind is not None
        if _is_nibbles(kind):
            nibbles = kind.bits(self._words, self._format.length).astype(np.uint8)
            codes: Array = nibbles[..., 0::2] | nibbles[..., 1::2] << 4
        else:
            is_e4m3 = isinstance(kind, Numbers) and kind.is_e4m3
            codes = kind.values(self._words, self._format.length).astype(np.float16 if is_e4m3 else np.int8)
        return literal(codes.reshape(self._rows, self._groups, -1))

    @cached_property
    def _nibbles(self) -> Node:
        """The same bytes, which a saved model therefore holds once."""
        return _from_bytes(self._bytes.data, ov.Type.u4, [self._rows, self._groups, self._format.group_length])

    @cached_property
    def _scales(self) -> Node:
        if self._format.has_exponent or self._format.unit != 1 or not self._floats.size:
            return literal(self._format.group_scales(self._floats, self._words).reshape(self._rows, self._groups, 1))
        return self._for_groups(self._floats[..., :1], self._format.scales)

    @cached_property
    def _offsets(self) -> Node | None:
        if self._floats.shape[-1] < 2:
            return None
        offsets = self._floats[..., 1:]
        return self._for_groups(-offsets if self._format.minima else offsets, self._format.minima)

    def _for_groups(self, halves: Array, factors: Numbers | None) -> Node:
        """[rows, groups, 1], from each block's half and any small factors of its groups."""
        node = convert(literal(halves), FLOAT32)
        if factors is None:
            return node
        numbers = factors.values(self._words, self._format.length // self._format.group_length).astype(np.int8)
        product = ops.multiply(convert(literal(numbers), FLOAT32), node)
        return ops.reshape(product, integers([self._rows, self._groups, 1]), special_zero=False)


def _is_nibbles(kind: object) -> TypeGuard[Numbers]:
    return isinstance(kind, Numbers) and kind.width <= 4 and not kind.table and not kind.is_signed


def _from_bytes(array: Array, kind: object, shape: list[int]) -> Node:
    tensor = ov.Tensor(kind, ov.Shape(shape))
    tensor.data.reshape(-1).view(np.uint8)[:] = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return ov.op.Constant(tensor)


def _split_bytes(pairs: Node) -> Node:
    high = ops.floor(ops.multiply(pairs, literal(1 / 16, FLOAT32)))
    low = ops.subtract(pairs, ops.multiply(high, literal(16, FLOAT32)))
    both = ops.concat([ops.unsqueeze(each, integers(3)) for each in (low, high)], 3)
    return ops.reshape(both, integers([0, 0, -1]), special_zero=True)
