"""The jobs, by name. Each yields the rows of its races."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from benchmarks import networks
from benchmarks.contenders import clinfer_model, cuda_graph, has_cuda_peer, onnxruntime_model
from benchmarks.harness import Row, race
from benchmarks.networks import normal, sentences
from clinfer.runtime.devices import Device


def _race_model(
    job: str, module: torch.nn.Module, model: bytes, inputs: Sequence[np.ndarray], device: Device
) -> list[Row]:
    peer = cuda_graph(module, inputs) if has_cuda_peer(device) else onnxruntime_model(model, inputs)
    return race(job, clinfer_model(model, inputs, device), peer)


def resnet50(device: Device) -> Iterator[Row]:
    for batch in (1, 32) if device.kind == "gpu" else (1,):
        yield from _race_model(f"ResNet-50, batch {batch}", *networks.resnet50(), [normal(batch, 3, 224, 224)], device)


def bert(device: Device) -> Iterator[Row]:
    for batch in (1, 32) if device.kind == "gpu" else (1,):
        yield from _race_model(f"BERT-base, {batch}x128", *networks.bert_base(), sentences(batch, 128), device)


def minilm(device: Device) -> Iterator[Row]:
    for batch in (1, 16):
        model, inputs = networks.minilm(), sentences(batch, 128)
        yield from race(f"MiniLM, {batch}x128", clinfer_model(model, inputs, device), onnxruntime_model(model, inputs))


class _Product(torch.nn.Module):
    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return a @ b


def gemm(device: Device) -> Iterator[Row]:
    size = 4096 if device.kind == "gpu" else 1024
    inputs = list(normal(2, size, size))
    yield from _race_model(f"GEMM, {size}", _Product(), networks.export(_Product(), inputs), inputs, device)


JOBS: dict[str, Callable[[Device], Iterator[Row]]] = {job.__name__: job for job in (resnet50, bert, minilm, gemm)}
NEED_DOWNLOAD = {"minilm"}
