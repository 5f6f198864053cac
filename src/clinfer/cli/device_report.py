"""`clinfer devices --test`"""

import os
import platform
from dataclasses import asdict
from importlib.metadata import version

from clinfer import self_test
from clinfer.cli.terminal import describe_device, finite, print_json, say
from clinfer.codegen import multiply
from clinfer.errors import DeviceError
from clinfer.ir.dtypes import FLOAT32
from clinfer.runtime.devices import Device, target_for


def report(device: Device, as_json: bool) -> None:
    """Each line is printed once it is known, so that a driver's crash leaves the report up to there."""
    facts, outcomes = _facts(device), []
    for name, fact in () if as_json else facts.items():
        say(f"{name + ':':13}{fact}")
    for each in self_test.outcomes(device):
        outcomes.append(each)
        if not as_json:
            error = "" if each.error is None else f"error {each.error:.0e}"
            say(f"{'FAILED' if each.problem else 'ok':7}{each.name:24}{each.seconds:5.1f} s  {error}")
            if each.problem:
                say(f"       {each.problem}")
    failed = sum(each.problem is not None for each in outcomes)
    if as_json:
        print_json(facts | {"checks": [asdict(x) | {"error": x.error and finite(x.error)} for x in outcomes]})
    if failed:
        raise DeviceError(f"{failed} of {len(outcomes)} checks failed. Please paste this report into a bug report")
    if not as_json:
        say(f"All {len(outcomes)} checks passed.")


def _facts(device: Device) -> dict[str, str]:
    target = target_for(device)
    matrices = "yes" if multiply.has_matrix_instructions(target) else "no"
    matrices += " (for fp32 too)" * (multiply.matrix_type(FLOAT32, False, target) is not None)
    settings = ("CLINFER_LIMITS", "CLINFER_PORTABLE", "CLINFER_SCHEDULE")
    return {
        "software": ", ".join(f"{name} {version(name)}" for name in ("clinfer", "pyopencl", "numpy")),
        "system": f"Python {platform.python_version()} on {platform.platform()}",
        "device": describe_device(device),
        "driver": f"{device.driver}, {device.version}",
        "limits": ", ".join(f"{name}={int(limit)}" for name, limit in asdict(device.limits).items()),
        "fast paths": f"matrix instructions: {matrices}, products of bytes: by {multiply.way_to_dot(target)}",
        "settings": " ".join(f"{name}={os.environ[name]}" for name in settings if name in os.environ) or "none",
    }
