"""Opens a model on the devices that were asked for, or else on as many as it needs."""

import os
import warnings
from collections.abc import Sequence
from typing import TypeAlias

from clinfer.errors import InputError
from clinfer.frontends.checkpoints.checkpoint import Checkpoint
from clinfer.frontends.checkpoints.loading import load
from clinfer.llm.engine import Engine
from clinfer.llm.placement import TooLargeError
from clinfer.runtime.devices import Device, choose, helpers_of

Devices: TypeAlias = Device | str | int | Sequence[Device | str | int] | None


def start(
    model: str | os.PathLike[str], device: Devices, context: int | None, quantize: str | None, precision: str
) -> tuple[Checkpoint, Engine]:
    devices = [
        choose(each) for each in ([device] if isinstance(device, str) or not isinstance(device, Sequence) else device)
    ]
    if not devices or len(set(devices)) < len(devices):
        raise InputError(f"device must name at least one device, and none twice, but is {device!r:.80}")
    checkpoint = load(model, quantize)
    try:
        return checkpoint, Engine(checkpoint, devices, context, precision)
    except TooLargeError:
        if device is not None or os.environ.get("CLINFER_DEVICE") or not (others := helpers_of(devices[0])):
            raise
    engine = Engine(checkpoint, [*devices, *others], context, precision)
    names = " and ".join(f"{each.name} ({each.platform})" for each in engine.devices)
    warnings.warn(f"'{checkpoint.name}' does not fit the best device, so it is spread over {names}", stacklevel=3)
    return checkpoint, engine
