"""Kernels on their own. Each job yields the rows of its races."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch

from benchmarks.contenders import clinfer_model, clinfer_op, cuda_graph, has_cuda_peer, onnxruntime_model, torch_eager
from benchmarks.harness import Row, race
from benchmarks.models import race_model
from benchmarks.networks import Function, Lstm, export
from benchmarks.zoo import normal
from clinfer import ops
from clinfer.runtime.devices import Device


def gemm(device: Device) -> Iterator[Row]:
    size = 4096 if device.kind == "gpu" else 1024
    module, inputs = Function(torch.matmul), list(normal(2, size, size))
    yield from race_model(f"GEMM, {size}", module, export(module, inputs), inputs, device)


def strassen(device: Device) -> Iterator[Row]:
    sizes = (
        (2048, 4096, 6000, 8192, 16384) if device.limits.memory > 2**35 and device.kind == "gpu" else (1024, 2048, 4096)
    )
    for size in sizes:
        inputs = list(normal(2, size, size))
        plain = clinfer_op("clinfer, plain", ops.matmul, inputs, device)
        for depth in ("auto", 1, 2, 3) if size == sizes[-1] else ("auto",):
            ours = clinfer_op("clinfer", partial(ops.matmul, strassen=depth), inputs, device)
            others = [torch_eager(torch.matmul, inputs, device)] if size == sizes[-1] and depth in ("auto", 3) else []
            yield from race(f"Strassen, {size}, depth {depth}", ours, plain, *others)


def conv3d(device: Device) -> Iterator[Row]:
    torch.manual_seed(0)
    module, inputs = torch.nn.Conv3d(128, 128, 3, padding=1), [normal(1, 128, 16, 56, 56)]
    yield from race_model("Conv3d 128->128, 3x3x3 on 16x56x56", module, export(module, inputs), inputs, device)


def layouts(device: Device) -> Iterator[Row]:
    def blocked(x: torch.Tensor) -> torch.Tensor:
        return x.unflatten(1, (-1, 16)).movedim(2, -1).contiguous()

    def columns(x: torch.Tensor) -> torch.Tensor:
        return x.unfold(2, 3, 1).unfold(3, 3, 1).unfold(4, 3, 1).movedim(1, 4).flatten(4)

    for job, ours, theirs, shape in (
        ("reorder to nChw16c, 8x256x56x56", partial(ops.reorder, tag="nChw16c"), blocked, (8, 256, 56, 56)),
        ("im2col 3x3x3, 16 channels on 16x56x56", partial(ops.im2col, kernel_shape=3), columns, (1, 16, 16, 56, 56)),
    ):
        inputs = [normal(*shape)]
        yield from race(job, clinfer_op("clinfer", ours, inputs, device), torch_eager(theirs, inputs, device))


def lstm(device: Device) -> Iterator[Row]:
    for batch in (1, 16):
        torch.manual_seed(0)
        job, module, inputs = f"LSTM 512, 100 steps, batch {batch}", Lstm(512, 512), [normal(100, batch, 512)]
        model = export(module, inputs)
        yield from race_model(job, module, model, inputs, device, eager_too=True)
        in_bytes = replace(clinfer_model(model, inputs, device, quantize_rnn=True), tolerance=2e-2)
        yield from race(f"{job}, int8", in_bytes, replace(clinfer_model(model, inputs, device), name="clinfer, fp32"))


def topk(device: Device) -> Iterator[Row]:
    """The values alone are compared, since peers order ties as they please."""
    for rows, length, k in ((1, 151936, 50), (64, 151936, 50), (1, 2**24, 1024)):
        inputs, module = [normal(rows, length)], Function(lambda x, k=k: x.topk(k)[0])
        if has_cuda_peer(device):
            peers = [torch_eager(module.function, inputs, device), cuda_graph(module, inputs)]
        else:
            peers = [onnxruntime_model(export(module, inputs), inputs)]
        ours = clinfer_op("clinfer", lambda x, k=k: ops.topk(x, k)[0], inputs, device)
        yield from race(f"top-{k} of {rows}x{length}", ours, *peers)
    inputs = [normal(2**20)]
    peer = torch_eager(lambda x: x.sort(stable=True)[0], inputs, device)
    yield from race(f"sort, {2**20}", clinfer_op("clinfer", ops.sort, inputs, device), peer)
