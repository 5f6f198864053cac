"""Copies a graph out of ggml's memory, node by node. Nothing that it keeps points into that memory."""

import ctypes

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.ggml.library import INPUT, OUTPUT, Library, RawTensor
from clinfer.frontends.ggml.tensors import Tensor
from clinfer.ir.dtypes import Array


class Reader:
    def __init__(self, library: Library, *, is_scheduled: bool = False) -> None:
        """A graph that `is_scheduled` is about to run, so its inputs hold their data, which is copied too."""
        self._library, self._is_scheduled = library, is_scheduled
        self._known: dict[int, Tensor] = {}
        self._added: set[int] = set()
        self.nodes: list[Tensor] = []

    def add(self, address: int) -> None:
        """Takes the next node. A source that is no earlier node counts as a leaf."""
        if address in self._added:
            raise ModelError("more than one graph ran: record one call, on a batch of at most n_ubatch tokens")
        self._added.add(address)
        if not self._library.is_skipped(RawTensor.from_address(address)):
            self.nodes.append(self._known.get(address) or self._read(address, is_node=True))

    def _source(self, address: int) -> Tensor:
        return self._known.get(address) or self._read(address, is_node=False)

    def _read(self, address: int, *, is_node: bool) -> Tensor:
        raw = RawTensor.from_address(address)
        op, params = self._library.operation(raw) if is_node else ("NONE", b"")
        # The CPY that `ggml_cast` makes is its own second source.
        sources = [self._source(each) if is_node and each not in (None, address) else None for each in raw.src]
        while sources and sources[-1] is None:
            sources.pop()
        tensor = self._known[address] = Tensor(
            name=raw.name.decode(errors="replace"),
            op=op,
            type=self._library.element_type(raw),
            shape=tuple(raw.ne)[::-1],
            strides=tuple(raw.nb)[::-1],
            params=params,
            is_input=bool(raw.flags & INPUT),
            is_output=bool(raw.flags & OUTPUT),
            sources=tuple(sources),
            view_of=self._source(raw.view_src) if raw.view_src else None,
            offset=raw.view_offs,
            data=None,
        )
        if op == "NONE" and raw.data and not raw.view_src and (self._is_scheduled or not tensor.is_input):
            tensor.data = self._contents(tensor, raw, address)
        return tensor

    def _contents(self, leaf: Tensor, raw: RawTensor, address: int) -> Array:
        if buffer := self._library.foreign_buffer(raw):
            raise ModelError(
                f"{leaf}: its data cannot be read from the buffer {buffer}; keep it in plain host memory"
                " (in llama.cpp, with n_gpu_layers=0 and use_extra_bufts=False)"
            )
        if self._is_scheduled and not leaf.is_input and self._library.is_in_scratch(raw):
            raise ModelError(f"{leaf}: it is a copy between two back ends; run the graph on the CPU back end alone")
        memory = (ctypes.c_uint8 * self._library.byte_count(address)).from_address(raw.data)
        return np.frombuffer(memoryview(memory), np.uint8).copy()
