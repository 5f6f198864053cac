"""BERT and RoBERTa."""

from typing import Any

from clinfer.frontends.checkpoints.checkpoint import Name
from clinfer.frontends.checkpoints.folder.config import Config
from clinfer.frontends.checkpoints.folder.dialects.common import Dialect
from clinfer.frontends.checkpoints.tensors import Tensor, part
from clinfer.models.settings import Attention

_NORMS = {"embeddings": "embedding", "attention.output": "post_attention", "output": "post_ffn"}


class Bert(Dialect, types="bert"):
    family, epsilon_key, has_layer_types = "bert", "layer_norm_eps", False
    defaults = {"max_position_embeddings": 512, "layer_norm_eps": 1e-12, "hidden_act": "gelu"}
    names = {
        "embeddings.word_embeddings": "embeddings", "embeddings.position_embeddings": "positions",
        "embeddings.token_type_embeddings": "token_type", "attention.self.query": "query", "attention.self.key": "key",
        "attention.self.value": "value", "attention.output.dense": "attention_output", "intermediate.dense": "up",
        "output.dense": "down",
        **{
            f"{module}.LayerNorm{theirs}": f"{norm}_norm{ours}"
            for module, norm in _NORMS.items()
            for theirs, ours in {"": "", ".gamma": "", ".beta": ".bias"}.items()
        },
    }  # fmt: skip

    def __init__(self, config: Config) -> None:
        config.pop("is_causal", None)
        super().__init__(config)
        config.require("is_decoder", False)
        config.require("position_embedding_type", "absolute")

    def more_settings(self) -> dict[str, Any]:
        return {"has_logits": False}

    def context(self) -> int:
        return self.config.count("max_position_embeddings")

    def attention(self, layer: int) -> Attention:
        heads, size = self.config.count("num_attention_heads"), self.head_size(layer)
        return Attention(heads, heads, size, None, size**-0.5)


class Roberta(Bert, types="roberta xlm-roberta"):
    """Its positions count from after the padding token's number."""

    def prepare(self, tensors: dict[Name, Tensor]) -> None:
        if positions := tensors.get((None, "positions")):
            tensors[None, "positions"] = part(positions, 0, slice(-self.context(), None))

    def context(self) -> int:
        return super().context() - self.config.count("pad_token_id", 1, least=0) - 1
