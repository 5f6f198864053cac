"""The numbers that describe a language model, whatever kind of file they came from."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from clinfer.nn.activations import gelu, gelu_tanh, relu, sigmoid, silu
from clinfer.nn.rope import Rope

LARGEST_HEAD = 2**12
ACTIVATIONS = {"silu": silu, "gelu": gelu, "gelu_tanh": gelu_tanh, "relu": relu, "sigmoid": sigmoid}


class Latent(NamedTuple):
    """Keys and values come from one short vector for each position, and only the end of a key rotates."""

    query_rank: int  # 0 if queries are projected at once
    rank: int
    value_size: int
    epsilon: float


class Indexer(NamedTuple):
    """A query sees only `budget` positions, in the runs of `run` that a smaller attention scores highest."""

    heads: int
    head_size: int
    budget: int
    run: int


class Temperature(NamedTuple):
    """Queries grow with the logarithm of their position over `length`."""

    beta: float
    length: int


@dataclass(frozen=True)
class Attention:
    heads: int  # of queries
    kv_heads: int
    head_size: int
    rope: Rope | None
    scale: float  # of the scores
    window: int | None = None  # how many positions a query sees, its own included
    softcap: float | None = None
    kv_layer: int | None = None  # an earlier layer, whose keys and values it reads instead of making any
    temperature: Temperature | None = None
    latent: Latent | None = None
    indexer: Indexer | None = None


@dataclass(frozen=True)
class Recurrence:
    """A gated delta rule or a Mamba-2, after a short convolution."""

    heads: int
    key_heads: int
    key_size: int
    value_size: int
    taps: int
    are_heads_tiled: bool = False  # head h takes key head h % key_heads, rather than neighbours sharing one
    gate: str = "silu"
    step_limits: tuple[float, float] | None = None


@dataclass(frozen=True)
class Convolution:
    taps: int


@dataclass(frozen=True)
class Experts:
    count: int
    used: int  # by each token
    hidden: int
    shared_hidden: int = 0  # of the expert that every token takes
    scoring: Literal["softmax", "sigmoid"] = "softmax"
    normalizes: bool = True  # the chosen ones' weights to a sum of 1
    scale: float = 1
    groups: int = 1
    used_groups: int = 1


@dataclass(frozen=True)
class LayerSettings:
    mixer: Attention | Recurrence | Convolution  # how positions meet
    hidden: int  # the width inside the feed-forward block, if it has a dense one
    experts: Experts | None = None

    @property
    def window(self) -> int | None:
        return self.mixer.window if isinstance(self.mixer, Attention) else None


@dataclass(frozen=True)
class Settings:
    family: str
    vocabulary: int
    width: int
    context: int
    epsilon: float  # of the norms
    activation: str
    layers: tuple[LayerSettings, ...]
    has_logits: bool = True
    logit_limit: float | None = None  # for soft-capping
    # The rest belong to a family or two. Granite's:
    embedding_scale: float = 1
    residual_scale: float = 1
    logit_divisor: float = 1
    layer_embedding_width: int = 0  # Gemma 4's
    streams: int = 1  # Qwen 4's, of the residual
    stream_rank: int = 0
    swiglu_alpha: float = 1.702  # gpt-oss's
    swiglu_limit: float = 7
