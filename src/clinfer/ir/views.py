"""Views: building them, and following an index through them in either direction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from clinfer.errors import InputError
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import Number
from clinfer.ir.expr import Size, ceil_div, never_negative
from clinfer.ir.indexing import Index, axes_of, compose, flatten, reshape_index
from clinfer.ir.sizes import show
from clinfer.ir.value import Value


def narrow(x: Value, axis: int, start: Size, length: Size, step: int = 1) -> Value:
    shape = replaced(x.shape, axis, length)
    index = axes_of(shape)
    return x.reindex(shape, replaced(index, axis, start + step * index[axis]))


def pad(x: Value, before: Sequence[Size], after: Sequence[Size], fill: Number = 0) -> Value:
    shape = [size + low + high for size, low, high in zip(x.shape, before, after, strict=True)]
    if any(size < 0 for size in shape):
        raise InputError(f"the pads remove more than all of shape {show(x.shape)}")
    return x.reindex(shape, [i - low for i, low in zip(axes_of(shape), before, strict=True)], fill)


def pad_axis(x: Value, axis: int, before: Size, after: Size, fill: Number = 0) -> Value:
    none = (0,) * x.rank
    return pad(x, replaced(none, axis, before), replaced(none, axis, after), fill)


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(x.rank) if axis != x.axis(source)]
    order.insert(x.axis(destination), x.axis(source))
    return x.permute(order)


def split_axis(x: Value, axis: int, *sizes: Size) -> Value:
    return x.reshape((*x.shape[:axis], *sizes, *x.shape[axis + 1 :]))


def in_parts(x: Value, axis: int, parts: int, fill: Number, multiple: int) -> Value:
    """One axis as two, padded so that the parts are equal and their length is a multiple of that."""
    length = ceil_div(x.shape[axis], parts * multiple) * multiple
    return split_axis(pad_axis(x, axis, 0, parts * length - x.shape[axis], fill), axis, parts, length)


def along_axis(vector: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along one axis of a tensor."""
    return vector.reshape(replaced((1,) * rank, axis, vector.size))


def window_positions(x: Value, window: p.Window) -> tuple[Size, ...]:
    positions = window.positions(x.shape[2:])
    if any(count < 1 for count in positions):
        raise InputError(f"a window spanning {list(window.spans)} does not fit in {show(x.shape[2:])} and its pads")
    return positions


def windows(x: Value, window: p.Window, fill: Number = 0) -> Value:
    """[N, C, *spatial] as [N, C, *positions, *taps]."""
    shape = (*x.shape[:2], *window_positions(x, window), *window.kernel)
    index, rank = axes_of(shape), len(window.kernel)
    axes = zip(index[2:-rank], index[-rank:], window.strides, window.dilations, window.before, strict=True)
    spatial = [position * step + tap * dilation - before for position, tap, step, dilation, before in axes]
    is_padded = any(size != 0 for size in window.before + window.after)
    return x.reindex(shape, [*index[:2], *spatial], fill if is_padded else None)


def replaced(sizes: Sequence[Size], axis: int, size: Size) -> tuple[Size, ...]:
    return (*sizes[:axis], size, *sizes[axis + 1 :])


def is_view(value: Value) -> bool:
    return isinstance(value.op, p.Reshape | p.Reindex)


def base_of(value: Value) -> Value:
    while is_view(value):
        value = value.inputs[0]
    return value


def chain_of(value: Value) -> list[Value]:
    """The views from a value down to its base."""
    chain = []
    while is_view(value):
        chain.append(value)
        value = value.inputs[0]
    return chain


def source_index(view: Value, index: Index) -> Index:
    """Which element of its input a view's element is."""
    if isinstance(view.op, p.Reindex):
        return compose(view.op.index, index)
    return reshape_index(index, view.shape, view.inputs[0].shape)


def inside_conditions(view: Value, source: Index) -> list[Size]:
    """Expressions that are all at least zero exactly where a view reads its input rather than its fill."""
    if not isinstance(view.op, p.Reindex) or view.op.fill is None:
        return []
    conditions = []
    for own, at, extent in zip(view.op.index, source, view.inputs[0].shape, strict=True):
        conditions += [b for a, b in ((own, at), (extent - 1 - own, extent - 1 - at)) if not never_negative(a)]
    return [condition for condition in conditions if not never_negative(condition)]


def is_invertible(value: Value) -> bool:
    """Whether it is a view that holds each element of its input exactly once: a reshape or a permutation."""
    if not isinstance(value.op, p.Reindex):
        return isinstance(value.op, p.Reshape)
    own = {i: extent for i, extent in zip(axes_of(value.shape), value.shape, strict=True) if extent != 1}
    used = [
        (i, extent) for i, extent in zip(value.op.index, value.inputs[0].shape, strict=True) if (i, extent) != (0, 1)
    ]
    return len(used) == len(own) and dict(used) == own


def view_index(view: Value, source: Index) -> Index:
    """The inverse of `source_index`, for an invertible view."""
    if not isinstance(view.op, p.Reindex):
        return reshape_index(source, view.inputs[0].shape, view.shape)
    positions = dict(zip(view.op.index, source, strict=True))
    return tuple(0 if axis == 0 else positions[axis] for axis in axes_of(view.shape))


@dataclass(frozen=True)
class Access:
    """Where an element lies in memory. It is padding instead unless all `conditions` are at least zero."""

    base: Value
    offset: Size
    conditions: tuple[Size, ...]
    fills: frozenset[Number | None]


def access(value: Value, index: Index, through: Callable[[Value, Index], Index | None] = lambda *_: None) -> Access:
    """It looks through views, and through any other step for which `through` gives an index in its first input."""
    conditions: list[Size] = []
    fills = set()
    while (source := source_index(value, index) if is_view(value) else through(value, index)) is not None:
        index = source
        if (own := inside_conditions(value, index)) and isinstance(value.op, p.Reindex):
            conditions += own
            fills.add(value.op.fill)
        value = value.inputs[0]
    return Access(value, flatten(index, value.shape, value.order), tuple(conditions), frozenset(fills))
