"""onnxruntime.transformers.io_binding_helper's conversions of types. The real module cannot load without PyTorch."""

from typing import Any

import numpy as np

from clinfer.compat.session import InferenceSession
from clinfer.frontends.onnx import files, tensors

__all__ = ["TypeHelper"]


class TypeHelper:
    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(ort_session.get_inputs(), name)

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(ort_session.get_outputs(), name)

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return int(files.schema().TensorProto.DataType.Value(ort_type.removeprefix("tensor(")[:-1].upper()))

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        dtype = tensors.dtype_of(TypeHelper.ort_type_to_onnx_type(ort_type))
        return bool if dtype.kind == "b" else dtype.type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return TypeHelper.numpy_type_to_torch_type(TypeHelper.ort_type_to_numpy_type(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        import torch

        return getattr(torch, np.dtype(numpy_type).name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        return np.dtype(str(torch_type).removeprefix("torch.")).type

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, int]:
        return {x.name: TypeHelper.ort_type_to_onnx_type(x.type) for x in _ports(ort_session)}

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return {x.name: TypeHelper.ort_type_to_numpy_type(x.type) for x in _ports(ort_session)}

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return {x.name: TypeHelper.ort_type_to_torch_type(x.type) for x in _ports(ort_session)}


def _ports(session: InferenceSession) -> list[Any]:
    return [*session.get_inputs(), *session.get_outputs()]


def _type_of(ports: list[Any], name: str) -> str:
    if not (found := [each.type for each in ports if each.name == name]):
        raise ValueError(f"the model has no input or output named {name!r}")
    return str(found[0])
