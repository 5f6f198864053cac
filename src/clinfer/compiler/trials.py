"""A matrix unit that we could not measure is used only where the real kernels are right and faster on the device."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from clinfer.codegen.multiply import Use, matrix_unit, offered_unit, trial_key
from clinfer.compiler.measuring import Trial, random_data
from clinfer.compiler.pipeline import draft
from clinfer.errors import DeviceError
from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT16, FLOAT32, INT32, UINT32
from clinfer.ir.formats import Bits, Format, Numbers
from clinfer.ir.graph import Graph
from clinfer.ir.sizes import Scope
from clinfer.ir.value import Value, constant, placeholder
from clinfer.nn.linear import project
from clinfer.runtime.devices import Device, target_for, tuning_of
from clinfer.runtime.workspace import Workspace

OF_HALVES: tuple[Use, ...] = "fp16", "attention"

_SIDE, _HEAD = 1024, 128
_NIBBLES = Format("4 bits", 32, Numbers((Bits(4, lambda i: 4 * i),), zero=8))


def _product(generator: np.random.Generator) -> Value:
    weights = constant(generator.standard_normal((_SIDE, _SIDE), np.float32))
    return build.matmul(placeholder("x", [_SIDE - 3, _SIDE], FLOAT32), weights)


def _prompt(generator: np.random.Generator) -> Value:
    scales = constant(generator.random((_SIDE, _SIDE // 32, 1)).astype(FLOAT16))
    words = constant(generator.integers(0, 2**32, (_SIDE, _SIDE // 32, 4), UINT32))
    return project(placeholder("x", [_SIDE - 3, _SIDE], FLOAT32), build.dequantize(_NIBBLES, scales, words))


def _bytes(_: np.random.Generator) -> Value:
    a, b = placeholder("a", [_SIDE - 3, _SIDE // 4], INT32), placeholder("b", [_SIDE // 4, _SIDE], INT32)
    return build.matmul(a, b, of_bytes=True)


def _attention(_: np.random.Generator) -> Value:
    q, k, v = (placeholder(name, [1, _SIDE // 64, _SIDE // 2 - 3, _HEAD], FLOAT16) for name in "qkv")
    return build.attention(q, k, v, p.Attention(_HEAD**-0.5), ends=constant(np.arange(1, _SIDE // 2 - 2), INT32))


_GRAPHS: dict[Use, list[Callable[[np.random.Generator], Value]]] = {
    "fp16": [_product, _prompt],
    "bytes": [_bytes],
    "attention": [_attention],
}


def has_matrix_unit(device: Device) -> bool:
    hold(OF_HALVES, device)
    return matrix_unit(target_for(device)) is not None


def hold(uses: Sequence[Use], device: Device) -> None:
    """Those that the tuning results still lack."""
    target = target_for(device)
    unit = offered_unit(target)
    if not unit or unit.is_measured:
        return
    for use in uses:
        if unit.name not in target.tuned.get(trial_key(use), {}):
            shares = [_share(make(np.random.default_rng(0)), use, unit.name, device) for make in _GRAPHS[use]]
            tuning_of(device).keep(trial_key(use), {unit.name: None if None in shares else max(filter(None, shares))})


def _share(output: Value, use: Use, unit: str, device: Device) -> float | None:
    workspace, graph = Workspace(device, "fp16"), Graph((output,))
    inputs = [each for each in graph.values if isinstance(each.op, p.Input)]
    try:
        with workspace, workspace.timed():
            data = random_data(inputs, workspace)
            targets = (replace(workspace.target, tuned={trial_key(use): {unit: share}}) for share in (0.5, None))
            own, portable = (Trial(draft(graph, inputs, Scope(), each), data, workspace) for each in targets)
            return own.share_of(portable)
    except DeviceError:
        return None
    finally:
        workspace.close()
