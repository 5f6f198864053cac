"""Hooks: the C functions through which a template reads its operands and stores its result.

A hook takes one index for each axis that it was declared with. The last axis may be vectorised: its index then counts
vectors, and the hook itself deals with a last vector that is not whole.
"""

from collections.abc import Collection, Mapping

from clinfer.codegen.body import LANE, Body
from clinfer.codegen.scalars import Term, literal
from clinfer.codegen.signature import Signature
from clinfer.ir.dtypes import Number
from clinfer.ir.expr import Size, ceil_div, is_multiple, variable
from clinfer.ir.indexing import Index
from clinfer.ir.value import Value


class Hook:
    def __init__(
        self,
        signature: Signature,
        name: str,
        axes: Mapping[str, Size],
        *,
        vector: str | None = None,
        lanes: int = 1,
        computed: Collection[Value] = (),
    ) -> None:
        self._signature, self._name, self._lanes = signature, name, lanes
        self._counts = {axis: ceil_div(extent, lanes) if axis == vector else extent for axis, extent in axes.items()}
        self._parameters = [f"index {axis}" for axis in axes]
        self._prologue: list[str] = []
        self._splits: list[str] = []
        index = {axis: variable(axis, extent) for axis, extent in axes.items()}
        if vector is not None:
            first = lanes * variable(vector, ceil_div(axes[vector], lanes))
            index[vector] = first + variable(LANE, lanes)
            if not is_multiple(axes[vector], lanes):
                self._prologue = [f"const index count = {signature.index(axes[vector] - first)};"]
        self.index: Index = tuple(index.values())
        self.body = Body(signature, computed, lanes, is_partial=bool(self._prologue))

    @property
    def arguments(self) -> str:
        """Its own parameters, to pass on."""
        return ", ".join(each.split()[-1] for each in self._parameters)

    def give(self, value: Value, name: str, lanes: int) -> None:
        """Adds a parameter through which the template passes a value that it has computed."""
        self._parameters.append(f"{self._signature.type(value.dtype, lanes)} {name}")
        self.body.given[value] = Term(name, value.dtype, lanes)

    def take(self, *declarations: str) -> None:
        """Adds parameters as they are."""
        self._parameters += declarations

    def merge(self, name: str, *axes: str) -> None:
        """Takes one index for neighbouring axes. The body still knows each one's range, and so simplifies better."""
        first, stride = self._parameters.index(f"index {axes[0]}"), 1
        self._parameters[first : first + len(axes)] = [f"index {name}"]
        for axis in reversed(axes):
            within = "" if axis == axes[0] else f" % {self._counts[axis]}u"
            self._splits.append(f"const index {axis} = DIVIDE({name}, {stride}){within};")
            stride *= int(self._counts[axis])

    def load(self, value: Value, index: Index, past_end: Number | None = None) -> str:
        """The hook as a function that returns an element. Lanes past the end are `past_end`, if it is given."""
        code = self.body.element(value, index).widened(self._lanes).code
        if self._prologue and past_end is not None:
            keep = self._signature.helper("keep_first", self._signature.type(value.dtype), self._lanes)
            code = f"{keep}({code}, count, {literal(past_end, value.dtype).code})"
        return self.function(self._signature.type(value.dtype, self._lanes), f"return {code};")

    def store(self, value: Value, index: Index) -> str:
        """The hook as a function that computes an element of a value, and stores it as the kernel's result."""
        self.body.store(self._signature.writes["result"], index, self.body.element(value, index))
        return self.function("void")

    def function(self, returned: str, *last: str) -> str:
        statements = "".join(f"    {line}\n" for line in [*self._splits, *self._prologue, *self.body.lines, *last])
        return f"HOOK {returned} {self._name}({', '.join(['OPERAND_LIST', *self._parameters])}) {{\n{statements}}}\n"
