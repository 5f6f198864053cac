"""`clinfer tune`"""

import itertools
import time
from typing import Annotated

import typer

from clinfer import tuner
from clinfer.cli import feeds
from clinfer.cli.options import DeviceName, Inputs, Json, Precision, Quantize, Shapes
from clinfer.cli.terminal import describe_device, print_json, print_table, say
from clinfer.compiler import Draft
from clinfer.errors import InputError
from clinfer.frontends.checkpoints.loading import load, names_language_model
from clinfer.llm.engine import Engine
from clinfer.llm.sampling import Sampling
from clinfer.llm.shard import Record
from clinfer.runtime.devices import Device, choose, tuning_of
from clinfer.runtime.executable import Timing
from clinfer.runtime.progress import track
from clinfer.session import InferenceSession

_PROMPT, _CONTEXT = 512, 1024


def tune(
    model: Annotated[str, typer.Argument(help="An ONNX model or a language model.", show_default=False)],
    inputs: Inputs = None,
    shapes: Shapes = None,
    seconds: Annotated[float, typer.Option(min=0, help="Stop after about this long. A later run goes on.")] = 120,
    precision: Precision = None,
    quantize: Quantize = None,
    device: DeviceName = None,
    as_json: Json = False,
) -> None:
    """Find the fastest kernels for a model on this device. All later runs there use them."""
    chosen = choose(device)
    tuning_of(chosen).read()  # a file that cannot be read is reported now, not after the work
    drafts: dict[int, Draft] = {}
    if names_language_model(model):
        if inputs or shapes:
            raise InputError("--input and --shape are not for language models")
        timings = _language_model_timings(model, quantize, chosen, precision or "fp16", drafts)
    else:
        if quantize:
            raise InputError("--quantize is only for language models")
        session = InferenceSession(model, device=chosen, precision=precision or "fp32")
        session._drafts = drafts
        fed = feeds.gather(session, inputs, shapes)
        session.run(None, fed)
        timings = session._profile(fed)
    sites, deadline = tuner.sites_of(timings, drafts), time.monotonic() + seconds
    batches = tuner.batches(sites, chosen)
    for site, names in track(batches, "Tuning", len(batches)):
        if time.monotonic() >= deadline:
            break
        tuner.tune(site, names, chosen, deadline)
    _report(sites, chosen, as_json)


def _language_model_timings(
    model: str, quantize: str | None, device: Device, precision: str, drafts: dict[int, Draft]
) -> list[Timing]:
    """Of a long prompt and one more token."""
    engine = Engine(load(model, quantize), device, _CONTEXT, precision, Record(drafts))
    with engine.timed() as timings:
        list(itertools.islice(engine.tokens([0] * min(_PROMPT, engine.context - 1), Sampling()), 2))
    engine.close()
    return timings


def _report(sites: list[tuner.Site], device: Device, as_json: bool) -> None:
    tuning, untried = tuning_of(device), sum(len(names) for _, names in tuner.batches(sites, device))
    results, kernels = tuning.read(), []
    for site in sites:
        shares = results.get(site.choice.key, {})
        best = site.choice.best(shares)
        kernels.append((site.choice.key, site.launches, 1 / (shares.get(best) or 1), best))
    if as_json:
        described = [dict(zip(("kernel", "launches", "speed", "parameters"), each, strict=True)) for each in kernels]
        print_json({"device": device.name, "file": str(tuning.path), "untried": untried, "kernels": described})
        return
    if faster := [(key, launches, f"{speed:.2f}x", best) for key, launches, speed, best in kernels if speed > 1]:
        print_table(["kernel", "launches", "speed", "parameters"], faster, ["launches", "speed"])
    say(f"{len(faster)} of {len(kernels)} kinds of kernel beat their defaults on {describe_device(device)}")
    say(f"{untried} candidates are left; run this again to go on." if untried else "Every candidate has been tried.")
