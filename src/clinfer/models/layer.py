"""What a family's layer is made with: its weights, its settings and its sequences.

A position's heads lie side by side in one value, [rows, heads, head size]: those of the keys, then the values, then the
queries. So one launch makes them all, and one more normalises, rotates and stores them.
"""

from clinfer.ir.value import Value, apply, iota, where
from clinfer.ir.views import narrow
from clinfer.models.sequences import Sequences
from clinfer.models.settings import Attention, Convolution, Experts, LayerSettings, Recurrence, Settings
from clinfer.models.weights import Source, Weights
from clinfer.nn.reductions import rms_norm


class Layer(Weights):
    def __init__(self, model: Settings, own: LayerSettings, source: Source, sequences: Sequences) -> None:
        super().__init__(model, source)
        self.settings, self.sequences = own, sequences
        self.attends = isinstance(own.mixer, Attention)

    @property
    def attention(self) -> Attention:
        assert isinstance(self.settings.mixer, Attention)
        return self.settings.mixer

    @property
    def recurrence(self) -> Recurrence:
        assert isinstance(self.settings.mixer, Recurrence)
        return self.settings.mixer

    @property
    def experts(self) -> Experts:
        assert self.settings.experts
        return self.settings.experts

    def qkv(self, x: Value, *, needs_bias: bool = False) -> Value:
        """Projects to the heads."""
        size, counts = self.attention.head_size, self._counts()
        y = self.linears(x, needs_bias=needs_bias, **{name: count * size for name, count in counts.items()})
        return y.reshape([x.shape[0], sum(counts.values()), size])

    def qk_norm(self, heads: Value, *, norms_values: bool = False) -> Value:
        """An RMS norm of each head of the queries and the keys. That of the values has no gain."""
        names = (name.replace("value", "key") for name, count in self._counts().items() for _ in range(count))
        gains = self.joined(*((f"{name}_norm", self.attention.head_size) for name in names)).reshape(heads.shape[1:])
        normed = rms_norm(heads, self.model.epsilon)
        if norms_values:
            return normed * self.by_role(1, gains, "value")
        return self.by_role(heads, normed * gains, "value")

    def rope(self, heads: Value) -> Value:
        """Rotates the queries and the keys by their positions, in a layer that has any."""
        rope = self.attention.rope
        return self.by_role(heads, rope.rotate(heads, self.sequences.rope_table(rope)), "value") if rope else heads

    def attend(self, heads: Value, *, sinks: Value | None = None, bias: Value | None = None) -> Value:
        return self.sequences.attend(self.attention, heads, sinks=sinks, bias=bias)

    def by_role(self, chosen: Value | float, others: Value, role: str) -> Value:
        """For the heads of the keys, the values or the queries, one value, and for the rest another."""
        counts, own = self._counts(), self.attention
        if role not in counts:
            return others
        heads = iota(total := sum(counts.values())).reshape([total, 1])
        if role == "query":
            return where(heads >= total - own.heads, chosen, others)
        return where(apply("equal", heads / own.kv_heads, int(role == "value")), chosen, others)

    def convolve(self, x: Value) -> Value:
        """A short causal convolution, with the bias if there is one."""
        assert isinstance(self.settings.mixer, Recurrence | Convolution)
        channels = int(x.shape[1])
        y = self.sequences.convolve(x, self.weight("conv", self.settings.mixer.taps, channels))
        return y + self.weight("conv.bias", channels) if self.has("conv.bias") else y

    def _counts(self) -> dict[str, int]:
        own = self.attention
        return ({"key": own.kv_heads, "value": own.kv_heads} if own.kv_layer is None else {}) | {"query": own.heads}


def split(x: Value, *sizes: int) -> list[Value]:
    """Along the last axis."""
    return [narrow(x, x.rank - 1, sum(sizes[:place]), size) for place, size in enumerate(sizes)]
