"""`clinfer devices --test`"""

import os
import platform
from dataclasses import asdict
from importlib.metadata import version
from typing import get_args

from clinfer.cli.terminal import describe_device, finite, print_json, say
from clinfer.codegen import capabilities, multiply
from clinfer.compiler import trials
from clinfer.errors import DeviceError
from clinfer.ir.dtypes import FLOAT32
from clinfer.runtime.devices import Device, target_for
from clinfer.self_test import checks
from clinfer.self_test.speeds import speeds


def report(device: Device, as_json: bool) -> None:
    """Each line is printed once it is known, so that a driver's crash leaves the report up to there."""
    facts, outcomes = _facts(device), []
    for name, fact in () if as_json else facts.items():
        say(f"{name + ':':13}{fact}")
    for each in checks.outcomes(device):
        outcomes.append(each)
        if not as_json:
            error = "" if each.error is None else f"error {each.error:.0e}"
            say(f"{'FAILED' if each.problem else 'ok':7}{each.name:26}{each.seconds:5.1f} s  {error}")
            if each.problem:
                say(f"       {each.problem}")
    figures = {}
    for name, figure, unit in () if any(each.problem for each in outcomes) else speeds(device):
        figures[f"{name}, {unit}"] = figure
        if not as_json:
            say(f"{name + ':':34}{figure:,.1f} {unit}")
    failed = sum(each.problem is not None for each in outcomes)
    if as_json:
        checked = [asdict(each) | {"error": each.error and finite(each.error)} for each in outcomes]
        print_json(facts | {"checks": checked, "speeds": figures})
    if failed:
        raise DeviceError(f"{failed} of {len(outcomes)} checks failed. Please paste this report into a bug report")
    if not as_json:
        say(f"All {len(outcomes)} checks passed.")


def _facts(device: Device) -> dict[str, str]:
    settings = ("CLINFER_AUTOTUNE", "CLINFER_LIMITS", "CLINFER_PORTABLE", "CLINFER_SCHEDULE")
    return {
        "software": ", ".join(f"{name} {version(name)}" for name in ("clinfer", "pyopencl", "numpy")),
        "system": f"Python {platform.python_version()} on {platform.platform()}",
        "device": describe_device(device),
        "driver": f"{device.driver}, {device.version}",
        "limits": ", ".join(f"{name}={int(limit)}" for name, limit in asdict(device.limits).items()),
        "fast paths": "; ".join(f"{kind}: {name}" for kind, name in _fast_paths(device).items()),
        "settings": " ".join(f"{name}={os.environ[name]}" for name in settings if name in os.environ) or "none",
    }


def _fast_paths(device: Device) -> dict[str, str]:
    trials.hold(uses := get_args(multiply.Use), device)
    target = target_for(device)
    found = {
        "sub-groups": None if target.is_cpu else capabilities.shuffle(target),
        "products of bytes": capabilities.dot(target),
        "halves": capabilities.halves(target),
        "order between work-groups": capabilities.fence(target),
        "warp groups": None if target.is_cpu else capabilities.warp_groups(target),
        "matrix instructions": (unit := multiply.offered_unit(target)),
    }
    names = {kind: each.name if each else "none" for kind, each in found.items()}
    if unit:
        won = [use for use in uses if multiply.matrix_unit(target, use)]
        won += ["fp32"] * (multiply.matrix_type(FLOAT32, False, target) is not None)
        names["matrix instructions"] += f", for {', '.join(won) or 'nothing, as they lost their trials'}"
    return names
