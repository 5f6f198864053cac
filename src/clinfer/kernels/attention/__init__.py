"""Attention with an online softmax: keys are taken in blocks, and no score reaches memory.

Many queries go in tiles, which share each key that they load. A few, as in decoding, each walk the keys alone.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from clinfer.codegen.hooks import Hook
from clinfer.codegen.scalars import literal
from clinfer.codegen.signature import Signature
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT32
from clinfer.ir.expr import Size, ceil_div
from clinfer.ir.sizes import estimate
from clinfer.ir.value import Value
from clinfer.kernels.group import Group, scratch
from clinfer.kernels.vectors import power_of_two_from
from clinfer.runtime.launch import COUNTERS, Launch
from clinfer.runtime.target import Target

_MOST_LONE_QUERIES = 4
_KEYS_PER_SPLIT = 512


def emit(group: Group, target: Target) -> Launch:
    assert group.anchor is not None and isinstance(group.anchor.op, p.Attention)
    attention = _Attention(group, target, group.anchor, group.anchor.op)
    if estimate(group.anchor.shape[2]) > _MOST_LONE_QUERIES:
        return attention.cpu_tiles() if target.is_cpu else attention.gpu_tiles()
    return attention.cpu_row() if target.is_cpu else attention.gpu_row()


@dataclass
class _Attention:
    group: Group
    target: Target
    result: Value
    op: p.Attention

    def __post_init__(self) -> None:
        batch, heads, self.queries, _ = self.result.shape
        self.heads, self.keys = batch * heads, self.result.inputs[1].shape[2]
        self.key_vectors, self.value_vectors = (
            -(-int(x.shape[3]) // self.target.lanes) for x in self.result.inputs[1:3]
        )

    def cpu_row(self) -> Launch:
        return self._launch("cpu_row", self.heads * self.queries, 1, "a query an item", {}, bias_along="key")

    def cpu_tiles(self) -> Launch:
        lanes = self.target.lanes
        vectors = min(4 if lanes == 16 else 2, -(-estimate(self.queries) // lanes))
        groups, words = self.heads * ceil_div(self.queries, vectors * lanes), f"tiles of {vectors * lanes} queries"
        return self._launch("cpu_tiles", groups, 1, words, {"TILE_VECTORS": vectors}, bias_along="query")

    def gpu_tiles(self) -> Launch:
        limits, side = self.target.limits, 1 << (self.target.group_size.bit_length() - 1) // 2

        def value_rows(side: int) -> int:
            return min(4 * side, max(4, power_of_two_from(2 * side * side // self.value_vectors + 1) // 2))

        def local_bytes(side: int) -> int:
            return 16 * (4 * side * max(18, side + 1) + value_rows(side) * self.value_vectors + side * side)

        tiles = estimate(self.heads) * -(-estimate(self.queries) // (4 * side))
        side = min(side, 8) if tiles < limits.compute_units and self.value_vectors <= 32 else side
        while side > 1 and local_bytes(side) > limits.local_memory:
            side //= 2
        groups, settings = self.heads * ceil_div(self.queries, 4 * side), {"SIDE": side, "VALUE_ROWS": value_rows(side)}
        return self._launch("gpu_tiles", groups, side * side, f"tiles of {4 * side} queries", settings)

    def gpu_row(self) -> Launch:
        """A long cache is split among work-groups, unless the queries alone fill the device."""
        rows, items, words = self.heads * self.queries, self.target.group_size, "a query a group"
        keys = self.keys if self.op.window is None or self.op.window > 2 * _KEYS_PER_SPLIT else self.op.window
        splits = ceil_div(keys, _KEYS_PER_SPLIT)
        if splits == 1 or rows > COUNTERS.size:
            return self._launch("gpu_row", rows, items, words, {"SPLITS": 1, "SPLIT_KEYS": keys})
        partials = scratch(rows * splits * (4 * self.value_vectors + 2), FLOAT32)
        settings, words = {"SPLITS": splits, "SPLIT_KEYS": _KEYS_PER_SPLIT}, f"{words}, {_KEYS_PER_SPLIT} keys each"
        return self._launch("gpu_row", rows * splits, items, words, settings, partials=partials, counters=COUNTERS)

    def _launch(
        self, template: str, groups: Size, group_size: int, schedule: str, settings: Mapping[str, Size],
        bias_along: str | None = None, **writes: Value,
    ) -> Launch:  # fmt: skip
        signature, lanes = self.group.signature(self.target, result=self.group.result, **writes), self.target.lanes
        hooks = [self._store_hook(signature)]
        for name, value in zip(("load_query", "load_key", "load_value"), self.result.inputs, strict=False):
            axes = dict(zip(("batch", "head", "position", "feature"), value.shape, strict=True))
            hook = Hook(signature, name, axes, vector="feature", lanes=lanes)
            hooks.append(hook.load(value, hook.index, past_end=0))
        for bias in self.result.inputs[3:]:
            axes = dict(zip(("batch", "head", "query", "key"), bias.shape, strict=True))
            hook = Hook(signature, "load_bias", axes, vector=bias_along, lanes=lanes if bias_along else 1)
            hooks.append(hook.load(bias, hook.index))
        exp = signature.helper("exp", "float", lanes) if self.target.is_cpu else "exp"
        widths = self.result.inputs[0].shape[3] + self.result.shape[3]
        return self.group.launch(
            signature, f"attention/{template}.cl", hooks,
            self._settings({**settings, "EXP": exp, "is_split": bool(writes)}),
            groups=groups, group_size=group_size, schedule=schedule,
            operations=2 * self.heads * self.queries * self.keys * widths,
        )  # fmt: skip

    def _store_hook(self, signature: Signature) -> str:
        axes, lanes = (
            dict(zip(("batch", "head", "query", "feature"), self.result.shape, strict=True)),
            self.target.lanes,
        )
        hook = Hook(signature, "store", axes, vector="feature", lanes=lanes, computed=self.group.computed)
        hook.give(self.result, "mean", lanes)
        return self.group.store(hook, hook.index)

    def _settings(self, own: Mapping[str, object]) -> dict[str, object]:
        op, (batch, heads), lanes = self.op, self.result.shape[:2], self.target.lanes
        return {
            **own, "VECTOR": f"float{lanes}", "LANES": lanes, "BATCH": batch, "HEADS": heads,
            "SHARING": int(heads) // int(self.result.inputs[1].shape[1]), "QUERIES": self.queries, "KEYS": self.keys,
            "KEY_VECTORS": self.key_vectors, "VALUE_VECTORS": self.value_vectors,
            "PAST": 0 if op.past is None else op.past, "SCALE": literal(op.scale, FLOAT32).code, "lanes": lanes,
            "is_causal": op.past is not None, "window": op.window, "has_bias": len(self.result.inputs) > 3,
        }  # fmt: skip
