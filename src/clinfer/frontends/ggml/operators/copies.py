"""Copies of whole tensors, of regions and of rows. One that writes into a tensor returns that tensor's new contents."""

from clinfer.frontends.ggml import elements
from clinfer.frontends.ggml.operators.shapes import repeated
from clinfer.frontends.ggml.regions import Region, region_within
from clinfer.frontends.ggml.registry import operator
from clinfer.frontends.ggml.tensors import Tensor
from clinfer.ir import build
from clinfer.ir.expr import Size
from clinfer.ir.value import Value, where


def _converted(x: Value, node: Tensor) -> Value:
    """The first source in the node's type. Blocks of that type are copied as they are."""
    source = node.sources[0]
    return x if source and source.type == node.type else elements.stored(x, node.type)


def _row_positions(rows: Value, count: Size) -> Value:
    """[1, A, B, rows] as [A, B, rows, 1]. A negative row is out of range here, and does not count from the end."""
    return where(rows < 0, count, rows).reshape([*rows.shape[1:], 1])


def _region(whole: Value, part: Value, node: Tensor, offset: int, *strides: int) -> Region:
    shape = tuple(map(int, part.shape))
    return region_within(int(whole.size), node.type, shape, (*strides, node.type.block_size), offset)


@operator("CPY", "CONT", "DUP", converts=True)
def copy(x: Value, _destination: Value | None = None, *, node: Tensor) -> Value:
    return _converted(x, node)


@operator("SET", converts=True)
def set_region(whole: Value, part: Value, *, nb1: int, nb2: int, nb3: int, offset: int, node: Tensor) -> Value:
    return _region(whole, part, node, offset, nb3, nb2, nb1).write(whole, part)


@operator("ACC")
def add_to_region(whole: Value, part: Value, *, nb1: int, nb2: int, nb3: int, offset: int, node: Tensor) -> Value:
    region = _region(whole, part, node, offset, nb3, nb2, nb1)
    return region.write(whole, region.read(whole) + part)


@operator("GET_ROWS")
def get_rows(table: Value, rows: Value, *, node: Tensor) -> Value:
    return build.gather(table, _row_positions(rows, table.shape[2]).broadcast_to(node.shape), 2)


@operator("SET_ROWS", converts=True)
def set_rows(new: Value, rows: Value, table: Value, *, node: Tensor) -> Value:
    slots = build.inline(_row_positions(rows, table.shape[2]), rows)
    return build.write(table, repeated(slots, new.shape), _converted(new, node), 2)
