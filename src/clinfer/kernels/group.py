"""A group is the values that one kernel computes. Only its result reaches memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from clinfer.codegen import source
from clinfer.codegen.hooks import Hook
from clinfer.codegen.signature import Signature
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import DType
from clinfer.ir.expr import Size, total
from clinfer.ir.graph import in_order
from clinfer.ir.indexing import Index
from clinfer.ir.sizes import Shape, current
from clinfer.ir.value import Value
from clinfer.ir.views import base_of
from clinfer.runtime.launch import Launch, stored_as
from clinfer.runtime.target import Target


@dataclass(eq=False)
class Group:
    result: Value
    computed: set[Value] = field(default_factory=set)
    # A product, a depthwise convolution or attention, whose template then runs the rest of the group as its epilogue.
    anchor: Value | None = None
    # A second projection of the anchor's input, which the epilogue reads at the same index: a gate.
    twins: tuple[Value, ...] = ()
    # The invertible views from the result down to the anchor or, with reductions, to the value that spans the rows.
    views: tuple[Value, ...] = ()
    # Each reduction's index in the axes of that value. Those that other ones need come last.
    reductions: dict[Value, Index] = field(default_factory=dict)
    # What reaches memory instead, if the result is a standalone primitive.
    parts: Sequence[Value] = ()
    # The element of a state at which the result is stored, if it is written in place.
    start: Size = 0

    def values(self) -> list[Value]:
        """What it computes and the views that it looks through, in order."""
        return in_order([self.result], stop=lambda value: base_of(value) is value and value not in self.computed)

    def origins(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(v.origin for v in self.values() if v.origin and v in self.computed))

    def signature(self, target: Target, **writes: Value) -> Signature:
        """The arguments of a kernel that writes the result, or else the values that are named here."""
        writes = writes or {"result": self.result}
        operands = [each for value in self.values() for each in value.inputs]
        signature = Signature(target, list({value.size: None for value in [*writes.values(), *operands]}))
        signature.writes, signature.start = writes, self.start
        return signature

    def store(self, hook: Hook, index: Index) -> str:
        """Finishes a hook that stores the result, given an index of the value at the end of `views`."""
        for view in reversed(self.views):
            index = hook.body.invert(view, index)
        return hook.store(self.result, index)

    def launch(
        self,
        signature: Signature,
        template: str,
        hooks: Sequence[str],
        settings: Mapping[str, object],
        *,
        groups: Size,
        group_size: int,
        schedule: str,
        operations: Size | None = None,
        repeats: Size | None = None,
    ) -> Launch:
        if operations is None:
            arithmetic = (value for value in self.computed if isinstance(value.op, p.Map | p.Reduce))
            operations = sum((value.inputs[0].size for value in arithmetic), start=0)
        text = source.render(signature, f"kernels/{template}", group_size, hooks, **settings)
        return Launch(
            name=template.partition("/")[0],
            source=text,
            writes=tuple(signature.writes.values()),
            reads=tuple(signature.reads.values()),
            checks=tuple(signature.checks),
            sizes=tuple(signature.sizes.values()),
            index_type=signature.index_type,
            groups=groups,
            group_size=group_size,
            schedule=schedule,
            origins=self.origins(),
            operations=operations,
            bytes_moved=self._bytes_moved([*signature.writes.values(), *signature.reads.values()]),
            repeats=repeats,
            start=self.start,
        )

    def _bytes_moved(self, operands: Sequence[Value]) -> Size:
        """An operand that is sliced or gathered from counts only as far as it is read."""
        read: dict[Value, Size] = {}
        for value in self.computed:
            for each in value.inputs:
                sizes = [value.size if isinstance(value.op, p.Gather) else each.size, each.size]
                read[base_of(each)] = read.get(base_of(each), 0) + min(sizes, key=current)
        counts = (min(each.size, read.get(each, each.size), key=current) for each in operands)
        return total(count * stored_as(each).itemsize for count, each in zip(counts, operands, strict=True))


def scratch(size: Size | Shape, dtype: DType) -> Value:
    """Memory that launches hand to each other outside a graph."""
    return Value(p.Primitive(), [], size if isinstance(size, tuple) else [size], dtype)
