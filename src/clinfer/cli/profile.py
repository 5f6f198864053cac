"""`clinfer profile`"""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from clinfer.cli import arrays, feeds
from clinfer.cli.options import DeviceName, Inputs, Json, Model, Precision, Shapes
from clinfer.cli.terminal import describe_device, print_json, print_table, say
from clinfer.runtime.executable import Timing
from clinfer.session import InferenceSession


def profile(
    model: Model,
    inputs: Inputs = None,
    shapes: Shapes = None,
    runs: Annotated[int, typer.Option("--runs", "-n", min=1, help="Each time is the median of this many.")] = 5,
    trace: Annotated[Path | None, typer.Option(help="Write the last run as a JSON trace that Perfetto opens.")] = None,
    precision: Precision = None,
    device: DeviceName = None,
    as_json: Json = False,
) -> None:
    """Time each kernel of a model, and name the nodes that it computes."""
    session = InferenceSession(model, device=device, precision=precision or "fp32")
    fed = feeds.gather(session, inputs, shapes)
    session.run(None, fed)
    timed = [session._profile(fed) for _ in range(runs)]
    kernels = [_summary(repeats) for repeats in zip(*timed, strict=True)]
    total = sum(kernel["ms"] for kernel in kernels)
    if trace:
        with arrays.replacing(trace) as draft:
            draft.write_text(json.dumps(_trace(timed[-1], session.device.name)))

    if as_json:
        print_json({"device": session.device.name, "total_ms": total, "kernels": kernels})
        return
    rows = [
        (
            number,
            f"{kernel['ms']:.3f}",
            f"{100 * kernel['ms'] / total:.1f}",
            f"{kernel['gflop_per_s']:.1f}",
            f"{kernel['gb_per_s']:.1f}",
            f"{kernel['kernel']}: {kernel['schedule']}",
            ", ".join(kernel["nodes"][:2]) + f" and {len(kernel['nodes']) - 2} more" * (len(kernel["nodes"]) > 2),
        )
        for number, kernel in enumerate(kernels)
    ]
    numeric = ["#", "ms", "%", "GFLOP/s", "GB/s"]
    print_table([*numeric, "kernel", "nodes"], rows, numeric)
    say(f"{total:.3f} ms in {len(kernels)} launches on {describe_device(session.device)}")


def _summary(repeats: Sequence[Timing]) -> dict[str, Any]:
    timing, nanoseconds = repeats[0], max(statistics.median(each.end - each.start for each in repeats), 1)
    return {
        "kernel": timing.kernel.name,
        "schedule": timing.kernel.schedule,
        "nodes": timing.kernel.origins,
        "ms": nanoseconds / 1e6,
        "gflop_per_s": timing.operations / nanoseconds,
        "gb_per_s": timing.bytes_moved / nanoseconds,
    }


def _trace(timings: Sequence[Timing], device: str) -> dict[str, Any]:
    """The Trace Event format, which counts in microseconds."""
    events = [
        {
            "name": next(iter(timing.kernel.origins), timing.kernel.name),
            "cat": timing.kernel.name,
            "ph": "X",
            "ts": (timing.start - timings[0].start) / 1e3,
            "dur": (timing.end - timing.start) / 1e3,
            "pid": 1,
            "tid": 1,
            "args": _summary([timing]),
        }
        for timing in timings
    ]
    return {"traceEvents": [{"name": "process_name", "ph": "M", "pid": 1, "args": {"name": device}}, *events]}
