"""`clinfer devices`"""

from dataclasses import asdict

from clinfer.cli.options import Json
from clinfer.cli.terminal import describe_device, print_json, print_table, say
from clinfer.runtime import devices as runtime


def devices(as_json: Json = False) -> None:
    """List the usable OpenCL devices, best first, and say why any other was rejected."""
    usable = runtime.devices()
    rejected = {device: why for device in runtime.candidates() if (why := runtime.rejection(device))}
    if as_json:
        listed = [{"index": each.index, **_identity(each), "limits": asdict(each.limits)} for each in usable]
        print_json({"devices": listed, "rejected": [_identity(d) | {"reason": why} for d, why in rejected.items()]})
    elif usable:
        rows = [
            (each.index, *_identity(each).values(), each.limits.compute_units, f"{each.limits.memory / 2**30:.1f}")
            for each in usable
        ]
        print_table(["index", "name", "kind", "platform", "driver", "units", "GiB"], rows, numeric=["units", "GiB"])
        for device, why in rejected.items():
            say(f"Rejected {describe_device(device)}: {why}")
    if not usable:
        raise runtime.no_device_error()


def _identity(device: runtime.Device) -> dict[str, str]:
    return {"name": device.name, "kind": device.kind, "platform": device.platform, "driver": device.driver}
