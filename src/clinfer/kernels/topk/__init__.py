"""Top-k and sorting by radix.

Each element becomes an unsigned key whose ascending order is the wanted one. The k-th key is found by radix select,
and only the elements up to it are sorted. The values returned are read from the input at the end, so they keep their
own bits.
"""

from clinfer.kernels.group import Group
from clinfer.kernels.launch import Launch
from clinfer.kernels.topk import cpu, gpu
from clinfer.runtime.target import Target


def emit(group: Group, target: Target) -> list[Launch]:
    return [cpu.emit(group, target)] if target.is_cpu else gpu.emit(group, target)
