"""`clinfer export`"""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from clinfer.cli.options import Json, LanguageModelName
from clinfer.cli.terminal import print_json, say
from clinfer.errors import InputError

_CONTEXT, _STATIC_CONTEXT = 4096, 1024  # at fixed shapes, every call pays for the whole context
_PREFILL = 64


class Runtime(StrEnum):
    openvino = "openvino"


def export(
    model: LanguageModelName,
    output: Annotated[Path, typer.Option("--output", "-o", help="The .xml file. Other files go beside it.")],
    to: Annotated[Runtime, typer.Option(help="The runtime to export for.")] = Runtime.openvino,
    static: Annotated[bool, typer.Option("--static", help="Fixed prefill and decode shapes, as NPUs need.")] = False,
    context: Annotated[
        int | None, typer.Option(min=1, help=f"The most tokens: {_CONTEXT}, or {_STATIC_CONTEXT} with --static.")
    ] = None,
    prefill: Annotated[int | None, typer.Option(min=1, help=f"Tokens in a static prefill call: {_PREFILL}.")] = None,
    as_json: Json = False,
) -> None:
    """Write a language model for another runtime. It needs no OpenCL device."""
    if output.suffix != ".xml" or not output.parent.is_dir():
        raise InputError(f"the output must be an .xml file in a folder that exists, not '{output}'")
    if prefill and not static:
        raise InputError("--prefill needs --static: without it, a call takes any number of tokens")
    from clinfer.export.openvino import files, language
    from clinfer.frontends.checkpoints.loading import load
    from clinfer.llm.text.tokenizer import Tokenizer

    checkpoint = load(model)
    tokenizer, settings = Tokenizer(checkpoint.vocabulary()), checkpoint.settings
    context = min(context or (_STATIC_CONTEXT if static else _CONTEXT), settings.context)
    if static:
        counts = {output: 1, output.with_suffix(".prefill.xml"): prefill or min(_PREFILL, context)}
        models = {path: language.with_fixed_shapes(checkpoint, count, context) for path, count in counts.items()}
    else:
        models = {output: language.with_state(checkpoint)}
    weights, vocabulary = output.with_suffix(".bin"), output.with_suffix(".vocabulary.json")
    files.save(models, weights)
    described = {
        "pieces": [tokenizer.piece(token).decode("latin-1") for token in range(settings.vocabulary)],
        "start": tokenizer.with_start([]),
        "ends": sorted(tokenizer.vocabulary.ends),
        "prefix": " " if tokenizer.prefixes_space else "",
        "context": context,
    }
    try:
        vocabulary.write_text(json.dumps(described))
    except OSError as failure:
        raise InputError(f"cannot write '{vocabulary}': {failure.strerror}") from failure

    sizes = {str(path): path.stat().st_size for path in (*models, weights, vocabulary)}
    if as_json:
        print_json({"to": to, "files": sizes})
    else:
        say("\n".join(f"{size / 1e6:8.1f} MB  {path}" for path, size in sizes.items()))
