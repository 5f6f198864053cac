"""onnxruntime's InferenceSession, served by clinfer's."""

import logging
import os
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

from clinfer import session
from clinfer.compat import exceptions, loading
from clinfer.compat.binding import IOBinding
from clinfer.compat.options import RunOptions, SessionOptions
from clinfer.compat.values import OrtValue
from clinfer.errors import Error, InputError, ModelError
from clinfer.frontends.onnx.metadata import ModelMetadata
from clinfer.frontends.onnx.model import TensorInfo
from clinfer.session import PROVIDER

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    _shape: tuple[int | str | None, ...]

    @property
    def shape(self) -> list[int | str | None]:
        """A new list each time, because programs write their own sizes into it."""
        return list(self._shape)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


class InferenceSession:
    """Programs subclass this and read its private attributes, so those have onnxruntime's names too.

    It holds clinfer's session rather than extending it, which leaves names such as `device` free for subclasses.
    """

    _seed: ClassVar[int | None] = None  # of sessions to come

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **_: object,
    ) -> None:
        model = loading.read(path_or_bytes, sess_options or SessionOptions())
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._sess_options = sess_options or SessionOptions()
        self._providers = [PROVIDER]
        self._provider_options: dict[str, dict[str, str]] = {PROVIDER: {}}
        self._enable_fallback = True
        _warn_of_unavailable(providers)
        try:
            self._sess = session.InferenceSession(model, self._sess_options)
        except Error as failure:
            kind = exceptions.InvalidGraph if isinstance(failure, ModelError) else exceptions.Fail
            raise kind(str(failure)) from failure
        self._inputs_meta = _node_args(self._sess.get_inputs())
        self._outputs_meta = _node_args(self._sess.get_outputs())
        self._model_meta, self._sess._seed, self._start_time = self._sess.get_modelmeta(), self._seed, time.time_ns()
        if self._sess_options.optimized_model_filepath:
            loading.save(model, self._sess_options.optimized_model_filepath)
        _announce(self._sess._device_name)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        return self._run(output_names, input_feed, run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        results = self._run(output_names, input_dict_ort_values, run_options, on_device=True)
        return [OrtValue(each, self._sess) for each in results]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls back with the results, the user's data, and the message of any error."""

        def work(feeds: Mapping[str, Any]) -> None:
            try:
                results, message = self._run(output_names, feeds, run_options), ""
            except Error as failure:
                results, message = [], str(failure)
            callback(results, user_data, message)

        self._require_inputs(output_names, input_feed)
        threading.Thread(target=work, args=[dict(input_feed)]).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        try:
            iobinding._run(run_options)
        except Error as failure:
            raise exceptions.Misuse(str(failure)) from failure

    def _run(self, names: Sequence[str] | None, feeds: Mapping[str, Any], options: object, **where: Any) -> list[Any]:
        self._require_inputs(names, feeds)
        try:
            feeds = {name: x._for(self._sess) if isinstance(x, OrtValue) else x for name, x in feeds.items()}
            return self._sess.run(names, feeds, options, **where)
        except Error as failure:
            kind = exceptions.InvalidArgument if isinstance(failure, InputError) else exceptions.Fail
            raise kind(str(failure)) from failure

    def _require_inputs(self, names: object, feeds: Mapping[str, Any]) -> None:
        if isinstance(names, str) or not isinstance(feeds, Mapping):
            raise exceptions.WrongType("run takes a list of output names or None, and then a dict of inputs by name")
        for each in self._inputs_meta:
            if each.name not in feeds and not each.type.startswith("optional"):
                raise exceptions.MissingInput(f"the input {each.name!r} is missing; the feed has {list(feeds)}")

    def get_overridable_initializers(self) -> list[NodeArg]:
        return _node_args(self._sess.get_overridable_initializers())

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        _warn_of_unavailable(providers)

    def enable_fallback(self) -> None:
        self._enable_fallback = True

    def disable_fallback(self) -> None:
        self._enable_fallback = False

    def end_profiling(self) -> str:
        """The name of the profile's file, which is empty because none is written. `clinfer profile` makes one."""
        return ""

    def get_profiling_start_time_ns(self) -> int:
        return self._start_time if self._sess_options.enable_profiling else 0


def set_seed(seed: int) -> None:
    """For the random operators of sessions that are made from now on."""
    InferenceSession._seed = seed % 2**63


def _node_args(ports: Iterable[TensorInfo]) -> list[NodeArg]:
    return [NodeArg(each.name, each.type, tuple(each.shape)) for each in ports]


def _warn_of_unavailable(providers: Providers | None) -> None:
    for provider in [providers] if isinstance(providers, str) else providers or ():
        name = provider if isinstance(provider, str) else provider[0]
        if name != PROVIDER:
            warnings.warn(f"{name} is not available; clinfer serves {PROVIDER} instead", stacklevel=3)


@cache  # once for each device
def _announce(device: str) -> None:
    """A warning, so that it shows in programs that never set up logging."""
    logging.getLogger("clinfer").warning("clinfer: serving onnxruntime's %s on %s", PROVIDER, device)
