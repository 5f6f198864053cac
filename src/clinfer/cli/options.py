"""The arguments that several commands share."""

from typing import Annotated

import typer

Model = Annotated[str, typer.Argument(help="An .onnx file, or hf:owner/repo/path.onnx.", show_default=False)]
Inputs = Annotated[
    list[str] | None,
    typer.Option("--input", "-i", metavar="[NAME=]FILE", help="An .npy file, or an .npz file of inputs by name."),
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
Json = Annotated[bool, typer.Option("--json", help="Print JSON for a script.")]
