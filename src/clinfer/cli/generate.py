"""`clinfer generate`"""

import sys
from dataclasses import asdict
from typing import Annotated

import typer

from clinfer.cli import options
from clinfer.cli.terminal import after_progress_bars, note, print_json, write_prose
from clinfer.errors import InputError
from clinfer.llm.model import LanguageModel
from clinfer.llm.sampling import Sampling


def generate(
    model: options.LanguageModelName,
    prompt: Annotated[str, typer.Argument(help="The text to continue; - reads standard input.", show_default=False)],
    max_tokens: options.MaxTokens = 256,
    temperature: options.Temperature = Sampling.temperature,
    top_k: options.TopK = Sampling.top_k,
    top_p: options.TopP = Sampling.top_p,
    min_p: options.MinP = Sampling.min_p,
    repetition_penalty: options.RepetitionPenalty = Sampling.repetition_penalty,
    seed: options.Seed = None,
    stop: options.Stops = None,
    context: options.Context = 4096,
    quantize: options.Quantize = None,
    precision: options.Precision = None,
    device: options.DeviceName = None,
    as_json: options.Json = False,
) -> None:
    """Continue a text with a language model."""
    sampling = asdict(Sampling(temperature, top_k, top_p, min_p, repetition_penalty, seed))
    text = _standard_input() if prompt == "-" else prompt
    with LanguageModel(model, device, context, quantize, precision or "fp16") as loaded:
        reply = loaded.generate(text, max_tokens, **sampling, stop=stop or ())
        if as_json:
            whole = "".join(reply)
            print_json(
                {"text": whole, "ending": reply.ending, "prompt_tokens": len(reply.prompt), "tokens": len(reply.ids)}
            )
            return
        try:
            for piece in after_progress_bars(reply):
                write_prose(piece)
        finally:
            write_prose("\n")
        if reply.ending == "context":
            note(f"The context of {loaded.context} tokens is full.")


def _standard_input() -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as failure:
        raise InputError(f"standard input must be UTF-8, and byte {failure.start} is not") from failure
