"""`clinfer inspect`"""

from collections import Counter
from dataclasses import asdict
from typing import Annotated

import typer

from clinfer.cli import feeds
from clinfer.cli.options import DeviceName, Inputs, Json, Precision, Shapes
from clinfer.cli.terminal import print_json, print_table, say
from clinfer.compiler import STAGES
from clinfer.errors import InputError
from clinfer.frontends.checkpoints.loading import load, names_language_model
from clinfer.frontends.onnx.model import Model as OnnxModel
from clinfer.llm.engine import Engine
from clinfer.llm.sampling import Sampling
from clinfer.llm.shard import Record
from clinfer.runtime.devices import choose
from clinfer.session import InferenceSession


def inspect(
    model: Annotated[str, typer.Argument(help="An ONNX model or a language model.", show_default=False)],
    stages: Annotated[
        list[str] | None, typer.Option("--stage", help=f"Print the result of: {', '.join(STAGES)}, or all.")
    ] = None,
    inputs: Inputs = None,
    shapes: Shapes = None,
    tokens: Annotated[int, typer.Option(min=1, help="How many a language model's step takes.")] = 1,
    precision: Precision = None,
    device: DeviceName = None,
    as_json: Json = False,
) -> None:
    """Show a model's inputs, outputs and operators, or what each stage of compiling makes of it."""
    if unknown := set(stages or ()) - {*STAGES, "all"}:
        raise InputError(f"there is no stage {min(unknown)!r}; the stages are {', '.join(STAGES)}")
    is_language_model = names_language_model(model)
    if is_language_model and (inputs or shapes):
        raise InputError("a language model takes --tokens, not --input or --shape")
    if not stages:
        (_show_language_model if is_language_model else _show_model)(model, as_json)
        return
    chosen, texts = choose(device), list[tuple[str, str]]()

    def observe(stage: str, text: str) -> None:
        texts.append((stage, text))

    if is_language_model:
        engine = Engine(load(model), chosen, tokens, precision or "fp16", Record(observe=observe))
        next(engine.tokens([0] * min(tokens, engine.context), Sampling()))
    else:
        session = InferenceSession(model, device=chosen, precision=precision or "fp32")
        session._explain(feeds.gather(session, inputs, shapes), observe)
    shown = [{"stage": stage, "text": text} for stage, text in texts if stage in stages or "all" in stages]
    if as_json:
        print_json({"device": chosen.name, "stages": shown})
    else:
        say("\n".join(f"// ==== {each['stage']} ====\n{each['text']}" for each in shown))


def _show_language_model(name: str, as_json: bool) -> None:
    checkpoint = load(name)
    own, formats = checkpoint.settings, Counter[str]()
    for tensor in set(checkpoint.tensors.values()):
        formats[tensor.type.format.name] += tensor.nbytes
    sizes = {"layers": len(own.layers), "width": own.width, "vocabulary": own.vocabulary, "context": own.context}
    if as_json:
        print_json({"family": own.family, **sizes, "weight_bytes": formats.total(), "formats": dict(formats)})
        return
    say(f"{own.family}: " + ", ".join(f"{what} {size}" for what, size in sizes.items()))
    say("Weights: " + ", ".join(f"{size / 1e6:.1f} MB of {kind}" for kind, size in formats.most_common()))


def _show_model(name: str, as_json: bool) -> None:
    model = OnnxModel(name)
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
