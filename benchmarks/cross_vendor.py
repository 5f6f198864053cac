"""Beside the other engines that run on any vendor's GPU, in fp32 and with NumPy arrays in and out."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime

from benchmarks import networks
from benchmarks.contenders import clinfer_both_ways
from benchmarks.harness import Contender, Row, race_variants
from benchmarks.zoo import normal, sentences
from clinfer.runtime.devices import Device


def webgpu(device: Device) -> Iterator[Row]:
    import onnxruntime_ep_webgpu as plugin

    onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
    for job, model, inputs in _resnets() + [
        (f"BERT-base, {batch}x128", networks.bert_base()[1], sentences(batch, 128)) for batch in (1, 32)
    ]:
        ours = clinfer_both_ways(model, inputs, device, in_numpy=True)
        yield from race_variants(f"{job}, NumPy", ours, _webgpu_model(model, inputs, plugin.get_ep_name()))


def tinygrad(device: Device) -> Iterator[Row]:
    """tinygrad takes the first OpenCL platform, which must be the device's."""
    for job, model, inputs in _resnets():
        ours = clinfer_both_ways(model, inputs, device, in_numpy=True)
        yield from race_variants(f"{job}, NumPy", ours, _tinygrad_model(model, inputs, device))


def _resnets() -> list[tuple[str, bytes, list[np.ndarray]]]:
    return [(f"ResNet-50, batch {batch}", networks.resnet50()[1], [normal(batch, 3, 224, 224)]) for batch in (1, 32)]


def _webgpu_model(model: bytes, inputs: Sequence[np.ndarray], provider: str) -> Contender:
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices([next(x for x in onnxruntime.get_ep_devices() if x.ep_name == provider)], {})
    session = onnxruntime.InferenceSession(model, options)
    if session.get_providers()[0] != provider:
        raise SystemExit(f"onnxruntime fell back to {session.get_providers()[0]}")
    feeds = dict(zip((each.name for each in session.get_inputs()), inputs, strict=True))
    return Contender("onnxruntime, WebGPU", lambda: session.run(None, feeds))


def _tinygrad_model(model: bytes, inputs: Sequence[np.ndarray], device: Device) -> Contender:
    import tinygrad as library
    from tinygrad.nn.onnx import OnnxRunner

    if (found := library.Device["CL"].device_name.strip()) != device.name:
        raise SystemExit(f"tinygrad chose {found}, not {device.name}")
    with TemporaryDirectory() as folder, library.Context(DEV="CL"):
        path = Path(folder) / "model.onnx"
        path.write_bytes(model)
        runner = OnnxRunner(path)
        replay = library.TinyJit(
            lambda *xs: [y.realize() for y in runner(dict(zip(runner.graph_inputs, xs, strict=True))).values()]
        )

        def run() -> list[np.ndarray]:
            return [y.numpy() for y in replay(*(library.Tensor(x, device="CL").realize() for x in inputs))]

        for _ in range(3):  # it records its kernels on the second call
            run()
    return Contender("tinygrad, OpenCL", run)
