"""Neighbouring launches as one, where a launch can cost more than a kernel and work-groups may wait for each other."""

from collections.abc import Sequence

from clinfer.codegen import capabilities
from clinfer.kernels.chain import cpu, gpu
from clinfer.kernels.launch import Launch
from clinfer.runtime.target import Target


def join(launches: Sequence[Launch], target: Target) -> list[Launch]:
    if not capabilities.fence(target):
        return list(launches)
    return cpu.join(launches, target) if target.is_cpu else gpu.join(launches, target)
