"""What the schedules share: the sizes, the hooks and the settings."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from clinfer.codegen.hooks import Hook
from clinfer.codegen.scalars import literal
from clinfer.codegen.signature import Signature
from clinfer.ir import primitives as p
from clinfer.ir.build import attention_logits, extras_of
from clinfer.ir.dtypes import FLOAT32
from clinfer.ir.expr import Size, ceil_div
from clinfer.ir.sizes import current
from clinfer.ir.value import placeholder
from clinfer.kernels.choosing import Parameters, tunable
from clinfer.kernels.group import Group
from clinfer.kernels.launch import Launch
from clinfer.kernels.staging import Operand
from clinfer.runtime.target import Target


class Attention:
    def __init__(self, group: Group, target: Target) -> None:
        assert group.anchor is not None and isinstance(group.anchor.op, p.Attention)
        self.group, self.target, self.result, self.op = group, target, group.anchor, group.anchor.op
        batch, heads, self.queries, _ = self.result.shape
        self.heads, self.keys = batch * heads, self.result.inputs[1].shape[2]
        self.heads_per_kv = int(heads) // int(self.result.inputs[1].shape[1])
        self.key_size, self.value_size = (int(x.shape[3]) for x in self.result.inputs[1:3])
        self.key_vectors, self.value_vectors = (
            ceil_div(size, target.lanes) for size in (self.key_size, self.value_size)
        )
        self.extras = extras_of(self.result)
        self.operands = [
            Operand(name, value, dict(zip(("batch", "head", "position", "feature"), value.shape, strict=True)))
            for name, value in zip(("query", "key", "value"), self.result.inputs, strict=False)
        ]

    @property
    def at_once(self) -> int:
        """Vectors that a GPU's work-item has on their way from memory."""
        architecture = self.target.architecture
        return 16 if architecture.is_fitted else 4 if architecture.is_cramped else 8

    def tunable(self, template: str, candidates: Iterable[Parameters], emit: Callable[[Parameters], Launch]) -> Launch:
        """The keys are left out of its class, since one plan serves a cache as it grows."""
        sizes = current(self.heads), current(self.queries), self.key_size, self.value_size
        return tunable(f"attention/{template}", sizes, candidates, emit, self.target)

    def loaders(self, signature: Signature) -> list[str]:
        return [each.loader(signature, "feature", self.target.lanes, ends_in_zeros=True) for each in self.operands]

    def launch(
        self, signature: Signature, template: str, hooks: list[str], settings: Mapping[str, object], *,
        groups: Size, group_size: int, schedule: str, scores_along: str | None = None, store_lanes: int | None = None,
    ) -> Launch:  # fmt: skip
        op, (batch, heads), lanes = self.op, self.result.shape[:2], self.target.lanes
        hooks = [*hooks, self._store_hook(signature, store_lanes or lanes)]
        hooks += [self._logit_hook(signature, scores_along), *self._extra_loaders(signature)]
        exp = f"{signature.helper('exp2', 'float', lanes)}((x) * M_LOG2E_F, -125)" if self.target.is_cpu else "exp(x)"
        settings = {
            **settings, "VECTOR": f"float{lanes}", "LANES": lanes, "BATCH": batch, "HEADS": heads,
            "HEADS_PER_KV": self.heads_per_kv, "QUERIES": self.queries,
            "KEYS": self.keys, "KEY_VECTORS": self.key_vectors, "VALUE_VECTORS": self.value_vectors,
            "EXP(x)": exp, "SCALE": literal(op.scale, FLOAT32).code, "lanes": lanes,
            "has_ends": "ends" in self.extras, "has_sinks": "sinks" in self.extras,
            "window": op.window, "skips_hidden": op.skips_hidden,
        }  # fmt: skip
        return self.group.launch(
            signature, f"attention/{template}.cl", hooks, settings,
            groups=groups, group_size=group_size, schedule=schedule,
            operations=2 * self.heads * self.queries * self.keys * (self.key_size + self.value_size),
        )  # fmt: skip

    def _logit_hook(self, signature: Signature, along: str | None) -> str:
        """From a scaled score, or a vector of them, to what the softmax takes."""
        scores = placeholder("scores", (*self.result.shape[:3], self.keys), FLOAT32)
        axes = dict(zip(("batch", "head", "query", "key"), scores.shape, strict=True))
        changes = [self.extras[name] for name in ("bias", "mask") if name in self.extras]
        lanes = self.target.lanes if along else 1
        hook = Hook(signature, "logit", axes, vector=along, lanes=lanes)
        hook.give(scores, "score", lanes)
        return hook.load(hook.body.inline(attention_logits(self.op, scores, *changes), changes), hook.index)

    def _extra_loaders(self, signature: Signature) -> Iterator[str]:
        for extra, name, axes in ("ends", "load_end", ("batch", "query")), ("sinks", "load_sink", ("head",)):
            if value := self.extras.get(extra):
                hook = Hook(signature, name, dict(zip(axes, value.shape, strict=True)))
                yield hook.load(value, hook.index)

    def _store_hook(self, signature: Signature, lanes: int) -> str:
        axes = dict(zip(("batch", "head", "query", "feature"), self.result.shape, strict=True))
        hook = Hook(signature, "store", axes, vector="feature", lanes=lanes, computed=self.group.computed)
        hook.give(self.result, "mean", lanes)
        return self.group.store(hook, hook.index)
