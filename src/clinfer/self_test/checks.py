"""Holds each family of kernels, and each built-in function that they call, to the NumPy reference."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from clinfer.errors import Error
from clinfer.ir import build, reference
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT16, FLOAT32, INT32, INT64, UINT32, Array, DType
from clinfer.ir.functions import FUNCTIONS
from clinfer.ir.value import Value, apply, constant
from clinfer.nn import activations, cells, forests, indexing, linear, recurrent, reductions, regions, scans, sorting
from clinfer.runtime.devices import Device
from clinfer.runtime.target import Precision
from clinfer.runtime.workspace import Workspace
from clinfer.self_test.data import Data

_TOLERANCES = {"fp32": 1e-4, "tf32": 5e-3, "fp16": 5e-3}


@dataclass(frozen=True)
class Outcome:
    name: str
    error: float | None  # relative; None if it gave no result
    problem: str | None
    seconds: float


def _functions(d: Data, dtype: DType) -> Value:
    """All that take this type, on numbers in the domain of each."""
    x, y = (d.integers(30, 64, dtype=dtype) + 1 for _ in range(2))
    x, y = (x / 32, y / 32) if dtype.kind == "f" else (x, y)
    unary = {"neg", "abs", "round", "erf", "sqrt", "floor", "ceil", "exp", "expm1", "log", "log1p"}
    unary |= {f"{arc}{name}{h}" for arc in ("", "a") for name in ("sin", "cos", "tan") for h in ("", "h")}
    operands = dict.fromkeys(unary, (x,)) | {
        "acosh": (x + 1,),
    }
    names = (name for name, each in FUNCTIONS.items() if dtype.kind in each.kinds and name != "where")
    return build.concat([apply(name, *operands.get(name, (x, y))).cast(dtype) for name in names], 0)


def _turns(d: Data) -> Value:
    """As RoPE takes them, far into a context."""
    angles = d.integers(2**17, 999, dtype=FLOAT32)
    return build.concat([apply(name, angles) for name in ("sin", "cos")], 0)


def _projections(d: Data, rows: int, *formats: str) -> Value:
    return linear.project(reductions.rms_norm(d.floats(rows, 512), 1e-6), *(d.packed(x, 48, 512) for x in formats))


def _product(d: Data) -> Value:
    return build.matmul(d.floats(300, 520), d.weights(520, 260), d.weights(260))


def _conv(d: Data, channels: int, stride: int, groups: int = 1) -> Value:
    window = p.Window((3, 3), (stride, stride), (1, 1), (1, 1), (1, 1))
    return build.conv(d.floats(2, channels, 29, 31), d.weights(48, channels // groups, 3, 3), None, window, groups)


def _attention(d: Data, queries: int, keys: int, batch: int = 1) -> Value:
    k, v = (d.floats(batch, 2, keys, 64, dtype=FLOAT16) for _ in range(2))
    ends = constant(np.arange(keys - queries, keys) + 1, INT32)
    return build.attention(d.floats(batch, 4, queries, 64), k, v, p.Attention(1 / 8), ends=ends)


def _delta_rule(d: Data) -> Value:
    queries, keys = (d.floats(2, 21, 2, 64) / 8 for _ in range(2))
    decays, rates = (activations.sigmoid(d.floats(2, 21, 4)) for _ in range(2))
    values, first, marks = d.floats(2, 21, 4, 32), d.floats(2, 4, 64, 32), constant([[21], [21]], INT32)
    return build.linear_attention(queries, keys, values, decays, first, marks, rates)[0]


def _experts(d: Data, rows: int) -> Value:
    return linear.project_chosen(d.floats(rows, 256), d.packed("Q4_0", 4, 40, 256), d.integers(4, rows))


def _lstm(d: Data, units: int) -> Value:
    functions = cells.Activations([[activations.sigmoid, *[lambda x: apply("tanh", x)] * 2]], None)
    weights, recurrence = (recurrent.Weights(d.weights(1, depth, 4, units)) for depth in (24, units))
    cell, states = cells.lstm(functions, [], is_coupled=False), [d.floats(1, 3, units) for _ in range(2)]
    bias = d.weights(1, 4, units)
    return recurrent.run_layer(d.floats(6, 3, 24), weights, recurrence, bias, cell, states, None, [False])[0]


def _suppression(d: Data) -> Value:
    low = d.integers(32, 2, 90, 2, dtype=FLOAT32)
    inputs = [build.concat([low, low + 9], 2), constant([90, 40], INT64), constant(50, INT64), constant(0.3, FLOAT32)]
    return build.parts(Value(p.Suppress(), inputs, [2, 90], np.dtype(bool)))[0]


def _forest(d: Data) -> Value:
    own, generator = np.arange(63), np.random.default_rng(0)
    children = (np.where(each < 63, each, 62 - each) for each in (2 * own + 1, 2 * own + 2))
    branches = forests.Branches(own % 7, own % 4, generator.standard_normal(63), own % 2 > 0, *children)
    votes = forests.Votes(np.arange(64), np.arange(64) % 3, generator.standard_normal(64))
    return forests.predict(d.floats(300, 7), own[:9], branches, votes, 3, "add")


def _coupling(d: Data) -> Value:
    wins = activations.sigmoid((margins := d.floats(70, 4, 4)) - margins.permute([0, 2, 1]))
    return build.parts(Value(p.Coupling(), [(wins * constant(1 - np.eye(4), FLOAT32)).copy()], [70, 4], FLOAT32))[0]


def _regions(d: Data) -> Value:
    boxes, images = d.integers(90, 9, 4, dtype=FLOAT32) / 4, d.integers(2, 9)
    return regions.align(d.floats(2, 40, 20, 24), boxes, images, (3, 2), p.RoiAlign(0, False), half_pixel=False)


_CHECKS: dict[str, Callable[[Data], Value]] = {
    "pointwise": lambda d: activations.gelu(d.floats(37, 1001)) * d.floats(1001),
    "64-bit integers": lambda d: d.integers(2**62, 999) / (d.integers(1000, 999) - 500),
    "functions of floats": lambda d: _functions(d, FLOAT32),
    "functions of integers": lambda d: _functions(d, UINT32),
    "large angles": _turns,
    "subnormal halves": lambda d: (d.floats(999) * 2**-18).cast(FLOAT16).copy().cast(FLOAT32),
    "gather": lambda d: indexing.take(d.weights(300, 50), d.integers(300, 77), 0),
    "scatter": lambda d: build.scatter(d.floats(40, 33), d.integers(40, 90, 33), d.floats(90, 33), 0, "add"),
    "write": lambda d: build.write(d.floats(40, 33), d.integers(40, 1, 1), d.floats(1, 33), 0),
    "scan": lambda d: scans.cumulative("add", d.floats(9, 700), 1),
    "softmax": lambda d: reductions.softmax(d.floats(70, 777), 1),
    "long sum": lambda d: reductions.mean(d.floats(2, 300_001) + 1, [1]),
    "matrix product": _product,
    "matrix product, tf32": _product,
    "matrix product, fp16": _product,
    "matrix product, int8": lambda d: build.matmul(
        *(d.integers(2**31, *shape, dtype=INT32) for shape in ((150, 72), (72, 130))), of_bytes=True
    ),
    "convolution": lambda d: _conv(d, 32, 1),
    "strided convolution": lambda d: _conv(d, 3, 2),
    "depthwise convolution": lambda d: _conv(d, 48, 1, 48),
    "attention": lambda d: _attention(d, 100, 150),
    "attention, fp16": lambda d: _attention(d, 100, 150),
    "attention, one query": lambda d: _attention(d, 1, 1500),
    "attention, a batch, fp16": lambda d: _attention(d, 1, 150, batch=40),
    "Q4_0, one row": lambda d: linear.project(d.floats(1, 1024), d.packed("Q4_0", 200, 1024)),
    "Q8_0, many rows": lambda d: linear.project(d.floats(70, 256), d.packed("Q8_0", 200, 256)),
    "Q4_K, Q5_K, one row": lambda d: _projections(d, 1, "Q4_K", "Q5_K"),
    "Q2_K, Q3_K, one row": lambda d: _projections(d, 1, "Q2_K", "Q3_K"),
    "IQ4_XS, MXFP4, one row": lambda d: _projections(d, 1, "IQ4_XS", "MXFP4"),
    "Q6_K, subnormal scales": lambda d: linear.project(d.floats(1, 512), d.packed("Q6_K", 48, 512, scale=2**-16)),
    "Q4_K, few rows, fp16": lambda d: _projections(d, 9, "Q4_K"),
    "Q4_K, a prompt, fp16": lambda d: _projections(d, 140, "Q4_K"),
    "experts, few rows": lambda d: _experts(d, 5),
    "experts, many rows": lambda d: _experts(d, 90),
    "linear attention": _delta_rule,
    "decision trees": _forest,
    "pairwise coupling": _coupling,
    "small LSTM": lambda d: _lstm(d, 16),
    "large LSTM": lambda d: _lstm(d, 256),
    "top-k": lambda d: sorting.top_k(d.floats(2, 100_000), 50, 1, largest=True)[1],
    "sort": lambda d: sorting.top_k(d.floats(1, 20_000), 20_000, 1, largest=False)[1],
    "suppression": _suppression,
    "regions": _regions,
}


def outcomes(device: Device) -> Iterator[Outcome]:
    for name, make in _CHECKS.items():
        precision: Precision = "fp16" if name.endswith("fp16") else "tf32" if name.endswith("tf32") else "fp32"
        start = time.perf_counter()
        try:
            found, wanted = _results(make, Workspace(device, precision))
        except Error as failure:
            yield Outcome(name, None, " ".join(str(failure).split()), time.perf_counter() - start)
            continue
        error = float(np.linalg.norm(found.astype(float) - wanted) / np.linalg.norm(wanted.astype(float)))
        is_right = error <= _TOLERANCES[precision] if found.dtype.kind == "f" else np.array_equal(found, wanted)
        yield Outcome(name, error, None if is_right else "a wrong result", time.perf_counter() - start)


def _results(make: Callable[[Data], Value], workspace: Workspace) -> tuple[Array, Array]:
    output = make(data := Data())
    with workspace:
        return workspace.download(data.compiled(output, workspace)()), reference.evaluate([output], data.feeds)[0]
