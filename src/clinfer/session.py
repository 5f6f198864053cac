"""The public face of the engine for ONNX models."""

import itertools
import secrets
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, Self

import numpy as np

from clinfer.calibration import rates_of
from clinfer.compiler import Draft, Observer, Plans
from clinfer.errors import Error, InputError, ModelError
from clinfer.frontends.onnx.metadata import ModelMetadata
from clinfer.frontends.onnx.model import Model, TensorInfo
from clinfer.frontends.onnx.nodes import ENTROPY
from clinfer.frontends.onnx.origin import Origin
from clinfer.frontends.onnx.running.binding import Binding
from clinfer.frontends.onnx.running.data import Datum, is_text, on_device, on_host
from clinfer.frontends.onnx.running.feeds import checked
from clinfer.frontends.onnx.running.replay import Replay, replay_of
from clinfer.frontends.onnx.running.runner import Record, Runner
from clinfer.frontends.onnx.running.trace import Segment
from clinfer.frontends.pickling import Reopening
from clinfer.ir.dtypes import Array
from clinfer.ir.recent import Recent
from clinfer.runtime.devices import Device, choose, wish
from clinfer.runtime.executable import Timing
from clinfer.runtime.scouting import scout
from clinfer.runtime.sharing import SharedMemory
from clinfer.runtime.stats import Stats
from clinfer.runtime.target import as_precision
from clinfer.runtime.workspace import Tensor, Workspace

PROVIDER = "CPUExecutionProvider"  # the one that every program for onnxruntime asks for or falls back to
_MOST_RUNNERS = 16  # one for each set of outputs asked for


