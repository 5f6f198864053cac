"""clinfer and its peers, each set up to do one job again and again."""

import copy
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np
import onnxruntime
import pyopencl.array
import torch
from torch.fx.experimental.optimization import fuse

import clinfer
from benchmarks.harness import Contender
from clinfer.runtime.devices import Device

onnxruntime.set_default_logger_severity(3)
torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
torch.backends.cudnn.benchmark = True
torch.set_grad_enabled(False)


def has_cuda_peer(device: Device) -> bool:
    return device.kind == "gpu" and torch.cuda.is_available()


def on_device(
    name: str, function: Callable[..., Sequence[Any]], inputs: Sequence[np.ndarray], device: Device
) -> Contender:
    """A function of pyopencl arrays."""
    arrays = [pyopencl.array.to_device(device.queue, each) for each in inputs]

    def run() -> Sequence[Any]:
        outputs = function(*arrays)
        device.queue.finish()
        return outputs

    return Contender(name, run, lambda array: array.get())


@contextmanager
def portable() -> Iterator[None]:
    """Kernels that are made meanwhile use no vendor's instructions."""
    with mock.patch.dict(os.environ, CLINFER_PORTABLE="1"):
        yield


def clinfer_model(
    model: Any, inputs: Sequence[np.ndarray], device: Device, *, in_numpy: bool = False, **options: Any
) -> Contender:
    """Inputs and outputs stay on the device where PyTorch's would."""
    session = clinfer.InferenceSession(model, device=device, **options)
    names, stays = [each.name for each in session.get_inputs()], has_cuda_peer(device) and not in_numpy

    def run(*arrays: Any) -> Sequence[Any]:
        return session.run(None, dict(zip(names, arrays, strict=True)), on_device=stays)

    return on_device("clinfer", run, inputs, device) if stays else Contender("clinfer", lambda: run(*inputs))


def clinfer_both_ways(model: Any, inputs: Sequence[np.ndarray], device: Device, **options: Any) -> dict[str, Contender]:
    """With the vendor's instructions and without, by the ends of their jobs' names."""
    with portable():
        plain = clinfer_model(model, inputs, device, **options)
        plain.run()
    return {"": clinfer_model(model, inputs, device, **options), ", portable": plain}


def onnxruntime_model(model: Any, inputs: Sequence[np.ndarray], is_exact: bool = False) -> Contender:
    """Unless it `is_exact`, its products of bytes saturate on CPUs without VNNI."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", str(int(is_exact)))
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    feeds = dict(zip((each.name for each in session.get_inputs()), inputs, strict=True))
    return Contender("onnxruntime, CPU", lambda: session.run(None, feeds))


def openvino_model(model: Any, inputs: Sequence[np.ndarray]) -> Contender:
    from clinfer.export.openvino.library import ov  # with no telemetry

    core = ov.Core()
    read = core.read_model(model if isinstance(model, bytes) else str(model))
    request = core.compile_model(read, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
    return Contender("OpenVINO, CPU", lambda: request.infer(list(inputs), share_inputs=True).to_tuple())


def clinfer_op(name: str, function: Callable[..., Any], inputs: Sequence[np.ndarray], device: Device) -> Contender:
    return on_device(name, lambda *arrays: [function(*arrays)], inputs, device)


def torch_eager(function: Callable[..., torch.Tensor], inputs: Sequence[np.ndarray], device: Device) -> Contender:
    is_cuda = has_cuda_peer(device)
    tensors = [torch.from_numpy(each).to("cuda" if is_cuda else "cpu") for each in inputs]

    def run() -> Sequence[Any]:
        output = function(*tensors)
        if is_cuda:
            torch.cuda.synchronize()
        return [output]

    return Contender("PyTorch, eager" if is_cuda else "PyTorch, CPU", run, lambda tensor: tensor.cpu().numpy())


def compiled(module: torch.nn.Module, inputs: Sequence[np.ndarray], *, in_halves: bool = False) -> Contender:
    """PyTorch as a careful user runs it: batch norms folded, halves channels-last, and compiled, in a CUDA graph."""
    module = copy.deepcopy(module).eval()
    if any(isinstance(each, torch.nn.BatchNorm2d | torch.nn.BatchNorm3d) for each in module.modules()):
        module = fuse(module)
    if in_halves:
        module = module.half().to(memory_format=torch.channels_last)
        inputs = [each.astype(np.float16) if each.dtype.kind == "f" else each for each in inputs]
    torch.compiler.reset()
    return replace(cuda_graph(torch.compile(module.cuda(), dynamic=False), inputs), name="torch.compile")


def cuda_graph(function: Callable[..., Any], inputs: Sequence[np.ndarray]) -> Contender:
    """PyTorch with no launch overhead, and with TF32 off."""
    tensors, graph, stream = (
        [torch.from_numpy(each).cuda() for each in inputs],
        torch.cuda.CUDAGraph(),
        torch.cuda.Stream(),
    )
    if isinstance(function, torch.nn.Module):
        function.cuda()
    torch.cuda.synchronize()
    with torch.no_grad():
        with torch.cuda.stream(stream):
            for _ in range(3):
                function(*tensors)
        with torch.cuda.graph(graph):
            outputs = function(*tensors)

    def run(_kept_alive: object = (function, tensors)) -> Sequence[Any]:
        graph.replay()
        torch.cuda.synchronize()
        return outputs if isinstance(outputs, tuple) else [outputs]

    return Contender("PyTorch, CUDA graph", run, lambda tensor: tensor.cpu().numpy())
