"""How far fp32 products are from float64 ones: clinfer's default, its portable kernels, and PyTorch's."""

import numpy as np
import torch

from benchmarks.contenders import clinfer_both_ways, torch_eager
from benchmarks.networks import Function, export
from clinfer.cli.terminal import describe_device
from clinfer.runtime.devices import choose

_SIDE = 512

generator, device = np.random.default_rng(0), choose(None)
operands = {
    "normal": generator.standard_normal,
    "uniform on 0 to 1": generator.random,
    "normal times 2^-30 to 2^30": lambda shape: np.ldexp(
        generator.standard_normal(shape), generator.integers(-30, 31, shape)
    ),
}
print(describe_device(device))
print(f"{'operands':28} {'depth':>5} {'clinfer':>8} {'portable':>8} {'PyTorch':>8}")
for name, draw in operands.items():
    for depth in 16, 768, 8192:
        inputs = [draw(shape).astype(np.float32) for shape in ((_SIDE, depth), (depth, _SIDE))]
        wanted, model = np.matmul(*inputs, dtype=np.float64), export(Function(torch.matmul), inputs)
        contenders = *clinfer_both_ways(model, inputs, device).values(), torch_eager(torch.matmul, inputs, device)
        errors = [np.linalg.norm(each.to_numpy(each.run()[0]) - wanted) / np.linalg.norm(wanted) for each in contenders]
        print(f"{name:28} {depth:5}", *(f"{error:8.1e}" for error in errors))
