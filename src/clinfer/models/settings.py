"""The numbers that describe a language model, whatever kind of file they came from."""

from dataclasses import dataclass

from clinfer.nn.activations import gelu, gelu_tanh, relu, silu
from clinfer.nn.rope import Rope

LARGEST_HEAD = 2**12
ACTIVATIONS = {"silu": silu, "gelu": gelu, "gelu_tanh": gelu_tanh, "relu": relu}


@dataclass(frozen=True)
class LayerSettings:
    heads: int  # of queries
    kv_heads: int
    head_size: int
    hidden: int  # the width inside the feed-forward block
    rope: Rope
    scale: float  # of attention's scores
    window: int | None  # how many positions a query sees, its own included


@dataclass(frozen=True)
class Settings:
    family: str
    vocabulary: int
    width: int
    context: int
    epsilon: float  # of the norms
    activation: str
    layers: tuple[LayerSettings, ...]
    logit_limit: float | None = None  # for soft-capping
