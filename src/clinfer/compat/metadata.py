"""What a session tells about its model."""

from dataclasses import dataclass
from typing import Any, Self

_NO_VERSION = 2**63 - 1


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    _shape: tuple[int | str | None, ...]

    @property
    def shape(self) -> list[int | str | None]:
        """A new list each time, because programs write their own sizes into it."""
        return list(self._shape)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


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
