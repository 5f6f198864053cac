"""onnxruntime's InferenceSession, served by clinfer's."""

import logging
import os
import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from clinfer import session
from clinfer.compat import exceptions
from clinfer.compat.metadata import ModelMetadata, NodeArg
from clinfer.compat.options import RunOptions, SessionOptions
from clinfer.errors import Error, InputError, ModelError
from clinfer.frontends.onnx import files

PROVIDER = "CPUExecutionProvider"  # the one that every program asks for or falls back to

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


class InferenceSession:
    """Programs subclass this and read its private attributes, so those have onnxruntime's names too.

    It holds clinfer's session rather than extending it, which leaves names such as `device` free for subclasses.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **_: object,
    ) -> None:
        model = _read(path_or_bytes)
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._sess_options = sess_options or SessionOptions()
        self._providers = [PROVIDER]
        self._provider_options: dict[str, dict[str, str]] = {PROVIDER: {}}
        self._enable_fallback = True
        _warn_of_unavailable(providers)
        _override_free_dimensions(model.proto.graph, self._sess_options)
        try:
            self._sess = session.InferenceSession(model)
        except Error as failure:
            kind = exceptions.InvalidGraph if isinstance(failure, ModelError) else exceptions.Fail
            raise kind(str(failure)) from failure
        self._inputs_meta = [NodeArg(each.name, each.type, tuple(each.shape)) for each in self._sess.get_inputs()]
        self._outputs_meta = [NodeArg(each.name, each.type, tuple(each.shape)) for each in self._sess.get_outputs()]
        self._model_meta = ModelMetadata.of(model.proto)
        _announce(self._sess.device.name, self._sess.device.platform)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        if isinstance(output_names, str) or not isinstance(input_feed, Mapping):
            raise exceptions.WrongType("run takes a list of output names or None, and then a dict of inputs by name")
        for each in self._inputs_meta:
            if each.name not in input_feed and not each.type.startswith("optional"):
                raise exceptions.MissingInput(f"the input {each.name!r} is missing; the feed has {list(input_feed)}")
        if run_options is not None and run_options.terminate:
            raise exceptions.Fail("the run was not started, because its options have `terminate` set")
        try:
            return self._sess.run(output_names, input_feed)
        except Error as failure:
            kind = exceptions.InvalidArgument if isinstance(failure, InputError) else exceptions.Fail
            raise kind(str(failure)) from failure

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


def _read(source: object) -> files.ParsedModel:
    if not isinstance(source, str | bytes | os.PathLike):
        raise exceptions.WrongType(f"a model is a path or bytes, not {type(source).__name__}")
    try:
        return files.read(source)
    except Error as failure:
        is_missing = isinstance(failure.__cause__, FileNotFoundError | NotADirectoryError)
        raise (exceptions.NoSuchFile if is_missing else exceptions.InvalidProtobuf)(str(failure)) from failure


def _warn_of_unavailable(providers: Providers | None) -> None:
    for provider in [providers] if isinstance(providers, str) else providers or ():
        name = provider if isinstance(provider, str) else provider[0]
        if name != PROVIDER:
            warnings.warn(f"{name} is not available; clinfer serves {PROVIDER} instead", stacklevel=3)


def _override_free_dimensions(graph: Any, options: SessionOptions) -> None:
    for value in (*graph.input, *graph.output):
        for dim in value.type.tensor_type.shape.dim:
            size = options._sizes_by_name.get(dim.dim_param, options._sizes_by_denotation.get(dim.denotation.lower()))
            if size is not None and not dim.HasField("dim_value"):
                dim.dim_value = size


@cache  # once for each device
def _announce(device: str, platform: str) -> None:
    """A warning, so that it shows in programs that never set up logging."""
    logging.getLogger("clinfer").warning("clinfer: serving onnxruntime's %s on %s (%s)", PROVIDER, device, platform)
