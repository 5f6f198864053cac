"""The hooks that bring an operand to local memory: loaded as vectors, or copied in chunks of 16 bytes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from clinfer.codegen.body import LANE
from clinfer.codegen.hooks import Hook
from clinfer.codegen.signature import Signature
from clinfer.ir import views
from clinfer.ir.dtypes import DType
from clinfer.ir.expr import Size, depends_on, is_multiple, stride, substitute
from clinfer.ir.indexing import Index
from clinfer.ir.storage import stored_as
from clinfer.ir.value import Value

CHUNK_BYTES = 16


@dataclass(frozen=True)
class Operand:
    name: str
    value: Value
    axes: Mapping[str, Size]
    ordered: Callable[[Index], Index] = tuple  # the value's index, from one in `axes`

    def copier(self, signature: Signature, along: str, dtype: DType) -> str | None:
        """A hook that starts to copy a chunk as it lies in memory, if all of them lie there whole and aligned."""
        length = CHUNK_BYTES // dtype.itemsize
        hook = Hook(signature, f"copy_{self.name}", self.axes, vector=along, lanes=length)
        found = hook.body.access(self.value, self.ordered(hook.index))
        first, tests = substitute(found.offset, {LANE: 0}), [each // length for each in found.conditions]
        tests = [test if depends_on(own, LANE) else own for own, test in zip(found.conditions, tests, strict=True)]
        is_stored = hook.body.reads(found.base) and stored_as(found.base) == dtype and found.fills <= {0}
        is_whole = is_multiple(self.axes[along], length) and not any(depends_on(test, LANE) for test in tests)
        if not (is_stored and is_whole and stride(found.offset, LANE) == 1 and is_multiple(first, length)):
            return None
        hook.take("local uint4 *to", "bool is_inside")
        is_real = " && ".join(["is_inside", *(f"{signature.index(test)} >= 0" for test in tests)])
        buffer, offset = signature.buffer(found.base), f"{dtype.itemsize}L * ({signature.index(first)})"
        return hook.function("void", f"copy_chunk(to, {buffer}, {offset}, {is_real});")

    def loader(self, signature: Signature, along: str, lanes: int, *, ends_in_zeros: bool) -> str:
        hook = Hook(signature, f"load_{self.name}", self.axes, vector=along, lanes=lanes)
        return hook.load(self.value, self.ordered(hook.index), past_end=0 if ends_in_zeros else None)

    def is_contiguous(self, signature: Signature, along: str, lanes: int) -> bool:
        hook = Hook(signature, self.name, self.axes, vector=along, lanes=lanes)
        return stride(views.access(self.value, self.ordered(hook.index)).offset, LANE) == 1
