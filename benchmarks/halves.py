"""`precision="fp16"` beside PyTorch in fp16, with the device's matrix instructions and without."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import onnx.parser
import torch

from benchmarks import networks
from benchmarks.contenders import clinfer_both_ways, cuda_graph, has_cuda_peer
from benchmarks.harness import Row, check, race_variants
from benchmarks.zoo import normal, sentences
from clinfer.cli.check import REDUCED_TOLERANCE
from clinfer.runtime.devices import Device


def fp16(device: Device) -> Iterator[Row]:
    if not has_cuda_peer(device):
        return
    for batch in 1, 32:
        yield from _race(f"ResNet-50, batch {batch}", *networks.resnet50(), [normal(batch, 3, 224, 224)], device)
    for batch in 1, 32:
        yield from _race(f"BERT-base, {batch}x128", *networks.bert_base(), sentences(batch, 128), device)
    inputs = list(normal(2, 4096, 4096).astype(np.float16))
    yield from _race("GEMM, 4096", networks.Function(torch.matmul), _product_of_halves(4096), inputs, device)


def _product_of_halves(side: int) -> bytes:
    square = f"float16[{side}, {side}]"
    text = f'<opset_import: ["" : 17]> product ({square} a, {square} b) => ({square} c) {{ c = MatMul(a, b) }}'
    return onnx.parser.parse_model(text).SerializeToString()


def _race(job: str, module: torch.nn.Module, model: bytes, inputs: Sequence[np.ndarray], device: Device) -> list[Row]:
    """Each row's error is against PyTorch in fp32."""
    job, variants = f"{job}, fp16", clinfer_both_ways(model, inputs, device, precision="fp16")
    exact = replace(cuda_graph(module, _as(np.float32, inputs)), tolerance=REDUCED_TOLERANCE)
    errors = [check(job, each, exact) for each in variants.values()]
    halved = copy.deepcopy(module).half().to(memory_format=torch.channels_last)  # its fastest convolutions
    peer = replace(cuda_graph(halved, _as(np.float16, inputs)), tolerance=REDUCED_TOLERANCE)
    return [replace(row, error=error) for row, error in zip(race_variants(job, variants, peer), errors, strict=True)]


def _as(dtype: type, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [each.astype(dtype) if each.dtype.kind == "f" else each for each in inputs]
