"""`clinfer run`"""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from clinfer.cli import arrays, check, feeds
from clinfer.cli.options import DeviceName, Inputs, Json, Model, Precision, Shapes
from clinfer.cli.terminal import describe_device, finite, print_json, print_table, say
from clinfer.errors import Error
from clinfer.ir.dtypes import Array
from clinfer.session import InferenceSession


def run(
    model: Model,
    inputs: Inputs = None,
    shapes: Shapes = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="An .npy or .npz file to write.")] = None,
    tensors: Annotated[
        list[str] | None, typer.Option("--tensor", "-t", help="A tensor to compute instead of the model's outputs.")
    ] = None,
    compare: Annotated[bool, typer.Option("--check", help="Fail unless onnxruntime gives the same outputs.")] = False,
    precision: Precision = None,
    device: DeviceName = None,
    as_json: Json = False,
) -> None:
    """Run a model once, on inputs from files or on random ones."""
    session = InferenceSession(model, device=device, precision=precision or "fp32")
    names = list(dict.fromkeys(tensors or (each.name for each in session.get_outputs())))
    if output:
        arrays.check_destination(output, len(names))
    fed = feeds.gather(session, inputs, shapes)
    results = dict(zip(names, session.run(names, fed), strict=True))
    tensors_of = {name: arrays.tensors_in(name, result) for name, result in results.items()}
    shown = [(name, label, array) for name in names for label, array in tensors_of[name].items()]
    if output:
        arrays.check_destination(output, len(shown))  # only now is the length of a sequence known
        arrays.save(output, {label: array for _, label, array in shown})
    errors = check.against_onnxruntime(model, fed, results) if compare else {}

    if as_json:
        listed = [
            _summary(label, array) | ({"error": finite(errors[name])} if errors else {}) for name, label, array in shown
        ]
        print_json({"device": session.device.name, "outputs": listed})
    else:
        say(f"Ran on {describe_device(session.device)}")
        rows = [
            [label, array.dtype, list(array.shape), _first_values(array), *([f"{errors[name]:.1e}"] if errors else [])]
            for name, label, array in shown
        ]
        print_table(["output", "dtype", "shape", "values", *(["error"] if errors else [])], rows)
    tolerance = check.TOLERANCE if precision in (None, "fp32") else check.REDUCED_TOLERANCE
    for name, error in errors.items():
        if not error <= tolerance:
            cause = check.first_departure(model, session, fed, name, tolerance)
            raise Error(f"{name!r} differs from onnxruntime's by a relative error of {error:.1e}; {cause}")


def _summary(name: str, array: Array) -> dict[str, Any]:
    return {"name": name, "dtype": str(array.dtype), "shape": list(array.shape)}


def _first_values(array: Array) -> str:
    shown = " ".join(f"{each:.4g}" if isinstance(each, np.floating) else str(each) for each in array.flat[:4])
    return shown + " ..." * (array.size > 4)
