"""A group is the values that one kernel computes. Only its result reaches memory."""

from collections import defaultdict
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
from clinfer.ir.storage import memory_of, sources_of, stored_as
from clinfer.ir.value import Value
from clinfer.ir.views import base_of
from clinfer.kernels.launch import Launch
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
    # A write whose rows are the result, which is then stored only in their slots, or are its first part.
    write: Value | None = None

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
        signature.writes = writes
        if self.write:
            signature.writes = {"target" if self._keeps_result else "result": memory_of(self.write)}
            signature.writes |= {name: each for name, each in writes.items() if name not in signature.writes}
        return signature

    @property
    def _keeps_result(self) -> bool:
        return self.write is None or self.write.inputs[2] is not self.result

    def store(self, hook: Hook, index: Index) -> str:
        """Finishes a hook that stores the result, given an index of the value at the end of `views`."""
        for view in reversed(self.views):
            index = hook.body.invert(view, index)
        if self.write:
            hook.body.write(self.write, index, hook.body.element(self.result, index))
        return hook.store(self.result, index) if self._keeps_result else hook.function("void")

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
        local_bytes: int | None = None,
    ) -> Launch:
        if operations is None:
            arithmetic = (value for value in self.computed if isinstance(value.op, p.Map | p.Reduce))
            operations = sum((value.inputs[0].size for value in arithmetic), start=0)
        code = source.render(signature, f"kernels/{template}", group_size, hooks, **settings)
        return Launch(
            name=template.partition("/")[0],
            code=code,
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
            local_bytes=local_bytes,
        )

    def _bytes_moved(self, operands: Sequence[Value]) -> Size:
        """An operand that is sliced, gathered from or written to counts only as far as it is touched."""
        touched = [(self.write, self.write.inputs[2].size)] if self.write else []
        for value in self.computed:
            for each in value.inputs:
                size = min(value.size if isinstance(value.op, p.Gather) else each.size, each.size, key=current)
                sources = sources_of(base_of(each)) if isinstance(base_of(each).op, p.Inline) else [each]
                touched += [(source, size) for source in sources]
        if self.anchor and isinstance(self.anchor.op, p.Project) and self.anchor.op.is_indexed:
            stacks = {value.inputs[1] for value in (self.anchor, *self.twins)}
            fields = (field for each in stacks for field in each.inputs)
            touched += [(each, each.size // each.shape[0] * self.anchor.inputs[0].shape[0]) for each in fields]
        read: dict[Value, Size] = defaultdict(int)
        for value, size in touched:
            read[memory_of(base_of(value))] += size
        counts = (min(each.size, read.get(each, each.size), key=current) for each in operands)
        return total(count * stored_as(each).itemsize for count, each in zip(counts, operands, strict=True))


def scratch(size: Size | Shape, dtype: DType) -> Value:
    """Memory that launches hand to each other outside a graph."""
    return Value(p.Primitive(), [], size if isinstance(size, tuple) else [size], dtype)
