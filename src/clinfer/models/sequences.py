"""The sequences that a layer's rows belong to, and what it keeps of their earlier tokens."""

from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import INT32
from clinfer.ir.expr import Size
from clinfer.ir.value import Value, iota
from clinfer.ir.views import narrow
from clinfer.models.settings import Attention
from clinfer.nn.rope import Rope


class Sequences:
    """The rows are `count` sequences of `tokens` each. A subclass says where the past lies."""

    count: Size
    tokens: Size
    ids: Value  # [rows], as are the next two
    positions: Value
    lengths: Value  # of each row's whole sequence
    embeddings: Value  # [rows, width], as the first layer got them
    ends: Value  # [count, tokens]: how many of the kept rows each token sees
    marks: Value  # [count, marks]: the states to keep are those after so many tokens

    def rope_table(self, rope: Rope) -> Value:
        raise NotImplementedError

    def extend(self, name: str, heads: Value, kept: int) -> tuple[Value, Value]:
        """Keeps the first of each row's heads. Gives the others, and all kept as [count, positions, kept, size]."""
        raise NotImplementedError

    def recall(self, layer: int, name: str, kept: int, size: int) -> Value:
        """What an earlier layer kept."""
        raise NotImplementedError

    def state(self, name: str, *shape: int) -> Value:
        """[count, *shape], from before these tokens. It starts as zeros."""
        raise NotImplementedError

    def keep(self, name: str, states: Value) -> None:
        """Takes [count, marks, *shape]."""
        raise NotImplementedError

    def attend(self, own: Attention, heads: Value, *, sinks: Value | None = None, bias: Value | None = None) -> Value:
        """From the new heads to what their queries find, [rows, heads * value size]."""
        if own.kv_layer is not None:
            queries, seen = heads, self.recall(own.kv_layer, "cache", 2 * own.kv_heads, own.head_size)
        else:
            queries, seen = self.extend("cache", heads, 1 if own.latent else 2 * own.kv_heads)
        if own.latent:
            keys, values = seen, narrow(seen, 3, 0, own.latent.rank)
        else:
            keys, values = (narrow(seen, 2, start, own.kv_heads) for start in (0, own.kv_heads))
        q, k, v = (each.permute([0, 2, 1, 3]) for each in (self.by_sequence(queries), keys, values))
        op = p.Attention(own.scale, own.window, own.softcap)
        found = build.attention(q, k, v, op, ends=self.ends, sinks=sinks, bias=bias)
        return found.permute([0, 2, 1, 3]).reshape([heads.shape[0], own.heads * v.shape[3]])

    def convolve(self, x: Value, taps: Value) -> Value:
        """A causal convolution of each of the channels of [rows, channels], by [taps, channels]."""
        count, channels = map(int, taps.shape)
        joined = build.inline(build.concat([self.state("window", count - 1, channels), self.by_sequence(x)], 1), x)
        marks = self.marks.shape[1]
        places = self.marks.reshape([self.count, marks, 1]) + iota(count - 1, INT32)
        places = build.inline(places).reshape([self.count, marks * (count - 1), 1])
        last = build.gather(joined, places.broadcast_to([*places.shape[:2], channels]), 1, clamps=True)
        self.keep("window", last.reshape([self.count, marks, count - 1, channels]))
        first, *others = (narrow(joined, 1, tap, self.tokens) * narrow(taps, 0, tap, 1) for tap in range(count))
        return sum(others, first).reshape(x.shape)

    def recur(self, queries: Value, keys: Value, values: Value, decays: Value, rates: Value | None = None) -> Value:
        """See `LinearAttention`; here each operand starts with an axis of rows."""
        first = self.state("state", int(values.shape[1]), int(keys.shape[2]), int(values.shape[2]))
        q, k, v, g = map(self.by_sequence, (queries, keys, values, decays))
        rates = rates and self.by_sequence(rates)
        if self.tokens == 1:  # whose few numbers are not worth a launch each
            v, g, rates = build.inline(v), build.inline(g), rates and build.inline(rates)
        found, states = build.linear_attention(q, k, v, g, first, self.marks, rates)
        self.keep("state", states)
        return found.reshape(values.shape)

    def by_sequence(self, rows: Value) -> Value:
        return rows.reshape([self.count, self.tokens, *rows.shape[1:]])
