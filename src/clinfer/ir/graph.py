"""A graph is whatever its outputs depend on. Passes build new graphs with `rewrite`."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from functools import cached_property

from clinfer.ir import primitives as p
from clinfer.ir.value import Value


def in_order(roots: Iterable[Value], stop: Callable[[Value], bool] = lambda value: False) -> list[Value]:
    """Each value after its inputs, leaving out those that `stop` accepts and what only they need."""
    ordered: list[Value] = []
    seen: set[Value] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        value, is_ready = stack.pop()
        if is_ready:
            ordered.append(value)
        elif value not in seen and not stop(value):
            seen.add(value)
            stack.append((value, True))
            stack += [(each, False) for each in reversed(value.inputs)]
    return ordered


def attribute(roots: Iterable[Value], origin: str | None) -> None:
    """Names the source node of values that were just built."""
    for value in in_order(roots, stop=lambda value: value.origin is not None):
        value.origin = origin or ""


@dataclass(frozen=True)
class Graph:
    outputs: tuple[Value, ...]

    @cached_property
    def values(self) -> list[Value]:
        return in_order(self.outputs)

    @cached_property
    def users(self) -> dict[Value, list[Value | None]]:
        """What reads each value; None stands for the caller."""
        users: dict[Value, list[Value | None]] = defaultdict(list)
        for value in self.values:
            for each in value.inputs:
                users[each].append(value)
        for output in self.outputs:
            users[output].append(None)
        return users

    def rewrite(self, rule: Callable[[Value, Value], Value]) -> "Graph":
        """Replaces each value by `rule(the value on its rewritten inputs, the value as it was)`."""
        new: dict[Value, Value] = {}
        for value in self.values:
            new[value] = rule(value.with_inputs([new[each] for each in value.inputs]), value)
            if new[value].origin is None:
                attribute([new[value]], value.origin)
        return Graph(tuple(new[output] for output in self.outputs))

    def __str__(self) -> str:
        names = {value: f"%{number}" for number, value in enumerate(self.values)}
        lines = [describe(value, names) for value in self.values]
        return "\n".join([*lines, "return " + ", ".join(names[output] for output in self.outputs)])


def describe(value: Value, names: dict[Value, str]) -> str:
    op = value.op
    if isinstance(op, p.Constant):
        details = [str(op.array.tolist()) if op.array.size <= 4 else "..."]
    else:
        details = [repr(each) for field in fields(op) if (each := getattr(op, field.name)) is not None]
    call = f"{type(op).__name__.lower()}({', '.join([names[each] for each in value.inputs] + details)})"
    order = f" order {list(value.order)}" if value.order else ""
    order += " in halves" * value.is_halved
    origin = f"  # {value.origin}" if value.origin else ""
    return f"{names[value]}: {value.dtype}{list(value.shape)}{order} = {call}{origin}"
