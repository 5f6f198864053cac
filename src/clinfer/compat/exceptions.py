"""onnxruntime's exceptions, which here are `clinfer.Error`s too."""

from clinfer.errors import Error, InputError, ModelError

__all__ = [
    "EPFail",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "NoSuchFile",
    "NotImplemented",
    "RuntimeException",
]


class Fail(Error):
    """Whatever has no narrower name, such as a failing device."""


class InvalidArgument(InputError):
    """A wrong name, dtype, shape or value."""


class NoSuchFile(ModelError):
    """The model's file does not exist."""


class InvalidProtobuf(ModelError):
    """The file or bytes are not an ONNX model."""


class InvalidGraph(ModelError):
    """The model is inconsistent, or needs an operator that clinfer lacks."""


# Never raised, but programs import them for their `except` clauses.
class EPFail(Error): ...


class NotImplemented(Error): ...


class RuntimeException(Error): ...


# For these, onnxruntime raises Python's own exceptions.
class MissingInput(InputError, ValueError): ...


class WrongType(InputError, TypeError): ...


class Misuse(InputError, RuntimeError): ...
