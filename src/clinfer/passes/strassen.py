"""Strassen's multiplication in Winograd's form: seven half-size products and fifteen sums in place of eight products.

It is only views, sums and the usual matrix product. It mixes rows, and so changes rounding; callers opt in.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from clinfer.ir import build, views
from clinfer.ir import primitives as p
from clinfer.ir.expr import ceil_div, product
from clinfer.ir.graph import Graph
from clinfer.ir.sizes import equal, estimate
from clinfer.ir.value import Value
from clinfer.ir.views import move_axis, narrow, pad

DEEPEST = 3
SMALLEST_SPLIT = 2048  # the halves of anything smaller multiply too slowly to gain, on any device
_QUADRANT_PASSES = 11  # a level reads four quadrants and writes seven for each operand, and the reverse for the result
# A level must promise to save this many times its cost. The first also makes launches smaller and less efficient.
_MARGINS = (2, 1.25, 1.25)
# Of results for each compute unit. Each of the seven launches ends with some units idle, which costs more below this.
LEAST_SHARE = 6 * 128 * 128


@dataclass(frozen=True)
class Rates:
    """What a device was measured to do in a second."""

    operations: float  # in a matrix product
    bytes_moved: float
    compute_units: int = 1


def run(graph: Graph, rates: Rates) -> Graph:
    def rule(value: Value, _: Value) -> Value:
        if value.is_constant or value.dtype.kind != "f" or not isinstance(value.op, p.MatMul | p.Conv):
            return value
        a, b, *bias = value.inputs
        if isinstance(value.op, p.Conv):
            if value.op.groups > 1 or product(value.op.window.kernel) != 1:
                return value
            a = move_axis(views.windows(a, value.op.window).reshape(views.replaced(value.shape, 1, a.shape[1])), 1, -1)
            b = b.reshape(b.shape[:2]).permute([1, 0])
        if not (depth := best_depth(a, b, rates)):
            return value
        result = multiply(a, b, depth) + bias[0] if bias else multiply(a, b, depth)
        return move_axis(result, -1, 1) if isinstance(value.op, p.Conv) else result

    return graph.rewrite(rule)


def best_depth(a: Value, b: Value, rates: Rates) -> int:
    rows = estimate(product(a.shape[:-1]) if b.rank == 2 else a.shape[-2])
    sizes = [rows, *map(estimate, b.shape[-2:])]
    if sizes[0] * sizes[2] // 4 < LEAST_SHARE * rates.compute_units:
        return 0
    for depth, margin in enumerate(_MARGINS):
        m, k, n = (size >> depth for size in sizes)
        saved = 2 * m * k * n / 8 / rates.operations
        added = _QUADRANT_PASSES * (m * k + k * n + m * n) / 4 * a.dtype.itemsize / rates.bytes_moved
        if min(m, k, n) < SMALLEST_SPLIT or saved < margin * added:
            return depth
    return DEEPEST


def multiply(a: Value, b: Value, depth: int) -> Value:
    """What `build.matmul` gives, through `depth` levels. Sizes that do not halve that often are padded with zeros."""
    plain = build.matmul(a, b)
    if depth == 0 or 0 in (*plain.shape, a.shape[-1]):
        return plain
    a, b = plain.inputs
    batch, rows = (1, product(a.shape[:-1])) if b.rank == 2 else (product(a.shape[:-2]), a.shape[-2])
    a, b = a.reshape([batch, rows, a.shape[-1]]), b.reshape([batch, *b.shape[-2:]])
    lefts, rights = _operands(_padded(a, 2**depth), _padded(b, 2**depth))
    # One after another, so that only one product's operands are in memory at a time.
    c = _combine([_as_one_batch(left, right, depth - 1) for left, right in zip(lefts, rights, strict=True)])
    return narrow(narrow(c, 1, 0, rows), 2, 0, b.shape[2]).reshape(plain.shape)


def _as_one_batch(a: Value, b: Value, depth: int) -> Value:
    """An inner level is three kernels around one batched product, however many products that holds."""
    if depth == 0:
        return build.matmul(a, b)
    lefts, rights = _operands(a, b)
    products = views.split_axis(_as_one_batch(_stack(lefts), _stack(rights), depth - 1), 0, a.shape[0], 7)
    return _combine([narrow(products, 1, n, 1).reshape([a.shape[0], *products.shape[2:]]) for n in range(7)]).copy()


def _operands(a: Value, b: Value) -> tuple[list[Value], list[Value]]:
    (a11, a12, a21, a22), (b11, b12, b21, b22) = _quadrants(a), _quadrants(b)
    s1, t1 = a21 + a22, b12 - b11
    s2, t2 = s1 - a11, b22 - t1
    return [a11, a12, a12 - s2, a22, s1, s2, a11 - a21], [b11, b21, b22, t2 - b21, t1, t2, b22 - b12]


def _combine(products: Sequence[Value]) -> Value:
    p1, p2, p3, p4, p5, p6, p7 = products
    u = p1 + p6
    v = u + p7
    return build.concat([build.concat([p1 + p2, u + p5 + p3], 2), build.concat([v - p4, v + p5], 2)], 1)


def _quadrants(x: Value) -> list[Value]:
    rows, columns = x.shape[1] // 2, x.shape[2] // 2
    return [narrow(narrow(x, 1, i * rows, rows), 2, j * columns, columns) for i in (0, 1) for j in (0, 1)]


def _stack(matrices: Sequence[Value]) -> Value:
    """As one batch. Their rows are stored in turn, so that the sums find each quadrant's row still in the cache."""
    batch, rows, columns = matrices[0].shape
    interleaved = build.concat([each.reshape([batch, rows, 1, columns]) for each in matrices], 2).copy()
    return move_axis(interleaved, 2, 1).reshape([batch * len(matrices), rows, columns])


def _padded(x: Value, parts: int) -> Value:
    """Large parts also get rows of whole vectors, without which they multiply a quarter slower."""
    multiples = [parts * (16 if estimate(size) >= SMALLEST_SPLIT else 1) for size in x.shape[1:]]
    shape = [x.shape[0], *(ceil_div(size, each) * each for size, each in zip(x.shape[1:], multiples, strict=True))]
    if all(map(equal, shape, x.shape)):
        return x.reshape(shape)
    return pad(x, [0, 0, 0], [wanted - size for wanted, size in zip(shape, x.shape, strict=True)])
