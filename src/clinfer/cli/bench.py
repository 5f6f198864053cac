"""`clinfer bench`"""

import statistics
import time
from typing import Annotated

import typer

from clinfer.cli import feeds
from clinfer.cli.options import DeviceName, Inputs, Json, Model, Shapes
from clinfer.cli.terminal import describe_device, print_json, say
from clinfer.session import InferenceSession

_WARM_UP_RUNS = 3


def bench(
    model: Model,
    inputs: Inputs = None,
    shapes: Shapes = None,
    runs: Annotated[int, typer.Option("--runs", "-n", min=1, help="How many runs to time.")] = 20,
    device: DeviceName = None,
    as_json: Json = False,
) -> None:
    """Time a model, with NumPy arrays in and out."""
    start = time.perf_counter()
    session = InferenceSession(model, device=device)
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