class InferenceSession(Reopening):
    """An ONNX model on an OpenCL device. Kernels are compiled at the first run, and serve later sizes too.

    `model` is a path, bytes, an `onnx.ModelProto` or "hf:owner/repo/path.onnx". `device` is "gpu", "cpu", an index or
    an element of `clinfer.devices()`, or part of a name. `precision` is the least that the caller accepts.
    `strassen` speeds up large matrix products, and `quantize_rnn` runs LSTMs and GRUs in int8; both change rounding.
    Of onnxruntime's options, only `intra_op_num_threads` and `terminate` have an effect. A pickled session reopens on
    its new process's own device.
    """

    _PICKLE_VERSION = 2  # version 1 has no digest

    def __init__(
        self,
        model: Any = None,
        sess_options: object = None,
        providers: object = None,
        provider_options: object = None,
        *,
        device: Device | str | int | None = None,
        precision: str = "fp32",
        strassen: bool = False,
        quantize_rnn: bool = False,
        path_or_bytes: Any = None,
        disabled_optimizers: object = None,
    ) -> None:
        model, self._least = path_or_bytes if model is None else model, as_precision(precision)
        self._options = {"precision": precision, "strassen": strassen, "quantize_rnn": quantize_rnn}
        self._model = Model(model, quantize_rnn=quantize_rnn)
        self._origin = Origin(model, self._model.path, self._model.external, self._model.digest)
        self._wanted = wanted = device if isinstance(device, Device) else wish(device)
        self._threads, self._opening = max(0, getattr(sess_options, "intra_op_num_threads", 0)), threading.Lock()
        self._opened: Workspace | None = None
        self._device_name = (isinstance(wanted, str) and scout(wanted)) or self.device.description
        self._runners = Recent[Runner](_MOST_RUNNERS)
        self._lock = threading.Lock()  # a plan's arguments and the arena serve one run at a time
        self._last_run = Record()
        self._replay: Replay | None = None
        self._drafts: dict[int, Draft] | None = None  # for the tuner: see `Plans`
        self._seed: int | None = None  # drawn at the first run, so that forked workers differ
        self._runs = itertools.count()
        self._is_closed = False

    @property
    def _workspace(self) -> Workspace:
        """Made at its first use, since a process that has touched OpenCL cannot fork."""
        if self._opened is None:
            with self._opening:
                self._opened = self._opened or Workspace(choose(self._wanted), self._least, self._threads)
        return self._opened

    @property
    def device(self) -> Device:
        return self._workspace.device

    def get_inputs(self) -> list[TensorInfo]:
        return self._model.required_inputs

    def get_outputs(self) -> list[TensorInfo]:
        return list(self._model.outputs)

    def get_overridable_initializers(self) -> list[TensorInfo]:
        return [port.info for name, port in self._model.inputs.items() if name in self._model.weights]

    def get_modelmeta(self) -> ModelMetadata:
        return self._model.metadata

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
        *,
        on_device: bool = False,
        out: Mapping[str, Any] | None = None,
    ) -> list[Any]:
        """Computes the named tensors, or all outputs for None. Any tensor that the model names may be asked for.

        With `on_device`, the results are pyopencl arrays on `device.queue`, which may still be at work on them.
        Inputs may be NumPy or pyopencl arrays either way. `out` holds pyopencl arrays to write outputs into, by name.
        One that is an input too, as a decoder's past and present may be, is updated in place.
        """
        if self._replay and out is None and not on_device and not getattr(run_options, "terminate", False):
            with self._workspace, self._lock:
                if self._replay and self._replay.fits(output_names, input_feed):
                    self._last_run = self._replay.record
                    next(self._runs)  # so that later random numbers do not depend on what was replayed
                    return self._replay.run(input_feed)
        with self._using(output_names, input_feed) as (runner, feeds):
            self._last_run = Record(options=run_options)
            if out is not None:
                binding = Binding(out, runner.outputs, self._workspace)
                self._last_run.states = binding.states(feeds)
                results = zip(runner.outputs, binding.deliver(runner.run(feeds, self._last_run)), strict=True)
                return [out[name] if name in out else self._result(each, on_device) for name, each in results]
            if on_device or not self.device.shares_memory:
                return [self._result(each, on_device) for each in runner.run(feeds, self._last_run)]
            record = Record(options=run_options)
            arrays = self._run_sharing(runner, feeds, record)
            self._replay = record.repeat and replay_of(record.repeat, output_names, input_feed, self._workspace)
            self._last_run, record.shared, record.repeat = record, None, None
            return arrays

    def _run_sharing(self, runner: Runner, feeds: dict[str, Datum], record: Record) -> list[Any]:
        with SharedMemory(self._workspace) as shared:
            record.shared = shared
            feeds = {
                name: shared.borrow(x) if isinstance(x, np.ndarray) and not is_text(x) else x
                for name, x in feeds.items()
            }
            made = runner.run(feeds, record)
            return [shared.take(x) if isinstance(x, Tensor) else self._result(x, False) for x in made]

    def _result(self, datum: Datum, stays: bool) -> Any:
        if datum is None or isinstance(datum, dict):
            return datum
        if isinstance(datum, list):
            return [self._result(each, stays) for each in datum]
        if stays and not is_text(datum):
            return self._workspace.as_array(on_device(datum, self._workspace))
        array = on_host(datum, self._workspace)
        return array if isinstance(datum, Tensor) else array.copy()  # it may be a weight, or the caller's own input

    def _upload(self, array: Array) -> Any:
        with self._workspace, self._lock:
            return self._workspace.as_array(self._workspace.upload(array))

    def _download(self, array: Any) -> Array:
        with self._workspace, self._lock:
            return self._workspace.download(self._workspace.adopt(array))

    def stats(self) -> Stats:
        with self._workspace, self._lock:
            last, workspace = self._last_run, self._workspace
            return Stats(workspace.builds, last.launches, list(last.host_ops), workspace.device_bytes)

    def close(self) -> None:
        """Frees the model's memory, on the device and on the host."""
        with self._opened or nullcontext(), self._lock:
            self._is_closed, self._replay = True, None
            self._runners.kept.clear()
            self._origin = Origin(None, None, self._model.external)
            self._model.external.arrays.clear()
            self._model.first_weights.clear()
            self._model.weights.update(dict.fromkeys(self._model.weights, np.empty(0)))
            if self._opened:
                self._opened.close()

    def _state(self) -> dict[str, Any]:
        if self._is_closed:
            raise Error("the session is closed")
        model = self._origin.portable()
        digest = self._origin.digest if isinstance(model, str) else None  # a name may come to stand for something else
        return {"model": model, "digest": digest, "options": self._options}

    @classmethod
    def _reopened(cls, state: dict[str, Any]) -> "InferenceSession":
        session = InferenceSession(state["model"], **state["options"])
        if state.get("digest") and state["digest"] != session._origin.digest:
            raise ModelError(
                f"'{state['model']}' or its external data is no longer what the pickled session had loaded"
            )
        return session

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
            feeds = checked(input_feed, self._model, self._workspace)
            names = tuple(output_names or (output.name for output in self._model.outputs))
            runner = self._runners.get((names, frozenset(feeds)), lambda: self._runner(names, sorted(feeds)))
            self._seed = secrets.randbits(63) if self._seed is None else self._seed
            yield runner, feeds | {ENTROPY: np.array([self._seed, next(self._runs)], np.uint64)}

    def _runner(self, outputs: Sequence[str], inputs: Sequence[str]) -> Runner:
        rates = rates_of(self.device) if self._options["strassen"] else None
        digest = None if rates else self._origin.digest  # rates are measured anew by each process
        identity = digest and ascii((digest, inputs, self._options))
        plans = Plans[Segment](self._workspace, identity, self._model.first_weights, drafts=self._drafts)
        return Runner(self._model, outputs, self._workspace, rates, plans)
