"""What a model says of itself, under onnxruntime's names."""

from dataclasses import dataclass
from typing import Any, Self

_NO_VERSION = 2**63 - 1


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    description: str
    domain: str
    graph_description: str
    graph_name: str
    producer_name: str
    version: int

    @classmethod
    def of(cls, proto: Any) -> Self:
        return cls(
            custom_metadata_map={entry.key: entry.value for entry in proto.metadata_props},
            description=proto.doc_string,
            domain=proto.domain,
            graph_description=proto.graph.doc_string,
            graph_name=proto.graph.name,
            producer_name=proto.producer_name,
            version=proto.model_version if proto.HasField("model_version") else _NO_VERSION,
        )
