"""A loaded ggml library, and its tensors' layout in memory. It is only ever asked to describe, never to compute."""

from ctypes import (
    CDLL,
    CFUNCTYPE,
    Structure,
    c_bool,
    c_char,
    c_char_p,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_ssize_t,
    c_void_p,
    sizeof,
)
from typing import Any

from clinfer.errors import ModelError
from clinfer.frontends.ggml.tensors import RANK, ElementType

INPUT, OUTPUT, _COMPUTE = 1, 2, 16  # flags of a tensor

_OBJECT_HEADER = 32  # bytes before each tensor in a context
_F32, _F16 = 0, 1  # GGUF files hold these numbers, so they cannot move
_SCRATCH_USAGE = 2  # of a buffer in which the scheduler places a graph's nodes


class RawTensor(Structure):
    _fields_ = (
        ("type", c_int),
        ("buffer", c_void_p),
        ("ne", c_int64 * RANK),
        ("nb", c_ssize_t * RANK),  # unsigned in C, where a negative stride works by wrapping around
        ("op", c_int),
        ("op_params", c_int32 * 16),
        ("flags", c_int32),
        ("src", c_void_p * 10),
        ("view_src", c_void_p),
        ("view_offs", c_size_t),
        ("data", c_void_p),
        ("name", c_char * 64),
        ("extra", c_void_p),
        ("padding", c_char * 8),
    )


class _ContextOptions(Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


_SIGNATURES: dict[str, tuple[Any, ...]] = {  # the result, then the arguments
    "tensor_overhead": (c_size_t,),
    "init": (c_void_p, _ContextOptions),
    "free": (None, c_void_p),
    "new_tensor_2d": (c_void_p, c_void_p, c_int, c_int64, c_int64),
    "view_2d": (c_void_p, c_void_p, c_void_p, c_int64, c_int64, c_size_t, c_size_t),
    "cpy": (c_void_p, c_void_p, c_void_p, c_void_p),
    "set_name": (c_void_p, c_void_p, c_char_p),
    "set_input": (None, c_void_p),
    "set_output": (None, c_void_p),
    "new_graph": (c_void_p, c_void_p),
    "build_forward_expand": (None, c_void_p, c_void_p),
    "graph_n_nodes": (c_int, c_void_p),
    "graph_node": (c_void_p, c_void_p, c_int),
    "get_data": (c_void_p, c_void_p),
    "nbytes": (c_size_t, c_void_p),
    "op_name": (c_char_p, c_int),
    "unary_op_name": (c_char_p, c_int),
    "glu_op_name": (c_char_p, c_int),
    "type_name": (c_char_p, c_int),
    "type_size": (c_size_t, c_int),
    "blck_size": (c_int64, c_int),
    "backend_buffer_is_host": (c_bool, c_void_p),
    "backend_buffer_get_usage": (c_int, c_void_p),
    "backend_buffer_name": (c_char_p, c_void_p),
}


class Library:
    """Operators and types are renumbered between versions of ggml, so all numbers go through the library's names."""

    def __init__(self, shared: CDLL) -> None:
        try:
            # Prototypes of our own leave those of the library's Python binding alone.
            self._call = {name: CFUNCTYPE(*types)((f"ggml_{name}", shared)) for name, types in _SIGNATURES.items()}
        except AttributeError as failure:
            raise ModelError(f"the library is not a build of ggml that clinfer knows: {failure}") from failure
        self._computed_flag = self._probe()

    def nodes(self, cgraph: int) -> list[int]:
        return [self._call["graph_node"](cgraph, number) for number in range(self._call["graph_n_nodes"](cgraph))]

    def operation(self, raw: RawTensor) -> tuple[str, bytes]:
        """Its name and its parameters. The first parameter of a family picks the member."""
        name, params = self._call["op_name"](raw.op).decode(), bytes(raw.op_params)
        if name in ("UNARY", "GLU"):
            return self._call[f"{name.lower()}_op_name"](raw.op_params[0]).decode(), params[4:]
        return name, params

    def element_type(self, raw: RawTensor) -> ElementType:
        name, length, size = (self._call[function](raw.type) for function in ("type_name", "blck_size", "type_size"))
        return ElementType(name.decode().upper(), length, size)

    def byte_count(self, address: int) -> int:
        return int(self._call["nbytes"](address))

    def is_skipped(self, raw: RawTensor) -> bool:
        """Whether it is a node of a branch that `ggml_build_forward_select` did not select."""
        return bool(self._computed_flag & ~raw.flags)

    def foreign_buffer(self, raw: RawTensor) -> str | None:
        """The name of its buffer, if that is on a device or holds the data rearranged."""
        if not raw.buffer or self._call["backend_buffer_is_host"](raw.buffer):
            return None
        return str(self._call["backend_buffer_name"](raw.buffer).decode())

    def is_in_scratch(self, raw: RawTensor) -> bool:
        return bool(raw.buffer) and self._call["backend_buffer_get_usage"](raw.buffer) == _SCRATCH_USAGE

    def _probe(self) -> int:
        """Builds a small graph and reads it back. Returns the flag of computed nodes, or 0 if the build has none."""
        call = self._call
        _require_layout({"the size": call["tensor_overhead"]() == _OBJECT_HEADER + sizeof(RawTensor)})
        context = call["init"](_ContextOptions(1 << 20, None, False))
        try:
            whole, part = call["new_tensor_2d"](context, _F16, 7, 5), call["new_tensor_2d"](context, _F32, 3, 2)
            window = call["view_2d"](context, whole, 3, 2, 28, 16)
            written = call["cpy"](context, part, window)
            call["set_name"](window, b"window")
            call["set_input"](part)
            call["set_output"](written)
            call["build_forward_expand"](call["new_graph"](context), written)
            source, view, copy = map(RawTensor.from_address, (part, window, written))
            _require_layout({
                "type": (source.type, view.type) == (_F32, _F16),
                "ne": list(view.ne) == [3, 2, 1, 1],
                "nb": list(view.nb) == [2, 28, 56, 56],
                "op_params": view.op_params[0] == 16,
                "flags": source.flags == INPUT and copy.flags & ~_COMPUTE == OUTPUT,
                "src": list(copy.src[:3]) == [part, window, None],
                "view_src": copy.view_src == whole,
                "view_offs": copy.view_offs == 16,
                "data": view.data == call["get_data"](window),
                "name": view.name == b"window",
            })  # fmt: skip
            _require_layout({"op": self.operation(view)[0] == "VIEW"})  # last, since a wild number would crash ggml
            return int(copy.flags & _COMPUTE)
        finally:
            call["free"](context)


def _require_layout(matches: dict[str, bool]) -> None:
    if wrong := [field for field, is_right in matches.items() if not is_right]:
        raise ModelError(
            f"this build of ggml has a tensor layout that clinfer does not know: it differs in {', '.join(wrong)}"
        )
