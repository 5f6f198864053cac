"""`clinfer bench`"""

import statistics
import time
from typing import Annotated

import typer

from clinfer.cli import feeds
from clinfer.cli.options import DeviceNames, Inputs, Json, Precision, Quantize, Shapes
from clinfer.cli.terminal import describe_device, print_json, say
from clinfer.cli.token_rates import bench_language_model
from clinfer.errors import InputError
from clinfer.frontends.checkpoints.loading import names_language_model
from clinfer.llm import starting
from clinfer.session import InferenceSession

_WARM_UP_RUNS = 3


def bench(
    model: Annotated[str, typer.Argument(help="An ONNX model or a language model.", show_default=False)],
    inputs: Inputs = None,
    shapes: Shapes = None,
    runs: Annotated[
        int | None, typer.Option("--runs", "-n", min=1, help="How many runs to time: 20, or 3 for a language model.")
    ] = None,
    prefill: Annotated[int, typer.Option(min=1, help="A language model's prompt, in tokens.")] = 256,
    decode: Annotated[int, typer.Option(min=1, help="How many tokens a language model adds to it.")] = 64,
    quantize: Quantize = None,
    precision: Precision = None,
    device: DeviceNames = None,
    as_json: Json = False,
) -> None:
    """Time an ONNX model with NumPy arrays in and out, or a language model in tokens a second."""
    if names_language_model(model):
        if inputs or shapes:
            raise InputError("a language model takes --prefill and --decode, not --input or --shape")
        _, engine = starting.start(model, device or None, prefill + decode, quantize, precision or "fp16")
        bench_language_model(engine, prefill, decode, runs or 3, as_json)
        return
    if quantize or len(device or ()) > 1:
        raise InputError(f"{'--quantize' if quantize else 'a second --device'} is only for language models")
    runs = runs or 20
    start = time.perf_counter()
    session = InferenceSession(model, device=device[0] if device else None, precision=precision or "fp32")
    fed = feeds.gather(session, inputs, shapes)
    session.run(None, fed)
    first_answer = time.perf_counter() - start

    times = []
    for _ in range(_WARM_UP_RUNS + runs):
        start = time.perf_counter()
        session.run(None, fed)
        times.append(1e3 * (time.perf_counter() - start))
    times, stats = times[_WARM_UP_RUNS:], session.stats()
    median = statistics.median(times)

    if as_json:
        print_json(
            {
                "device": session.device.name,
                "runs": runs,
                "median_ms": median,
                "min_ms": min(times),
                "max_ms": max(times),
                "first_answer_s": first_answer,
                "launches": stats.launches,
                "device_bytes": stats.device_bytes,
            }
        )
        return
    say(f"{median:.3f} ms on {describe_device(session.device)}")
    say(f"That is the median of {runs} runs, which took from {min(times):.3f} to {max(times):.3f} ms.")
    say(f"The first answer came after {first_answer:.1f} s.")
    say(f"A run is {stats.launches} launches, and the model holds {stats.device_bytes / 1e6:.1f} MB on the device.")
