"""Each primitive as OpenVINO operations."""

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import singledispatchmethod
from typing import Any

from clinfer.errors import ModelError
from clinfer.export.openvino import scalars
from clinfer.export.openvino.attention import spelled_out
from clinfer.export.openvino.library import Node, convert, integers, literal, ops, ov
from clinfer.export.openvino.ranges import LARGEST_INTEGER, Ranges, is_wide
from clinfer.export.openvino.sizes import SizeNodes
from clinfer.export.openvino.views import Compact, reindex
from clinfer.export.openvino.weights import Matrix
from clinfer.ir import build, reference, views
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, DType, Narrow, computed_as
from clinfer.ir.expr import Size, product, scope_of
from clinfer.ir.functions import identity
from clinfer.ir.graph import in_order
from clinfer.ir.indexing import axes_of, flatten
from clinfer.ir.sizes import Shape, concrete, current
from clinfer.ir.value import Value, apply, full, iota, where
from clinfer.passes.fold import without_empties

_MOST_DYNAMIC_AXES = 6  # beyond which the CPU plugin's elementwise operations give wrong results
_REDUCTIONS = {"add": ops.reduce_sum, "mul": ops.reduce_prod, "max": ops.reduce_max, "min": ops.reduce_min}
_SCATTER_REDUCTIONS = {None: "none", "add": "sum", "mul": "prod", "max": "max", "min": "min"}


def to_model(inputs: Sequence[Value], outputs: Mapping[str, Value]) -> Any:
    """An `openvino.Model` with these inputs and named outputs, in their order.

    Symbolic sizes become dynamic dimensions. The model is right for the sizes that the guards of their scope allow.
    """
    parameters = {value: parameter(value) for value in inputs}
    lowering = Lowering(parameters)
    # A copy, since the CPU plugin loses a dynamic output that simplifies to an input.
    copies = {name: apply("max", value, value) if _is_dynamic(value) else value for name, value in outputs.items()}
    return ov.Model([lowering.result(*each) for each in copies.items()], list(parameters.values()), "clinfer")


def parameter(value: Value) -> Node:
    assert isinstance(value.op, p.Input)
    _require_known_type(value)
    node = ops.parameter(list(map(_dimension, value.shape)), ov.Type(value.dtype), name=value.op.name)
    node.output(0).set_names({value.op.name})
    return node


def _dimension(size: Size) -> int:
    scope = scope_of(size)
    return current(size) if scope is None or f"{size - current(size)} == 0" in scope.guards else -1


def _is_dynamic(value: Value) -> bool:
    return any(map(scope_of, value.shape))


def _unsupported(value: Value, what: str) -> ModelError:
    return ModelError(f"{f'{value.origin}: ' if value.origin else ''}{what} cannot be exported to OpenVINO")


def _require_known_type(value: Value) -> None:
    if isinstance(value.dtype, Narrow):
        raise _unsupported(value, f"a tensor of type {value.dtype}")


def _as_computed(value: Value, node: Node) -> Node:
    if not is_wide(value.dtype):
        return convert(node, computed_as(value.dtype))
    # Only a conversion of the input itself sees all of its bits.
    fits = ops.less(ops.abs(convert(node, FLOAT32)), literal(LARGEST_INTEGER, FLOAT32))
    return _checked(node, value.dtype, fits, "an input holds an integer of more than 31 bits")


def _checked(x: Node, dtype: DType, condition: Node, message: str) -> Node:
    """OpenVINO has no assertion. But a scatter out of bounds fails, with the name of its node."""
    holds = ops.reduce_logical_and(ops.reshape(condition, integers([-1]), False), integers([0]), True)
    place = convert(ops.logical_not(holds), INT32)
    passed = ops.scatter_update(literal([0], INT32), place, literal([1], INT32), integers(0), name=message)
    return ops.select(ops.equal(ops.squeeze(passed, integers([0])), literal(1, INT32)), x, literal(0, dtype))


