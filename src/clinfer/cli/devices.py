"""`clinfer devices`"""

from dataclasses import asdict
from typing import Annotated

import typer

from clinfer.cli import device_report
from clinfer.cli.options import DeviceName, Json
from clinfer.cli.terminal import describe_device, print_json, print_table, say
from clinfer.runtime import devices as runtime

Test = Annotated[bool, typer.Option("--test", help="Check each family of kernels on one device, and print a report.")]


def devices(as_json: Json = False, test: Test = False, device: DeviceName = None) -> None:
    """List the usable OpenCL devices, best first, and say why any other was rejected."""
    if test:
        device_report.report(runtime.choose(device), as_json)
        return
    usable = runtime.devices() if device is None else [runtime.choose(device)]
    rejected = {each: why for each in runtime.candidates() if (why := runtime.rejection(each))}
    if as_json:
        listed = [{"index": each.index, **_identity(each), "limits": asdict(each.limits)} for each in usable]
        print_json({"devices": listed, "rejected": [_identity(d) | {"reason": why} for d, why in rejected.items()]})
    elif usable:
        rows = [
            (each.index, *_identity(each).values(), each.limits.compute_units, f"{each.limits.memory / 2**30:.1f}")
            for each in usable
        ]
        print_table(["index", "name", "kind", "platform", "driver", "units", "GiB"], rows, numeric=["units", "GiB"])
        for each, why in rejected.items():
            say(f"Rejected {describe_device(each)}: {why}")
    if not usable:
        raise runtime.no_device_error()


def _identity(device: runtime.Device) -> dict[str, str]:
    return {"name": device.name, "kind": device.kind, "platform": device.platform, "driver": device.driver}
