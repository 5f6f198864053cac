"""The arguments that several commands share."""

from dataclasses import fields
from typing import Annotated, Any

import typer

from clinfer.llm.sampling import Sampling

Model = Annotated[str, typer.Argument(help="An .onnx file, or hf:owner/repo/path.onnx.", show_default=False)]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input", "-i", metavar="[NAME=]FILE", help="An .npy or .pb file, or an .npz file of inputs by name."
    ),
]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape",
        "-s",
        metavar="[NAME=]SIZES",
        help="Sizes for random inputs: x=1x3x224x224 for an input, batch=8 for a named dimension, 1x128 for all.",
    ),
]
DeviceName = Annotated[str | None, typer.Option("--device", "-d", help="gpu, cpu, an index, or part of a name.")]
DeviceNames = Annotated[
    list[str] | None,
    typer.Option("--device", "-d", help="gpu, cpu, an index, or part of a name. Repeat it to spread a language model."),
]
Precision = Annotated[
    str | None, typer.Option("--precision", "-p", help="fp32, tf32 or fp16: the least that products may use.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON for a script.")]

LanguageModelName = Annotated[
    str,
    typer.Argument(
        help="A .gguf file, a Hugging Face folder, hf:owner/repo or hf:owner/repo/file.gguf.", show_default=False
    ),
]
Context = Annotated[
    int | None, typer.Option("--context", "-c", min=2, help="How many tokens to look back on: the model's own length.")
]
Quantize = Annotated[str | None, typer.Option("--quantize", "-q", help="Q8_0 or Q4_0, for a model of floats.")]
MaxTokens = Annotated[int | None, typer.Option("--max-tokens", "-n", min=0, help="The longest reply, in tokens.")]
Temperature = Annotated[float | None, typer.Option("--temperature", "-t", help="0 always takes the likeliest token.")]
TopK = Annotated[int | None, typer.Option(help="Sample from this many of the likeliest tokens.")]
TopP = Annotated[float | None, typer.Option(help="Of those, from the likeliest that add up to this probability.")]
MinP = Annotated[float | None, typer.Option(help="Of those, from the ones at least this likely, relative to the best.")]
RepetitionPenalty = Annotated[float | None, typer.Option(help="Above 1, tokens that have occurred become less likely.")]
Seed = Annotated[int | None, typer.Option(help="Makes sampling repeatable.")]
Stops = Annotated[list[str] | None, typer.Option("--stop", help="End before this text. It may be given many times.")]


def sampling(*given: Any) -> dict[str, Any]:
    """Those of `Sampling`'s first settings that are given, checked before a model is loaded."""
    settings = {own.name: each for own, each in zip(fields(Sampling), given, strict=False) if each is not None}
    Sampling(**settings)
    return settings
