"""Seeded operands, and a graph of them on a device."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from clinfer import compiler
from clinfer.frontends.checkpoints.formats import TYPES
from clinfer.ir import build
from clinfer.ir.dtypes import FLOAT32, INT64, Array, DType
from clinfer.ir.graph import Graph
from clinfer.ir.sizes import Scope
from clinfer.ir.value import Value, constant, placeholder
from clinfer.runtime.workspace import Tensor, Workspace


class Data:
    def __init__(self) -> None:
        self._generator = np.random.default_rng(0)
        self.inputs: list[Value] = []
        self.feeds: dict[str, Array] = {}

    def floats(self, *shape: int, dtype: DType = FLOAT32) -> Value:
        return self._fed(self._normal(shape).astype(dtype))

    def integers(self, high: int, *shape: int, dtype: DType = INT64) -> Value:
        return self._fed(self._generator.integers(0, high, shape).astype(dtype))

    def weights(self, *shape: int) -> Value:
        return constant(self._normal(shape) / 8)

    def packed(self, name: str, *shape: int, scale: float = 2**-10) -> Value:
        """Any bits at all, under scales of up to this size."""
        kind = TYPES[name]
        rows = self._generator.integers(0, 256, (*shape[:-1], shape[-1] // kind.format.length * kind.size), np.uint8)
        floats, words = kind.fields(rows)
        shares = np.asarray(self._generator.random(floats.shape))
        scales = np.floor(120 + 8 * shares) if kind.format.has_exponent else scale * shares
        return build.dequantize(kind.format, constant(scales.astype(floats.dtype)), constant(words))

    def compiled(self, output: Value, workspace: Workspace) -> Callable[[], Tensor]:
        plan = compiler.executable(partial(compiler.draft, Graph((output,)), self.inputs, Scope()), workspace)
        inputs = list(map(workspace.upload, self.feeds.values()))
        return lambda: plan.run((), inputs)[0]

    def _normal(self, shape: Sequence[int]) -> Array:
        return self._generator.standard_normal(shape, np.float32)

    def _fed(self, array: Array) -> Value:
        name = f"x{len(self.inputs)}"
        self.inputs.append(placeholder(name, array.shape, array.dtype))
        self.feeds[name] = array
        return self.inputs[-1]
