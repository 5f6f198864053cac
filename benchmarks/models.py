"""Whole models. Each job yields the rows of its races."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from benchmarks import graphs, networks
from benchmarks.contenders import (
    clinfer_both_ways,
    clinfer_model,
    compiled,
    cuda_graph,
    has_cuda_peer,
    onnxruntime_model,
    openvino_model,
    torch_eager,
)
from benchmarks.harness import Row, check, race, race_variants
from benchmarks.zoo import MODELS, normal, sentences
from clinfer.runtime.devices import Device


def race_model(
    job: str,
    module: torch.nn.Module,
    model: bytes,
    inputs: Sequence[np.ndarray],
    device: Device,
    eager_too: bool = False,
) -> list[Row]:
    """Against PyTorch where it has the GPU, else onnxruntime and OpenVINO. onnxruntime checks the outputs always."""
    peer = onnxruntime_model(model, inputs)
    if not has_cuda_peer(device):
        return race(job, clinfer_model(model, inputs, device), peer, openvino_model(model, inputs))
    ways = clinfer_both_ways(model, inputs, device)
    check(job, ways[""], peer)
    if eager_too:
        return race(job, ways[""], cuda_graph(module, inputs), torch_eager(module, inputs, device))
    return race_variants(job, ways, compiled(module, inputs))


def resnet50(device: Device) -> Iterator[Row]:
    for batch in (1, 32) if device.kind == "gpu" else (1,):
        yield from race_model(f"ResNet-50, batch {batch}", *networks.resnet50(), [normal(batch, 3, 224, 224)], device)


def bert(device: Device) -> Iterator[Row]:
    for batch in (1, 32) if device.kind == "gpu" else (1,):
        yield from race_model(f"BERT-base, {batch}x128", *networks.bert_base(), sentences(batch, 128), device)


def minilm(device: Device) -> Iterator[Row]:
    for batch in (1, 16):
        model, inputs = MODELS["minilm"].path(), sentences(batch, 128)
        peers = onnxruntime_model(model, inputs), openvino_model(model, inputs)
        yield from race(f"MiniLM, {batch}x128", clinfer_model(model, inputs, device), *peers)


def r3d_18(device: Device) -> Iterator[Row]:
    yield from race_model("R3D-18, 16x112x112", *networks.r3d_18(), [normal(1, 3, 16, 112, 112)], device)


def trees(device: Device) -> Iterator[Row]:
    """Random ones, as deep as boosting makes them, and as a random forest does."""
    x = np.random.default_rng(0).standard_normal((10_000, 30), np.float32)
    for leaves in 32, 1024:
        model = graphs.forest(500, leaves, x.shape[1])
        ours, peer = clinfer_model(model, [x], device, in_numpy=True), onnxruntime_model(model, [x])
        yield from race(f"500 trees of {leaves} leaves, 10,000 rows", ours, peer)
