"""From whatever names a model to its protobuf message."""

import hashlib
import importlib.util
import os
import sys
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError, Message

from clinfer.errors import InputError, ModelError
from clinfer.frontends.sources import Remote, is_remote, locate, refuse_placeholder
from clinfer.ir.dtypes import Array

_PROSE = ("doc_string", "producer_name", "producer_version")
_LARGEST_MESSAGE = 2**31  # protobuf's limit; larger models keep their weights as external data


class ParsedModel(NamedTuple):
    proto: Any
    path: Path | None
    digest: Future[bytes] | None = None  # of the bytes that it was parsed from
    remote: Remote | None = None
    replacements: Mapping[str, Array] = {}  # for some of its weights


@cache
def schema() -> Any:
    """onnx's generated protobuf module. Importing the package around it would take longer than loading a model."""
    if "onnx" in sys.modules:
        return sys.modules["onnx"]
    package = importlib.util.find_spec("onnx")
    assert package is not None and package.origin is not None
    spec = importlib.util.spec_from_file_location("onnx.onnx_ml_pb2", Path(package.origin).with_name("onnx_ml_pb2.py"))
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def read(source: Any) -> ParsedModel:
    """The result is a source too, so that a caller who looks into a model first has it parsed only once."""
    if isinstance(source, ParsedModel):
        return source
    if hasattr(source, "opset_import"):
        return ParsedModel(source, None)
    if isinstance(source, bytes | bytearray | memoryview):
        return _parsed(bytes(source), None)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}")
    path = locate(source)
    try:
        if path.is_char_device() or path.is_block_device():
            raise ModelError(f"cannot read '{path}': it is not a regular file")
        if path.stat().st_size >= _LARGEST_MESSAGE:
            raise ModelError(
                f"'{path}' is not an ONNX model: those are under 2 GiB, with larger weights in other files"
            )
        return _parsed(path.read_bytes(), path)._replace(remote=Remote.of(source) if is_remote(source) else None)
    except OSError as failure:
        raise ModelError(f"cannot read '{path}': {failure.strerror}") from failure
    except ValueError as failure:
        raise InputError(f"{str(path)!r} is not a path: {failure}") from failure


def opsets_of(proto: Any) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in proto.opset_import}


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _parsed(data: bytes, path: Path | None) -> ParsedModel:
    """The digest takes as long as parsing, so another core works it out while the model is read."""
    pool = ThreadPoolExecutor(1)
    digest = pool.submit(lambda: hashlib.sha256(data).digest())
    pool.shutdown(wait=False)
    return ParsedModel(_parse(data, f"'{path}'" if path else "the data"), path, digest)


def _parse(data: bytes, described: str) -> Any:
    refuse_placeholder(data, described)
    try:
        model = schema().ModelProto.FromString(data)
    except DecodeError as failure:
        raise ModelError(f"{described} is not an ONNX model, or is truncated or damaged") from failure
    if not model.HasField("graph"):
        raise ModelError(f"{described} is not an ONNX model, or is truncated: it holds no graph")
    if _has_bytes_for_text(model):  # protobuf gives bytes for what is not UTF-8
        raise ModelError(f"{described} is damaged: it holds a name that is not text")
    return model


def _has_bytes_for_text(model: Any) -> bool:
    messages = [model]
    while messages:
        message = messages.pop()
        if message.DESCRIPTOR.name == "TensorProto":  # listing its fields would copy its data
            fields = [(message.DESCRIPTOR.fields_by_name[x], getattr(message, x)) for x in ("name", "external_data")]
        else:
            fields = message.ListFields()
        for field, contents in fields:
            if field.type == field.TYPE_MESSAGE and field.name != "metadata_props":
                messages += [contents] if isinstance(contents, Message) else contents
            elif field.type == field.TYPE_STRING and field.name not in _PROSE:
                kinds = map(type, [contents] if isinstance(contents, str | bytes) else contents)
                if bytes in kinds:
                    return True
    return False
