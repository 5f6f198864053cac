"""What a family's layer is made with: its weights, its settings and attention.

A position's heads lie side by side in one value, [positions, heads, head size]: those of the keys, then the values,
then the queries. So one launch makes them all, and one more normalises, rotates and stores them.
"""

from collections.abc import Callable

from clinfer.ir.value import Value, apply, iota, where
from clinfer.ir.views import narrow
from clinfer.models.settings import LayerSettings, Settings
from clinfer.models.weights import Source, Weights
from clinfer.nn.linear import project
from clinfer.nn.reductions import rms_norm

# From the new positions' heads to what their queries find, [positions, heads * head size]. It knows the earlier ones.
Attend = Callable[[Value], Value]


class Layer(Weights):
    def __init__(self, model: Settings, own: LayerSettings, source: Source, rope_table: Value, attend: Attend) -> None:
        super().__init__(model, source)
        self.settings, self.attend, self._rope_table = own, attend, rope_table

    def qkv(self, x: Value, *, needs_bias: bool = False) -> Value:
        """Projects to the heads."""
        own = self.settings
        counts = {"key": own.kv_heads, "value": own.kv_heads, "query": own.heads}
        sizes = {name: count * own.head_size for name, count in counts.items()}
        y = project(x, *(self.weight(name, size, self.model.width) for name, size in sizes.items()))
        if needs_bias or any(self.has(f"{name}.bias") for name in sizes):
            y += self.joined(*((f"{name}.bias", size) for name, size in sizes.items()))
        return y.reshape([x.shape[0], sum(counts.values()), own.head_size])

    def qk_norm(self, heads: Value) -> Value:
        """An RMS norm of each head of the queries and the keys."""
        own = self.settings
        names = ["key_norm"] * 2 * own.kv_heads + ["query_norm"] * own.heads
        gains = self.joined(*((name, own.head_size) for name in names)).reshape(heads.shape[1:])
        return self._sparing_values(heads, rms_norm(heads, self.model.epsilon) * gains)

    def rope(self, heads: Value) -> Value:
        """Rotates the queries and the keys by their positions."""
        return self._sparing_values(heads, self.settings.rope.rotate(heads, self._rope_table))

    def _sparing_values(self, heads: Value, changed: Value) -> Value:
        count = heads.shape[1]
        return where(apply("equal", iota(count).reshape([count, 1]) / self.settings.kv_heads, 1), heads, changed)


def split_heads(heads: Value, settings: LayerSettings) -> tuple[Value, Value]:
    """The keys and values, which a cache keeps, and the queries."""
    kept = 2 * settings.kv_heads
    return narrow(heads, 1, 0, kept), narrow(heads, 1, kept, settings.heads)
