"""The primitives as an `openvino.Model`. Importing this needs the `openvino` extra."""

from clinfer.export.openvino.lowering import to_model

__all__ = ["to_model"]
