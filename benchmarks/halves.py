"""`precision="fp16"` beside PyTorch in fp16."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import onnx.parser
import torch

from benchmarks import networks
from benchmarks.contenders import clinfer_model, compiled, cuda_graph, has_cuda_peer
from benchmarks.harness import Row, check, medians
from benchmarks.zoo import normal, sentences
from clinfer.cli.check import REDUCED_TOLERANCE
from clinfer.runtime.devices import Device


def fp16(device: Device) -> Iterator[Row]:
    for batch in 1, 32:
        yield from race_in_halves(f"BERT-base, {batch}x128", *networks.bert_base(), sentences(batch, 128), device)
    inputs = list(normal(2, 4096, 4096).astype(np.float16))
    yield from race_in_halves("GEMM, 4096", networks.Function(torch.matmul), _product_of_halves(4096), inputs, device)


def _product_of_halves(side: int) -> bytes:
    square = f"float16[{side}, {side}]"
    text = f'<opset_import: ["" : 17]> product ({square} a, {square} b) => ({square} c) {{ c = MatMul(a, b) }}'
    return onnx.parser.parse_model(text).SerializeToString()


def race_in_halves(
    job: str, module: torch.nn.Module, model: bytes, inputs: Sequence[np.ndarray], device: Device
) -> list[Row]:
    """Each row's error is against PyTorch in fp32."""
    if not has_cuda_peer(device):
        return []
    job, ours = f"{job}, fp16", clinfer_model(model, inputs, device, precision="fp16")
    wide = [each.astype(np.float32) if each.dtype.kind == "f" else each for each in inputs]
    exact = replace(cuda_graph(module, wide), tolerance=REDUCED_TOLERANCE)
    error, peer = check(job, ours, exact), compiled(module, inputs, in_halves=True)
    return [Row(job, peer.name, *medians(ours, peer), error)]
