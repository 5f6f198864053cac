"""`clinfer generate`"""

from typing import Annotated

import typer

from clinfer.cli import options
from clinfer.cli.terminal import after_progress_bars, note_ending, piped_text, print_json, write_prose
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
    context: options.Context = None,
    quantize: options.Quantize = None,
    precision: options.Precision = None,
    device: options.DeviceNames = None,
    as_json: options.Json = False,
) -> None:
    """Continue a text with a language model."""
    sampling = options.sampling(temperature, top_k, top_p, min_p, repetition_penalty, seed)
    text = piped_text() if prompt == "-" else prompt
    with LanguageModel(model, device or None, context, quantize, precision or "fp16") as loaded:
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
        note_ending(reply.ending, max_tokens, loaded.context)
