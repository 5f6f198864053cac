"""A model as onnxruntime's session options would have it."""

import os
from pathlib import Path
from typing import Any

from clinfer.compat import exceptions
from clinfer.compat.options import SessionOptions
from clinfer.errors import Error
from clinfer.frontends.onnx import files

_EXTERNAL_FOLDER = "session.model_external_initializers_file_folder_path"


def read(source: object, options: SessionOptions) -> files.ParsedModel:
    if not isinstance(source, str | bytes | os.PathLike):
        raise exceptions.WrongType(f"a model is a path or bytes, not {type(source).__name__}")
    try:
        model = files.read(source)
    except Error as failure:
        is_missing = isinstance(failure.__cause__, FileNotFoundError | NotADirectoryError)
        raise (exceptions.NoSuchFile if is_missing else exceptions.InvalidProtobuf)(str(failure)) from failure
    _override_free_dimensions(model.proto.graph, options)
    if model.path is None and _EXTERNAL_FOLDER in options._entries:
        model = model._replace(path=Path(options._entries[_EXTERNAL_FOLDER], "model.onnx"))
    return model._replace(replacements=dict(options._initializers))


def save(model: files.ParsedModel, path: str) -> None:
    """Tools ask for the optimised model and then read it. Ours are plans for one device, so they get the original."""
    import onnx

    weights = model.proto.graph.initializer
    is_split = any(map(onnx.external_data_helper.uses_external_data, weights))
    for each in weights:
        if each.name in model.replacements:
            each.CopyFrom(onnx.numpy_helper.from_array(model.replacements[each.name], each.name))
    data = Path(f"{path}.data")
    try:
        if model.path and model.path.exists() and Path(path).exists() and model.path.samefile(path):
            return
        if model.path:
            onnx.load_external_data_for_model(model.proto, str(model.path.parent))
        if is_split:
            data.unlink(missing_ok=True)  # or onnx would append to it
        onnx.save(model.proto, path, "protobuf", save_as_external_data=is_split, location=data.name)
    except (OSError, onnx.checker.ValidationError) as failure:
        raise exceptions.Fail(f"cannot write '{path}': {failure}") from failure


def _override_free_dimensions(graph: Any, options: SessionOptions) -> None:
    for value in (*graph.input, *graph.output):
        for dim in value.type.tensor_type.shape.dim:
            size = options._sizes_by_name.get(dim.dim_param, options._sizes_by_denotation.get(dim.denotation.lower()))
            if size is not None and not dim.HasField("dim_value"):
                dim.dim_value = size
