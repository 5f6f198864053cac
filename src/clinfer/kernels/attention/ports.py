"""What the schedules share: the sizes, the hooks and the settings."""

from collections.abc import Callable, Iterable, Mapping

from clinfer.codegen.hooks import Hook
from clinfer.codegen.scalars import literal
from clinfer.codegen.signature import Signature
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT32
from clinfer.ir.expr import Size, ceil_div
from clinfer.ir.sizes import current
from clinfer.kernels.choosing import Parameters, tunable
from clinfer.kernels.group import Group
from clinfer.kernels.staging import Operand
from clinfer.runtime.launch import Launch
from clinfer.runtime.target import Target


class Attention:
    def __init__(self, group: Group, target: Target) -> None:
        assert group.anchor is not None and isinstance(group.anchor.op, p.Attention)
        self.group, self.target, self.result, self.op = group, target, group.anchor, group.anchor.op
        batch, heads, self.queries, _ = self.result.shape
        self.heads, self.keys = batch * heads, self.result.inputs[1].shape[2]
        self.key_size, self.value_size = (int(x.shape[3]) for x in self.result.inputs[1:3])
        self.key_vectors, self.value_vectors = (
            ceil_div(size, target.lanes) for size in (self.key_size, self.value_size)
        )
        self.operands = [
            Operand(name, value, dict(zip(("batch", "head", "position", "feature"), value.shape, strict=True)))
            for name, value in zip(("query", "key", "value"), self.result.inputs, strict=False)
        ]

    def tunable(self, template: str, candidates: Iterable[Parameters], emit: Callable[[Parameters], Launch]) -> Launch:
        """The keys are left out of its class, since one plan serves a cache as it grows."""
        sizes = current(self.heads), current(self.queries), self.key_size, self.value_size
        return tunable(f"attention/{template}", sizes, candidates, emit, self.target)

    def loaders(self, signature: Signature) -> list[str]:
        return [each.loader(signature, "feature", self.target.lanes, ends_in_zeros=True) for each in self.operands]

    def launch(
        self, signature: Signature, template: str, hooks: list[str], settings: Mapping[str, object], *,
        groups: Size, group_size: int, schedule: str, bias_along: str | None = None, store_lanes: int | None = None,
    ) -> Launch:  # fmt: skip
        op, (batch, heads), lanes = self.op, self.result.shape[:2], self.target.lanes
        hooks = [*hooks, self._store_hook(signature, store_lanes or lanes)]
        for bias in self.result.inputs[3:]:
            axes = dict(zip(("batch", "head", "query", "key"), bias.shape, strict=True))
            hook = Hook(signature, "load_bias", axes, vector=bias_along, lanes=lanes if bias_along else 1)
            hooks.append(hook.load(bias, hook.index))
        exp = f"{signature.helper('fade', 'float', lanes)}((x) * M_LOG2E_F)" if self.target.is_cpu else "exp(x)"
        settings = {
            **settings, "VECTOR": f"float{lanes}", "LANES": lanes, "BATCH": batch, "HEADS": heads,
            "SHARING": int(heads) // int(self.result.inputs[1].shape[1]), "QUERIES": self.queries, "KEYS": self.keys,
            "KEY_VECTORS": self.key_vectors, "VALUE_VECTORS": self.value_vectors,
            "EXP(x)": exp,
            "PAST": 0 if op.past is None else op.past, "SCALE": literal(op.scale, FLOAT32).code, "lanes": lanes,
            "is_causal": op.past is not None, "window": op.window, "has_bias": len(self.result.inputs) > 3,
        }  # fmt: skip
        return self.group.launch(
            signature, f"attention/{template}.cl", hooks, settings,
            groups=groups, group_size=group_size, schedule=schedule,
            operations=2 * self.heads * self.queries * self.keys * (self.key_size + self.value_size),
        )  # fmt: skip

    def _store_hook(self, signature: Signature, lanes: int) -> str:
        axes = dict(zip(("batch", "head", "query", "feature"), self.result.shape, strict=True))
        hook = Hook(signature, "store", axes, vector="feature", lanes=lanes, computed=self.group.computed)
        hook.give(self.result, "mean", lanes)
        return self.group.store(hook, hook.index)
