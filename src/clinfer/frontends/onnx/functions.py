"""The bodies by which ONNX defines some operators in terms of others. They cover those that are rare.

Only a model that needs one pays for importing the onnx package.
"""

from collections.abc import Sequence
from typing import Any

from clinfer.errors import ModelError
from clinfer.frontends.onnx.tensors import code_of
from clinfer.ir.dtypes import DType


def has_standard_body(domain: str, name: str, opset: int) -> bool:
    schema = _schema(domain, name, opset)
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def standard_body(
    node: Any, domain: str, opset: int, types: Sequence[tuple[DType, Sequence[int | None]] | None]
) -> Any:
    """A FunctionProto, for a node whose inputs have these element types and shapes."""
    import onnx

    schema = _schema(domain, node.op_type, opset)
    if not has_standard_body(domain, node.op_type, opset):
        raise ModelError(f"it is defined through {node.op_type}, which clinfer does not have")
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    version = max((each for each in versions if each <= opset), default=min(versions))
    if schema.has_function:
        text = schema.get_function_with_opset_version(version)
    else:
        protos = [onnx.helper.make_tensor_type_proto(code_of(t[0]), t[1]) if t else onnx.TypeProto() for t in types]
        serialized = [each.SerializeToString() for each in protos]
        define = schema.get_context_dependent_function_with_opset_version
        try:
            text = define(version, node.SerializeToString(), serialized)
        except onnx.shape_inference.InferenceError as failure:
            raise ModelError(f"its inputs or attributes are not valid ({failure})") from failure
    function = onnx.FunctionProto.FromString(text)
    if not function.node:
        raise ModelError("ONNX does not define it for these inputs and attributes")
    function.attribute_proto.extend(
        each.default_value for each in schema.attributes.values() if each.default_value.name
    )
    return function


def _schema(domain: str, name: str, opset: int) -> Any:
    import onnx

    try:
        return onnx.defs.get_schema(name, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None
