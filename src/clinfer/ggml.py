"""ggml compute graphs, run on OpenCL or exported to OpenVINO."""

import ctypes
import importlib
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from clinfer import compiler
from clinfer.errors import Error, InputError
from clinfer.frontends.ggml.library import Library
from clinfer.frontends.ggml.memory import as_array
from clinfer.frontends.ggml.reading import Reader
from clinfer.frontends.ggml.tensors import Tensor, without_leading_ones
from clinfer.frontends.ggml.translation import input_leaves, translate
from clinfer.ir import graph as ir
from clinfer.ir.dtypes import Array
from clinfer.ir.sizes import Scope, concrete
from clinfer.runtime.devices import Device, choose
from clinfer.runtime.executable import Executable
from clinfer.runtime.stats import Stats
from clinfer.runtime.workspace import Workspace

__all__ = ["Graph", "Recorder", "load"]

_EVAL_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p, ctypes.c_bool, ctypes.c_void_p)


class Graph:
    """A copy of a ggml graph and its weights, from `load` or a `Recorder`. Its first run compiles it."""

    def __init__(self, nodes: Sequence[Tensor], device: Device | str | int | None) -> None:
        self._translation, self._device = translate(nodes), device
        self._compiled: tuple[Workspace, Executable] | None = None  # only a run needs a device; an export does not
        self._lock = threading.Lock()  # a plan's arguments and the arena serve one run at a time

    def run(self, feeds: Mapping[str, Any] | None = None) -> list[Array]:
        """The tensors that are flagged as outputs, or else the last node. `feeds` holds the inputs by name.

        An array's shape is its tensor's `ne` reversed, without leading ones.
        """
        arrays = self._checked({} if feeds is None else feeds)
        with self._lock:
            workspace, plan = self._compiled = self._compiled or self._compile()
            with workspace:
                return [workspace.download(each) for each in plan.run((), list(map(workspace.upload, arrays)))]

    def stats(self) -> Stats:
        with self._lock:
            if self._compiled is None:
                return Stats(0, 0, [], 0)
            workspace, plan = self._compiled
            return Stats(workspace.builds, plan.launch_count, [], workspace.device_bytes)

    def to_openvino(self) -> Any:
        """An `openvino.Model` with the inputs and outputs of `run`."""
        from clinfer.export.openvino import to_model  # needs the `openvino` extra

        return to_model(list(self._translation.inputs.values()), self._translation.outputs)

    def _compile(self) -> tuple[Workspace, Executable]:
        workspace, graph = Workspace(choose(self._device)), ir.Graph(tuple(self._translation.outputs.values()))
        inputs = list(self._translation.inputs.values())
        with workspace:
            return workspace, compiler.executable(partial(compiler.draft, graph, inputs, Scope()), workspace)

    def _checked(self, feeds: Mapping[str, Any]) -> list[Array]:
        inputs = self._translation.inputs
        if not isinstance(feeds, Mapping):
            raise InputError("run takes a dict of inputs by name")
        problems = [f"the graph has no input named {name!r}" for name in feeds if name not in inputs]
        problems += [f"the input {name!r} is missing" for name in inputs if name not in feeds]
        if problems:
            raise InputError(f"{problems[0]}; its inputs are {list(inputs)}")
        arrays = [np.asarray(feeds[name]) for name in inputs]
        for (name, wanted), array in zip(inputs.items(), arrays, strict=True):
            if array.dtype != wanted.dtype or without_leading_ones((1, *array.shape)) != concrete(wanted.shape):
                raise InputError(
                    f"the input {name!r} is {array.dtype}{list(array.shape)},"
                    f" but the graph expects {wanted.dtype}{list(wanted.shape)}"
                )
        return arrays


def load(cgraph: Any, device: Device | str | int | None = None, *, library: ctypes.CDLL | None = None) -> Graph:
    """Copies a `ggml_cgraph *`, with the data that its leaves hold now. ggml's context may be freed afterwards.

    `library` is the ggml that made the graph, if that is not ggml-python's. `device` is as for `InferenceSession`.
    """
    try:
        address = None if isinstance(cgraph, str | bytes) else ctypes.cast(cgraph, ctypes.c_void_p).value
    except ctypes.ArgumentError:
        address = None
    if not address:
        raise InputError(f"load takes a pointer to a ggml_cgraph, not {cgraph!r}")
    ggml = Library(library or _library_of("ggml.ggml", "lib", "ggml-python"))
    reader = Reader(ggml)
    for node in ggml.nodes(address):
        reader.add(node)
    return Graph(reader.nodes, device)


class Recorder:
    """Records the graph that llama.cpp runs inside a `with` block. Its context needs `callback` as its `cb_eval`.

    `library` is the llama.cpp or ggml that runs the graph, if that is not llama-cpp-python's.
    """

    def __init__(self, *, library: ctypes.CDLL | None = None) -> None:
        self._library = Library(library or _library_of("llama_cpp.llama_cpp", "_lib", "llama-cpp-python"))
        self._reader: Reader | None = None
        self._failure: BaseException | None = None
        self._nodes: list[Tensor] = []
        self.callback = _EVAL_CALLBACK(self._take)

    def __enter__(self) -> Self:
        self._reader, self._failure, self._nodes = Reader(self._library, is_scheduled=True), None, []
        return self

    def __exit__(self, *_: object) -> None:
        reader, self._reader = self._reader, None
        if self._failure:
            raise self._failure
        self._nodes = reader.nodes if reader else []

    def graph(self, device: Device | str | int | None = None) -> Graph:
        return Graph(self._recorded(), device)

    def feeds(self) -> dict[str, Array]:
        """What llama.cpp gave the graph's inputs."""
        leaves = input_leaves(self._recorded())
        return {name: as_array(leaf, leaf.data).copy() for name, leaf in leaves.items() if leaf.data is not None}

    def _recorded(self) -> list[Tensor]:
        if not self._nodes:
            raise Error(
                "nothing was recorded: make `callback` the context's cb_eval, and decode inside `with recorder`"
            )
        return self._nodes

    def _take(self, node: int, is_asking: bool, _: int | None) -> bool:
        """Wants no node's result. So ggml shows every node before it computes any, and no leaf has changed yet."""
        if self._reader and is_asking and not self._failure:
            try:
                self._reader.add(node)
            except BaseException as failure:  # it cannot pass through C
                self._failure = failure
        return not is_asking


def _library_of(module: str, attribute: str, package: str) -> ctypes.CDLL:
    try:
        library: ctypes.CDLL = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError) as failure:
        raise Error(f"{package} is not usable ({failure}): install it, or pass your own ggml as `library`") from failure
    return library
