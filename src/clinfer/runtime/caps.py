"""CLINFER_LIMITS, which makes a device claim no more than a smaller one would."""

import os
import re
from dataclasses import replace

from clinfer.errors import InputError
from clinfer.runtime.target import Limits

_LEAST = {
    "compute_units": 1, "work_group_size": 1, "local_memory": 2**14, "memory": 1, "largest_buffer": 2**16,
    "float_lanes": 1, "has_float64": 0,
}  # fmt: skip
_UNITS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30}


def capped(limits: Limits) -> Limits:
    for setting in os.environ.get("CLINFER_LIMITS", "").replace(",", " ").split():
        found = re.fullmatch(r"(\w+)=([0-9]{1,18})([KMG]?)", setting)
        if not found or found[1] not in _LEAST:
            raise InputError(
                f"CLINFER_LIMITS has {setting!r}, but takes settings such as local_memory=16K, of {', '.join(_LEAST)}"
            )
        name, most = found[1], int(found[2]) * _UNITS[found[3]]
        if most < _LEAST[name]:
            raise InputError(f"CLINFER_LIMITS has {setting!r}, but {name} must be at least {_LEAST[name]}")
        own = getattr(limits, name)
        limits = replace(limits, **{name: type(own)(min(own, most))})
    return limits