class Lowering:
    """Half precision is held as float32, as the kernels compute it."""

    def __init__(self, inputs: Mapping[Value, Node]) -> None:
        self._sizes = SizeNodes([(value.shape, node) for value, node in inputs.items()])
        self._lowered = {value: Compact(_as_computed(value, node), value.shape) for value, node in inputs.items()}
        self._ranges = Ranges()
        self._constants: dict[Hashable, Node] = {}
        self._matrices: dict[Hashable, Matrix] = {}

    def result(self, name: str, value: Value) -> Node:
        # A node of its own carries the name, even if the value is an input or another result.
        if value.dtype == FLOAT64:
            raise _unsupported(value, "a float64 result")
        node = ops.convert(self.whole(value), ov.Type(value.dtype))
        node.output(0).set_names({name})
        return ops.result(node)

    def whole(self, value: Value) -> Node:
        node, shape = self._compact(value)
        return node if shape == value.shape else ops.broadcast(node, self._sizes.vector(value.shape))

    def _compact(self, root: Value) -> Compact:
        # In order, so that a deep graph needs no deep recursion. Weights wait until it is known how they are used.
        for value in in_order([root], stop=lambda each: each in self._lowered or (each != root and _is_weights(each))):
            _require_known_type(value)
            self._lowered[value] = self._without_empties(value) or self._lower_one(value)
        return self._lowered[root]

    def _lower_one(self, value: Value) -> Compact:
        if fault := self._ranges.fault(value):
            raise _unsupported(value, fault)
        if isinstance(value.op, p.Map | p.Cast) and value.rank > _MOST_DYNAMIC_AXES and _is_dynamic(value):
            vectors = [Value(p.Reshape(), [each], [value.size], each.dtype) for each in value.inputs]
            flat = self.whole(Value(value.op, vectors, [value.size], value.dtype))
            return Compact(self._sizes.reshape(flat, value.shape), value.shape)
        result = self._lower(value.op, value, *value.inputs)
        return result if isinstance(result, Compact) else Compact(result, value.shape)

    def _without_empties(self, value: Value) -> Compact | None:
        if 0 in value.shape and not isinstance(value.op, p.Input):
            return Compact(ops.broadcast(literal(0, value.dtype), self._sizes.vector(value.shape)), value.shape)
        simpler = without_empties(value)
        return None if simpler is None else self._compact(simpler)

    @singledispatchmethod
    def _lower(self, op: p.Primitive, value: Value, *inputs: Value) -> Node:
        """A node of the value's shape, or a `Compact`."""
        raise _unsupported(value, f"the primitive {type(op).__name__}")

    @_lower.register
    def _input(self, op: p.Input, value: Value) -> Node:
        raise ModelError(f"the outputs depend on '{op.name}', which is not among the inputs")

    @_lower.register
    def _constant(self, op: p.Constant, value: Value) -> Node:
        key = op.key, value.shape, value.dtype
        if key not in self._constants:
            self._constants[key] = convert(literal(op.array), computed_as(value.dtype))
        return self._constants[key]

    @_lower.register
    def _size_tensor(self, op: p.Sizes, value: Value) -> Node:
        return convert(self._sizes.reshape(self._sizes.vector(op.sizes), value.shape), computed_as(value.dtype))

    @_lower.register
    def _iota(self, op: p.Iota, value: Value) -> Node:
        return convert(self._sizes.range(value.size), computed_as(value.dtype))

    @_lower.register
    def _map(self, op: p.Map, value: Value, *inputs: Value) -> Node:
        nodes, shapes = zip(*map(self._compact, inputs), strict=True)
        shape = tuple(size if any(each[axis] != 1 for each in shapes) else 1 for axis, size in enumerate(value.shape))
        return Compact(scalars.apply(op.function, list(nodes), computed_as(inputs[-1].dtype)), shape)

    @_lower.register
    def _cast(self, op: p.Cast, value: Value, x: Value) -> Node:
        node, shape = self._compact(x)
        return Compact(scalars.cast(node, x.dtype, value.dtype), shape)

    @_lower.register
    def _bitcast(self, op: p.Bitcast, value: Value, x: Value) -> Node:
        if value.is_constant:
            return literal(reference.evaluate([value])[0], value.dtype)
        if {x.dtype.kind, value.dtype.kind} <= set("iu") and value.dtype.itemsize < 4:
            return self._compact(x.cast(value.dtype))
        raise _unsupported(value, f"reading the bits of {x.dtype} as {value.dtype}")

    @_lower.register
    def _copy(self, op: p.Copy | p.Inline, value: Value, x: Value, *_: Value) -> Node:
        return self._compact(x)

    @_lower.register
    def _reshape(self, op: p.Reshape, value: Value, x: Value) -> Node:
        node, shape = self._compact(x)
        if [size for size in x.shape if size != 1] != [size for size in value.shape if size != 1]:
            return self._sizes.reshape(self.whole(x), value.shape)
        own = (size for size, whole in zip(shape, x.shape, strict=True) if whole != 1)
        shape = tuple(1 if size == 1 else next(own) for size in value.shape)
        return Compact(self._sizes.reshape(node, shape), shape)

    @_lower.register
    def _reindex(self, op: p.Reindex, value: Value, x: Value) -> Node:
        if views.inside_conditions(value, op.index):
            return reindex(self._sizes, Compact(self.whole(x), x.shape), op.index, value.shape, op.fill, value.dtype)
        source = self._compact(x)
        index = [0 if size == 1 else at for at, size in zip(op.index, source.shape, strict=True)]
        return reindex(self._sizes, source, index, value.shape, None, value.dtype)

    @_lower.register
    def _concat(self, op: p.Concat, value: Value, *pieces: Value) -> Node:
        return ops.concat(list(map(self.whole, pieces)), op.axis)

    @_lower.register
    def _dequantize(self, op: p.Dequantize, value: Value, *fields: Value) -> Node:
        decoded = self._matrix(value, 0, math.prod(concrete(value.shape[:-1]))).decoded()
        return decoded if value.rank == 2 else self._sizes.reshape(decoded, value.shape)

    def _matrix(self, weights: Value, first: int, count: int) -> Matrix:
        """Some rows of a `Dequantize`, with all its outer axes as one."""
        assert isinstance(weights.op, p.Dequantize)
        if not all(each.is_constant for each in weights.inputs):
            raise _unsupported(weights, f"a {weights.op.format.name} tensor that is not constant")
        key = weights.op, first, count, *(each.op if not each.inputs else each for each in weights.inputs)
        if key not in self._matrices:
            rows = math.prod(concrete(weights.shape[:-1]))
            fields = (each.reshape(rows, *each.shape[-2:]) for each in reference.evaluate(weights.inputs))
            self._matrices[key] = Matrix(weights.op.format, *(each[first : first + count] for each in fields))
        return self._matrices[key]

    def _as_matrix(self, x: Value) -> Matrix | None:
        """If `x` is a run of whole rows of packed weights."""
        index = axes_of(x.shape)
        found = views.access(x, index)
        if not isinstance(found.base.op, p.Dequantize) or found.conditions or x.shape[-1:] != found.base.shape[-1:]:
            return None
        start, count, length = found.offset - flatten(index, x.shape), product(x.shape[:-1]), current(x.shape[-1])
        if not isinstance(start, int) or not isinstance(count, int) or start % length:
            return None
        return self._matrix(found.base, start // length, count)

    def _positions(self, positions: Value, extent: Size) -> Compact:
        """Counted from the front. OpenVINO would take one that is out of range for zeros."""
        node, shape = self._compact(positions)
        node, end = convert(node, INT64), self._sizes.one(extent)
        node = ops.select(ops.less(node, integers(0)), ops.add(node, end), node)
        is_inside = ops.logical_and(ops.greater_equal(node, integers(0)), ops.less(node, end))
        return Compact(_checked(node, INT64, is_inside, "an index is out of range"), shape)

    @_lower.register
    def _gather(self, op: p.Gather, value: Value, data: Value, positions: Value) -> Node:
        axis, sizes = op.axis, self._sizes
        if op.clamps:
            positions = where((positions < 0) | (positions >= data.shape[axis]), data.shape[axis] - 1, positions)
        at, shape = self._positions(positions, data.shape[axis])
        takes_rows = axis < data.rank - 1 and shape[-1] == 1 and value.shape[-1] == data.shape[-1]
        if takes_rows and (matrix := self._as_matrix(data)):
            outer = (*value.shape[:-1], 1)
            others = flatten(views.replaced(axes_of(outer), axis, 0)[:-1], data.shape[:-1])
            rows = ops.add(
                ops.multiply(at, sizes.one(product(data.shape[axis + 1 : -1]))), sizes.index(others, data.rank)
            )
            rows = sizes.reshape(ops.broadcast(rows, sizes.vector(outer)), [product(outer)])
            return sizes.reshape(matrix.rows(rows), value.shape)
        if _varies_only_along(shape, axis):
            reached = _corner(data, views.replaced(value.shape, axis, data.shape[axis]))
            picked = ops.gather(self.whole(reached), sizes.reshape(at, [shape[axis]]), integers(axis))
            return Compact(picked, views.replaced(value.shape, axis, shape[axis]))
        spanning = views.replaced(data.shape, axis, value.shape[axis])
        if spanning == value.shape:
            return ops.gather_elements(self.whole(data), ops.broadcast(at, sizes.vector(spanning)), axis)
        # Slicing the data would be cheaper, but OpenVINO removes that slice and then refuses the shapes.
        wider = Value(op, [data, _corner(positions, spanning)], spanning, value.dtype)
        return self._compact(_corner(wider, value.shape))

    @_lower.register
    def _require(self, op: p.Require, value: Value, x: Value, condition: Value) -> Node:
        node, shape = self._compact(x)
        return Compact(_checked(node, x.dtype, self._compact(condition).node, op.message), shape)

    @_lower.register
    def _reduce(self, op: p.Reduce, value: Value, x: Value) -> Node:
        node, axes = self.whole(x), integers(op.axes)
        if value.dtype == BOOL:
            return (ops.reduce_logical_or if op.function == "max" else ops.reduce_logical_and)(node, axes, True)
        folded = _REDUCTIONS[op.function](node, axes, True)
        if op.function in ("add", "mul") or value.dtype.kind != "f":
            return folded
        # The CPU plugin starts from the furthest finite number, so it never gives the infinity beyond.
        start = literal(identity(op.function, value.dtype), value.dtype)
        folded = ops.select(ops.reduce_logical_and(ops.equal(node, start), axes, True), start, folded)
        return scalars.nan_where(ops.reduce_logical_or(scalars.is_nan(node), axes, True), folded)

    @_lower.register
    def _matmul(self, op: p.MatMul, value: Value, a: Value, b: Value, *bias: Value) -> Node:
        if op.of_bytes:
            raise _unsupported(value, "a product of packed bytes")
        b, x = views.narrow(b, b.rank - 1, 0, value.shape[-1]), self.whole(a)
        matrices = [self._as_matrix(each) for each in _transposed_pieces(b)] if b.rank == 2 else [None]
        if all(matrices):
            products = [each.multiply(x) for each in matrices if each]
            y = ops.concat(products, -1) if len(products) > 1 else products[0]
        else:
            node, shape = self._compact(b)
            y = ops.matmul(x, node if shape[-2:] == b.shape[-2:] else self.whole(b), False, False)
        return ops.add(y, self.whole(bias[0])) if bias else y

    @_lower.register
    def _attention(
        self, op: p.Attention, value: Value, queries: Value, keys: Value, values: Value, *bias: Value
    ) -> Node:
        if op not in (p.Attention(op.scale), p.Attention(op.scale, extras=("bias",))):
            return self.whole(spelled_out(op, queries, keys, values, build.extras_of(value)))

        def for_each_head(x: Value) -> Node:
            batch, kv_heads, *rest = x.shape
            heads = queries.shape[1]
            if heads == kv_heads:
                return self.whole(x)
            shape = self._sizes.vector([batch, kv_heads, heads // kv_heads, *rest])
            repeated = ops.broadcast(ops.unsqueeze(self.whole(x), integers(2)), shape, broadcast_spec="BIDIRECTIONAL")
            return self._sizes.reshape(repeated, [batch, heads, *rest])

        shape = (queries.shape[2], keys.shape[2])
        mask = bias[0].cast(FLOAT32) if bias else full([1, 1, *shape], 0, FLOAT32)
        node, kept = self._compact(mask)
        node = node if kept[2:] == shape else ops.broadcast(node, self._sizes.vector([*kept[:2], *shape]))
        operands = (
            convert(each, FLOAT32) for each in (self.whole(queries), for_each_head(keys), for_each_head(values))
        )
        return ops.scaled_dot_product_attention(*operands, node, literal(op.scale, FLOAT32))

    @_lower.register
    def _conv(self, op: p.Conv, value: Value, x: Value, weights: Value, *bias: Value) -> Node:
        window, before, after = op.window, op.window.before, op.window.after
        if len(window.kernel) > 3:
            raise _unsupported(value, "a convolution over more than three axes")
        if not all(isinstance(size, int) and size >= 0 for size in before + after):
            x, before, after = views.pad(x, (0, 0, *before), (0, 0, *after)), (0,) * len(before), (0,) * len(after)
        if op.groups > 1:
            weights = views.split_axis(weights, 0, op.groups, weights.shape[0] // op.groups)
        convolve = ops.group_convolution if op.groups > 1 else ops.convolution
        y = convolve(self.whole(x), self.whole(weights), *map(list, (window.strides, before, after, window.dilations)))
        return ops.add(y, self.whole(views.along_axis(bias[0], 1, value.rank))) if bias else y

    @_lower.register
    def _part(self, op: p.Part, value: Value, whole: Value) -> Node:
        results = self._compact(whole).node
        return results[op.number] if isinstance(results, list) else results

    @_lower.register
    def _scatter(self, op: p.Scatter, value: Value, data: Value, positions: Value, updates: Value) -> Node:
        axis, (at, shape) = op.axis, self._positions(positions, data.shape[op.axis])
        writes_slices = views.replaced(updates.shape, axis, 0) == views.replaced(data.shape, axis, 0)
        if op.function is None and writes_slices and _varies_only_along(shape, axis) and shape[axis] != 1:
            at = self._sizes.reshape(at, [shape[axis]])
            return ops.scatter_update(self.whole(data), at, self.whole(updates), integers(axis))
        at, reduction = ops.broadcast(at, self._sizes.vector(updates.shape)), _SCATTER_REDUCTIONS[op.function]
        old, new = self.whole(data), self.whole(updates)
        y = ops.scatter_elements_update(old, at, new, integers(axis), reduction)
        if op.function not in ("max", "min") or value.dtype.kind != "f":
            return y
        old, new = (convert(scalars.is_nan(each), INT32) for each in (old, new))
        nans = ops.scatter_elements_update(old, at, new, integers(axis), "max")
        return scalars.nan_where(convert(nans, BOOL), y)

    @_lower.register
    def _write(self, op: p.Write, value: Value, target: Value, slots: Value, rows: Value) -> Node:
        extent = target.shape[op.axis]
        if op.drops:  # into one more row
            target, slots = views.pad_axis(target, op.axis, 0, 1), where((slots < 0) | (slots > extent), extent, slots)
        written = build.scatter(target, slots, rows.cast(target.dtype), op.axis)
        return self._compact(views.narrow(written, op.axis, 0, extent))

    @_lower.register
    def _scan(self, op: p.Scan, value: Value, x: Value) -> Node:
        if op.function == "add":
            return ops.cum_sum(self.whole(x), integers(op.axis))
        # OpenVINO has no other scan, so each result is a reduction of its own.
        length = x.shape[op.axis]
        step, own = (views.along_axis(iota(length), op.axis + n, x.rank + 1) for n in (0, 1))
        earlier = where(step <= own, views.split_axis(x, op.axis, length, 1), identity(op.function, x.dtype))
        return self._sizes.reshape(self.whole(build.reduce(op.function, earlier, [op.axis])), value.shape)

    @_lower.register
    def _top_k(self, op: p.TopK, value: Value, x: Value) -> Node:
        def order(keys: Node, count: Size) -> Node:
            mode = "max" if op.largest else "min"
            return ops.topk(keys, self._sizes.scalar(count), 1, mode, "value", "i64", stable=True).output(1)

        node = self.whole(x)
        if x.dtype.kind == "f":  # a NaN would have no fixed place, so a second sort gives it one
            is_nan = scalars.is_nan(node)
            first = order(ops.select(is_nan, literal(0, x.dtype), node), x.shape[1])
            second = order(ops.gather_elements(convert(is_nan, INT32), first, 1), value.shape[1])
            places = ops.gather_elements(first, second, 1)
        else:
            places = order(node, value.shape[1])
        return [ops.gather_elements(node, places, 1), places]  # the CPU plugin's Gather crashes on a batch of 1


def _is_weights(value: Value) -> bool:
    """Whether it only arranges packed weights, or is one of their fields."""
    base = views.base_of(value)
    if isinstance(base.op, p.Concat):
        return all(isinstance(views.base_of(each).op, p.Dequantize) for each in base.inputs)
    return isinstance(base.op, p.Dequantize) or (isinstance(base.op, p.Constant) and base is value)


def _transposed_pieces(b: Value) -> Sequence[Value]:
    """Matrices that, stacked, are the transpose of `b`."""
    transposed = b.permute([1, 0])
    index = axes_of(transposed.shape)
    found = views.access(transposed, index)
    is_whole = found.base.shape == transposed.shape and found.offset == flatten(index, transposed.shape)
    return found.base.inputs if is_whole and not found.conditions and found.base.op == p.Concat(0) else [transposed]


def _corner(x: Value, shape: Shape) -> Value:
    """Cut or padded with zeros at the end of each axis."""
    return x.reindex(shape, axes_of(shape), 0)


def _varies_only_along(shape: Shape, axis: int) -> bool:
    return all(size == 1 for size in views.replaced(shape, axis, 1))
