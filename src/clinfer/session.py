"""The public face of the engine for ONNX models."""

import itertools
import secrets
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np

from clinfer.calibration import rates_of
from clinfer.compiler import Observer
from clinfer.errors import Error, InputError
from clinfer.frontends.onnx.model import Model, Port, TensorInfo
from clinfer.frontends.onnx.nodes import ENTROPY
from clinfer.frontends.onnx.tensors import STRING
from clinfer.ir.dtypes import Array, from_numpy
from clinfer.running.data import Datum, is_text, on_device, on_host
from clinfer.running.runner import Record, Runner
from clinfer.runtime.devices import Device, choose
from clinfer.runtime.plan import Timing
from clinfer.runtime.sharing import SharedMemory
from clinfer.runtime.stats import Stats
from clinfer.runtime.target import as_precision
from clinfer.runtime.workspace import Tensor, Workspace, is_device_array

_MOST_RUNNERS = 16  # one for each set of outputs asked for; the one used longest ago makes room


class InferenceSession:
    """An ONNX model on an OpenCL device. Kernels are compiled at the first run, and serve later sizes too.

    `model` is a path, bytes, an `onnx.ModelProto` or "hf:owner/repo/path.onnx". `device` is "gpu", "cpu", an index or
    an element of `clinfer.devices()`, or part of a name. `precision` is the least that the caller accepts.
    `strassen` speeds up large matrix products, and `quantize_rnn` runs LSTMs and GRUs in int8; both change rounding.
    onnxruntime's options are accepted, and have no effect.
    """

    def __init__(
        self,
        model: Any,
        sess_options: object = None,
        providers: object = None,
        provider_options: object = None,
        *,
        device: Device | str | int | None = None,
        precision: str = "fp32",
        strassen: bool = False,
        quantize_rnn: bool = False,
    ) -> None:
        least = as_precision(precision)
        self._model = Model(model, quantize_rnn=quantize_rnn)
        self._workspace = Workspace(choose(device), least)
        self._rates = rates_of(self.device) if strassen else None
        self._runners: dict[tuple[tuple[str, ...], frozenset[str]], Runner] = {}
        self._lock = threading.Lock()  # a plan's arguments and the arena serve one run at a time
        self._last_run = Record()
        self._entropy = zip(itertools.repeat(secrets.randbits(63)), itertools.count())
        self._is_closed = False

    @property
    def device(self) -> Device:
        return self._workspace.device

    def get_inputs(self) -> list[TensorInfo]:
        return self._model.required_inputs

    def get_outputs(self) -> list[TensorInfo]:
        return list(self._model.outputs)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
        *,
        on_device: bool = False,
    ) -> list[Any]:
        """Computes the named tensors, or all outputs for None. Any tensor that the model names may be asked for.

        With `on_device`, the results are pyopencl arrays on `device.queue`, which may still be at work on them.
        Inputs may be NumPy or pyopencl arrays either way.
        """
        with self._using(output_names, input_feed) as (runner, feeds):
            self._last_run = Record()
            if on_device or not self.device.shares_memory:
                return [self._result(each, on_device) for each in runner.run(feeds, self._last_run)]
            with SharedMemory(self._workspace) as shared:
                feeds = {
                    name: shared.borrow(x) if isinstance(x, np.ndarray) and not is_text(x) else x
                    for name, x in feeds.items()
                }
                record = Record(shared=shared)
                results = runner.run(feeds, record)
                self._last_run = replace(record, shared=None)
                return [shared.take(x) if isinstance(x, Tensor) else self._result(x, False) for x in results]

    def _result(self, datum: Datum, stays: bool) -> Any:
        if datum is None or isinstance(datum, list):
            return datum and [self._result(each, stays) for each in datum]
        if stays and not is_text(datum):
            return self._workspace.as_array(on_device(datum, self._workspace))
        array = on_host(datum, self._workspace)
        return array if isinstance(datum, Tensor) else array.copy()  # it may be a weight, or the caller's own input

    def stats(self) -> Stats:
        with self._lock:
            last, workspace = self._last_run, self._workspace
            return Stats(workspace.builds, last.launches, list(last.host_ops), workspace.device_bytes)

    def close(self) -> None:
        """Frees the model's memory, on the device and on the host."""
        with self._lock:
            self._is_closed = True
            self._runners.clear()
            self._model.weights.update(dict.fromkeys(self._model.weights, np.empty(0)))
            self._workspace.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _profile(self, input_feed: Mapping[str, Any]) -> list[Timing]:
        timings: list[Timing] = []
        with self._using(None, input_feed) as (runner, feeds), self._workspace.timed():
            runner.run(feeds, Record(timings=timings))
        return timings

    def _explain(self, input_feed: Mapping[str, Any], observe: Observer) -> None:
        with self._using(None, input_feed) as (runner, feeds):
            runner.run(feeds, Record(observe=observe))

    @contextmanager
    def _using(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]
    ) -> Iterator[tuple[Runner, dict[str, Datum]]]:
        if isinstance(output_names, str) or not isinstance(input_feed, Mapping):
            raise InputError("run takes a list of output names or None, and then a dict of inputs by name")
        with self._workspace, self._lock:
            if self._is_closed:
                raise Error("the session is closed")
            feeds = self._checked(input_feed)
            names = tuple(output_names or (output.name for output in self._model.outputs))
            key = names, frozenset(feeds)
            self._runners[key] = (
                self._runners.pop(key)
                if key in self._runners
                else Runner(self._model, names, self._workspace, self._rates)
            )
            if len(self._runners) > _MOST_RUNNERS:
                del self._runners[next(iter(self._runners))]
            yield self._runners[key], feeds | {ENTROPY: np.array(next(self._entropy), np.uint64)}

    def _checked(self, input_feed: Mapping[str, Any]) -> dict[str, Datum]:
        ports = self._model.inputs
        input_feed = {**{name: None for name, port in ports.items() if port.is_optional}, **input_feed}
        unknown = [name for name in input_feed if name not in ports]
        missing = [name for name in ports if name not in input_feed and name not in self._model.weights]
        if unknown or missing:
            problem = (
                f"the model has no input named {unknown[0]!r}" if unknown else f"the input {missing[0]!r} is missing"
            )
            raise InputError(f"{problem}; its inputs are {', '.join(repr(each.name) for each in self.get_inputs())}")
        return {name: self._checked_input(ports[name], given) for name, given in input_feed.items()}

    def _checked_input(self, port: Port, given: Any) -> Datum:
        if given is None and port.is_optional:
            return None
        if port.is_sequence and not isinstance(given, list | tuple):
            raise InputError(f"the input {port.info.name!r} is a sequence, and must be a list of arrays")
        return (
            [self._checked_tensor(port, each) for each in given]
            if port.is_sequence
            else self._checked_tensor(port, given)
        )

    def _checked_tensor(self, port: Port, given: Any) -> Array | Tensor:
        name, wanted = port.info.name, port.info.shape
        wanted_type = "strings" if port.dtype == STRING else port.dtype
        try:
            tensor = self._workspace.adopt(given) if is_device_array(given) else _as_array(given, port)
        except (InputError, OverflowError, TypeError, ValueError) as failure:
            raise InputError(f"the input {name!r} cannot be read as {wanted_type}: {failure}") from failure
        if tensor.dtype != port.dtype:
            raise InputError(f"the input {name!r} has dtype {tensor.dtype}, but the model expects {wanted_type}")
        sizes = zip(wanted, tensor.shape, strict=False)
        fits = len(wanted) == len(tensor.shape) and all(a == b or not isinstance(a, int) for a, b in sizes)
        if port.has_shape and not fits:
            raise InputError(f"the input {name!r} has shape {list(tensor.shape)}, but the model expects {wanted}")
        return tensor


def _as_array(given: Any, port: Port) -> Array:
    """Python's own numbers and lists take the input's type; an array keeps its own."""
    if port.dtype == STRING:
        return _as_text(np.asarray(given, STRING))
    array = np.asarray(given)
    if hasattr(given, "dtype"):
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    if array.size and (
        array.dtype.kind not in "biuf" or (array.dtype.kind == "f" and from_numpy(port.dtype).kind != "f")
    ):
        raise TypeError(f"it holds {array.dtype}")
    return np.asarray(given, port.dtype)


def _as_text(array: Array) -> Array:
    if not all(isinstance(each, str | bytes) for each in array.flat):
        raise TypeError("it holds something else")
    texts = [each.decode() if isinstance(each, bytes) else str(each) for each in array.flat]
    return np.array(texts, STRING).reshape(array.shape)
