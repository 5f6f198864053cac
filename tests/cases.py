"""Seeded random cases, and holding what a device computes for them to the NumPy reference."""

import random

import numpy as np
import pyopencl as cl

from clinfer import compiler
from clinfer.ir import reference
from clinfer.ir.graph import Graph
from clinfer.ir.sizes import Scope, concrete
from clinfer.ir.value import constant, placeholder
from clinfer.kernels.launch import COUNTERS
from clinfer.runtime.devices import choose
from clinfer.runtime.workspace import Tensor, Workspace

FLOAT32 = np.dtype(np.float32)
AWKWARD_SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 24, 31, 33)


class Case(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.scope, self.inputs, self._makers = Scope(), [], {}
        self.precision = "fp32"
        self.generator = np.random.default_rng(self.getrandbits(32))

    def fixed(self, most=33):
        return self.choice([size for size in AWKWARD_SIZES if size <= most])

    def size(self, most=33, least=1, empty=0.03):
        """An awkward size, which is symbolic one time in three."""
        size = 0 if self.random() < empty else max(least, self.fixed(most))
        return self.scope.symbol(size) if size > 1 and self.random() < 1 / 3 else size

    def array(self, shape, dtype=FLOAT32):
        dtype = np.dtype(dtype)
        if dtype.kind == "f":
            return np.asarray(self.generator.standard_normal(shape), dtype)
        return np.asarray(
            self.generator.integers(-9 * (dtype.kind == "i"), 2 if dtype.kind == "b" else 10, shape), dtype
        )

    def input(self, shape, dtype=FLOAT32, make=None, *, is_state=False):
        """A fed value. `make` gives its contents for a concrete shape."""
        name = f"x{len(self.inputs)}"
        self.inputs.append(placeholder(name, shape, np.dtype(dtype), is_state=is_state))
        self._makers[name] = make or (lambda shape: self.array(shape, dtype))
        return self.inputs[-1]

    def fed(self, array):
        return self.input(array.shape, array.dtype, lambda shape: array)

    def weights(self, shape, dtype=FLOAT32):
        return constant(self.array(shape, dtype))

    def operand(self, shape, dtype=FLOAT32):
        """A constant, an input, or an input that lies in memory with its axes in another order."""
        kind = self.randrange(3)
        if kind == 0 and all(isinstance(size, int) for size in shape):
            return self.weights(shape, dtype)
        order = self.sample(range(len(shape)), len(shape)) if kind == 1 else range(len(shape))
        return self.input([shape[axis] for axis in order], dtype).permute(np.argsort(order).tolist())

    def feeds(self):
        return {each.op.name: self._makers[each.op.name](concrete(each.shape)) for each in self.inputs}

    def check(self, *outputs):
        """Runs the outputs on a device, then at other sizes for which the plan claims to be right. Returns the plan."""
        workspace = ExactWorkspace(choose(None), self.precision)
        plan = self.compiled(outputs, workspace)
        for symbols in self.sizes_to_try():
            feeds = self.feeds()
            workspace.arena.generation += 1  # no slot keeps an earlier size's memory
            found = plan.run(symbols, [workspace.upload(array) for array in feeds.values()])
            for output, tensor, wanted in zip(outputs, found, reference.evaluate(outputs, feeds), strict=True):
                assert tensor.dtype == output.dtype
                assert_close(workspace.download(tensor), wanted)
            assert not workspace.download(
                Tensor(workspace.resident(COUNTERS.op.name), COUNTERS.shape, COUNTERS.dtype)
            ).any()
        return plan

    def run(self, *outputs):
        workspace = ExactWorkspace(choose(None), self.precision)
        plan = self.compiled(outputs, workspace)
        symbols = tuple(symbol.value for symbol in self.scope.symbols)
        return list(map(workspace.download, plan.run(symbols, list(map(workspace.upload, self.feeds().values())))))

    def compiled(self, outputs, workspace):
        """An executable that also has the `launches` that it was made from, with those of chains one by one."""
        drafts = []

        def trace(target):
            drafts.append(compiler.draft(Graph(tuple(outputs)), self.inputs, self.scope, target))
            return drafts[-1]

        plan = compiler.executable(trace, workspace)
        plan.launches = drafts[-1].unchained
        return plan

    def check_pass(self, rewrite, *outputs):
        """Holds a pass to the reference, at each size that its guards allow. Returns the graph that it made."""
        graph = rewrite(Graph(outputs))
        assert [each.dtype for each in graph.outputs] == [each.dtype for each in outputs]
        for _ in self.sizes_to_try():
            feeds = self.feeds()
            for pair in zip(reference.evaluate(graph.outputs, feeds), reference.evaluate(outputs, feeds), strict=True):
                assert_close(*pair)
        return graph

    def sizes_to_try(self):
        guards_hold, traced = self.scope.checker(), tuple(symbol.value for symbol in self.scope.symbols)
        assert guards_hold(*traced)
        others = [tuple(size + self.randint(-3, 5) for size in traced) for _ in range(8)]
        for sizes in dict.fromkeys([*[each for each in others if guards_hold(*each)][:2], traced]):
            for symbol, size in zip(self.scope.symbols, sizes, strict=True):
                symbol.value = size
            yield sizes


class ExactWorkspace(Workspace):
    """Gives each tensor a poisoned buffer of its own size, so that stray accesses and missing stores show."""

    def __init__(self, device, precision="fp32"):
        super().__init__(device, precision)
        self._held = []
        self.arena.place = lambda sizes: [(self._poisoned(size), 0) for size in sizes]

    def allocate(self, shape, dtype):
        return Tensor(self._poisoned(int(np.prod(shape)) * dtype.itemsize), shape, dtype)

    def _poisoned(self, size):
        self._held.append(
            cl.Buffer(self.queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.full(max(size, 1), 255, np.uint8))
        )
        return self._held[-1]


def assert_close(found, wanted):
    """Floats may differ by rounding, in proportion to the largest finite result."""
    assert found.shape == wanted.shape
    if found.dtype.kind != "f":
        np.testing.assert_array_equal(found, wanted)
        return
    precision = {2: 1e-3, 4: 1e-5, 8: 1e-12}[found.dtype.itemsize]
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
    np.testing.assert_allclose(found.astype(np.float64), wanted, rtol=precision, atol=precision * float(scale))
