"""`clinfer inspect`"""

from collections import Counter
from dataclasses import asdict
from typing import Annotated

import typer

from clinfer.cli import feeds
from clinfer.cli.options import DeviceName, Inputs, Json, Model, Precision, Shapes
from clinfer.cli.terminal import print_json, print_table, say
from clinfer.compiler import STAGES
from clinfer.errors import InputError
from clinfer.frontends.onnx.model import Model as OnnxModel
from clinfer.session import InferenceSession


def inspect(
    model: Model,
    stages: Annotated[
        list[str] | None, typer.Option("--stage", help=f"Print the result of: {', '.join(STAGES)}, or all.")
    ] = None,
    inputs: Inputs = None,
    shapes: Shapes = None,
    precision: Precision = None,
    device: DeviceName = None,
    as_json: Json = False,
) -> None:
    """Show a model's inputs, outputs and operators, or what each stage of compiling makes of it."""
    if not stages:
        _show_model(OnnxModel(model), as_json)
        return
    if unknown := set(stages) - {*STAGES, "all"}:
        raise InputError(f"there is no stage {min(unknown)!r}; the stages are {', '.join(STAGES)}")
    session = InferenceSession(model, device=device, precision=precision or "fp32")
    texts: list[tuple[str, str]] = []
    session._explain(feeds.gather(session, inputs, shapes), lambda stage, text: texts.append((stage, text)))
    shown = [{"stage": stage, "text": text} for stage, text in texts if stage in stages or "all" in stages]
    if as_json:
        print_json({"device": session.device.name, "stages": shown})
    else:
        say("\n".join(f"// ==== {each['stage']} ====\n{each['text']}" for each in shown))


def _show_model(model: OnnxModel, as_json: bool) -> None:
    ports = {"inputs": model.required_inputs, "outputs": model.outputs}
    operators = dict(
        Counter(node.kind for node in model.nodes_for([each.name for each in model.outputs])).most_common()
    )
    weights = sum(array.nbytes for array in model.weights.values())
    if as_json:
        listed = {role: list(map(asdict, infos)) for role, infos in ports.items()}
        print_json({**listed, "operators": operators, "weight_bytes": weights})
        return
    rows = [(role[:-1], info.name, info.type, info.shape) for role, infos in ports.items() for info in infos]
    print_table(["", "name", "type", "shape"], rows)
    say(f"{weights / 1e6:.1f} MB of weights. Operators: " + ", ".join(f"{n} {kind}" for kind, n in operators.items()))
