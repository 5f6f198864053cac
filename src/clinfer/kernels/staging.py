"""The hooks that bring an operand to local memory: loaded as vectors, or copied in chunks of 16 bytes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from clinfer.codegen.body import LANE
from clinfer.codegen.hooks import Hook
from clinfer.codegen.signature import Signature
from clinfer.ir import views
from clinfer.ir.dtypes import FLOAT16, DType
from clinfer.ir.expr import Size, depends_on, is_multiple, stride, substitute
from clinfer.ir.indexing import Index
from clinfer.ir.storage import stored_as
from clinfer.ir.value import Value

CHUNK_BYTES = 16
HALVES = CHUNK_BYTES // FLOAT16.itemsize  # in a chunk


@dataclass(frozen=True)
class Operand:
    name: str
    value: Value
    axes: Mapping[str, Size]
    ordered: Callable[[Index], Index] = tuple  # the value's index, from one in `axes`
    prepare: Callable[[Hook], None] = lambda hook: None

    def _hook(self, signature: Signature, verb: str, along: str | None, lanes: int) -> Hook:
        self.prepare(hook := Hook(signature, f"{verb}_{self.name}", self.axes, vector=along, lanes=lanes))
        return hook

    def copier(self, signature: Signature, along: str, dtype: DType) -> str | None:
        """A hook that starts to copy a chunk as it lies in memory, if all of them lie there whole and aligned."""
        hook = self._hook(signature, "copy", along, CHUNK_BYTES // dtype.itemsize)
        if not (chunk := self._chunk(signature, hook, along, dtype)):
            return None
        hook.take("local uint4 *to", "bool is_inside")
        buffer, first, tests = chunk
        is_real = " && ".join(["is_inside", *tests])
        return hook.function("void", f"copy_chunk(to, {buffer}, {dtype.itemsize}L * ({first}), {is_real});")

    def chunk_of_halves(self, signature: Signature, along: str) -> str:
        """A hook that gives one, as it lies in memory if it can. It ends in zeros."""
        hook = self._hook(signature, "chunk_of", along, HALVES)
        if chunk := self._chunk(signature, hook, along, FLOAT16):
            buffer, first, tests = chunk
            loaded = f"*(global const uint4 *)((global const ushort *){buffer} + ({first}))"
            return hook.function("uint4", f"return {' && '.join(tests) or 'true'} ? {loaded} : (uint4)0;")
        hook = self._hook(signature, "chunk_of", None, 1)
        packer = hook.function("uint4", f"return pack_chunk(load_{self.name}(OPERANDS, {hook.arguments}));")
        return f"{self.loader(signature, along, HALVES, ends_in_zeros=True)}\n{packer}"

    def _chunk(self, signature: Signature, hook: Hook, along: str, dtype: DType) -> tuple[str, str, list[str]] | None:
        """Its buffer, its first element, and the conditions under which it is not padding."""
        length = CHUNK_BYTES // dtype.itemsize
        found = hook.body.access(self.value, self.ordered(hook.index))
        first, tests = substitute(found.offset, {LANE: 0}), [each // length for each in found.conditions]
        tests = [test if depends_on(own, LANE) else own for own, test in zip(found.conditions, tests, strict=True)]
        is_stored = hook.body.reads(found.base) and stored_as(found.base) == dtype and found.fills <= {0}
        is_whole = is_multiple(self.axes[along], length) and not any(depends_on(test, LANE) for test in tests)
        if not (is_stored and is_whole and stride(found.offset, LANE) == 1 and is_multiple(first, length)):
            return None
        conditions = [f"{signature.index(test)} >= 0" for test in tests]
        return signature.buffer(found.base), signature.index(first), conditions

    def loader(self, signature: Signature, along: str, lanes: int, *, ends_in_zeros: bool) -> str:
        hook = self._hook(signature, "load", along, lanes)
        return hook.load(self.value, self.ordered(hook.index), past_end=0 if ends_in_zeros else None)

    def is_contiguous(self, signature: Signature, along: str, lanes: int) -> bool:
        hook = Hook(signature, self.name, self.axes, vector=along, lanes=lanes)
        return stride(views.access(self.value, self.ordered(hook.index)).offset, LANE) == 1
