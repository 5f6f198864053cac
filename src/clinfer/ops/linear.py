"""The matrix product."""

from functools import partial
from numbers import Integral
from typing import Any, Literal

from clinfer.calibration import rates_of
from clinfer.errors import InputError
from clinfer.ir.sizes import show
from clinfer.ir.value import Value
from clinfer.nn.linear import as_matrices
from clinfer.ops.arguments import require_one_type
from clinfer.ops.calling import DeviceChoice, call, engine_for
from clinfer.passes.strassen import DEEPEST, Rates, best_depth, multiply
from clinfer.runtime.workspace import is_device_array


def matmul(a: Any, b: Any, *, strassen: int | Literal["auto"] = 0, device: DeviceChoice = None) -> Any:
    """`a @ b`, as in NumPy. `strassen` is a depth from 0 to 3, or "auto": faster when large, and less exact."""
    if not isinstance(strassen, str | Integral) or strassen not in ("auto", *range(DEEPEST + 1)):
        raise InputError(f"strassen is {strassen!r}, but must be 'auto' or a depth from 0 to {DEEPEST}")
    on_device = list(filter(is_device_array, (a, b)))
    choice = rates_of(engine_for(device, on_device).workspace.device) if strassen == "auto" else int(strassen)
    free = {"a": lambda rank: range(rank - 1), "b": lambda rank: range(rank - 2)}
    return call(_matmul, {"a": a, "b": b}, (choice,), device, free)[0]


def _matmul(a: Value, b: Value, choice: int | Rates) -> list[Value]:
    require_one_type(a=a, b=b)
    try:
        return [as_matrices(partial(_multiply, choice), a, b)]
    except InputError:
        raise InputError(f"a of shape {show(a.shape)} cannot be multiplied by b of shape {show(b.shape)}") from None


def _multiply(choice: int | Rates, a: Value, b: Value) -> Value:
    return multiply(a, b, choice if isinstance(choice, int) else best_depth(a, b, choice))
