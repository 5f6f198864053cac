"""What an operator that runs between segments may do: keep books on tensors, copy them, and run a body."""

from collections.abc import Sequence
from typing import Any, Protocol

from clinfer.frontends.onnx.nodes import Body
from clinfer.ir.dtypes import Array


class Host(Protocol):
    """A tensor is anything with a `shape` and a `dtype`. A sequence is a list, and an empty optional is None."""

    def read(self, tensor: Any) -> Array: ...

    def run_body(self, body: Body, inputs: Sequence[Any]) -> list[Any]: ...

    def join(self, tensors: Sequence[Any], axis: int, *, is_new_axis: bool) -> Any: ...

    def split(self, tensor: Any, axis: int, sizes: Sequence[int], *, keeps_axis: bool) -> list[Any]: ...
