"""An operator is an ordinary function of its node's sources, each a value of four axes, outermost first.

Its keywords are the node's `op_params` in their order, as int or float by their annotations. The keyword `node` is the
node itself. The result may have any shape that holds the node's elements in their order.
"""

import inspect
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from clinfer.errors import ModelError
from clinfer.frontends.ggml import elements
from clinfer.frontends.ggml.tensors import Tensor
from clinfer.ir.value import Value

F = TypeVar("F", bound=Callable[..., Value])


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Value]
    converts: bool  # it gives its result the node's type itself, since only a part of that needs rounding

    def __call__(self, node: Tensor, sources: Sequence[Value | None]) -> Value:
        signature = inspect.signature(self.function)
        keywords = [each for each in signature.parameters.values() if each.kind == each.KEYWORD_ONLY]
        params = {each.name: "f" if each.annotation is float else "i" for each in keywords if each.name != "node"}
        given: dict[str, Any] = dict(
            zip(params, struct.unpack_from("".join(params.values()), node.params), strict=True)
        )
        if "node" in signature.parameters:
            given["node"] = node
        try:
            signature.bind(*sources, **given)
        except TypeError as failure:
            raise ModelError(f"clinfer knows no form of this operator with {len(sources)} sources") from failure
        result = self.function(*sources, **given).reshape(node.shape)
        return result if self.converts else elements.stored(result, node.type)


OPERATORS: dict[str, Operator] = {}


def operator(*names: str, converts: bool = False) -> Callable[[F], F]:
    def register(function: F) -> F:
        OPERATORS.update(dict.fromkeys(names, Operator(function, converts)))
        return function

    return register
