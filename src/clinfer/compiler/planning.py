"""From launches over values to a plan, in which each operand is a slot, a port, a weight or a resident."""

import sys
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass

from clinfer.ir import primitives as p
from clinfer.ir.expr import Size
from clinfer.ir.sizes import Scope
from clinfer.ir.storage import memory_of, stored_as, stored_bytes
from clinfer.ir.value import Value
from clinfer.ir.views import base_of
from clinfer.kernels.launch import Launch
from clinfer.runtime.plan import Check, Dispatch, Kernel, Operand, Output, Plan


@dataclass(frozen=True)
class Draft:
    """What the compiler made of a graph. An `Input` that is not among the `inputs` is a resident of the workspace."""

    launches: Sequence[Launch]
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    scope: Scope
    usual: tuple[int, ...] | None = None  # the symbols that it was scheduled for, if they are not the present ones

    @property
    def unchained(self) -> list[Launch]:
        return [link for launch in self.launches for link in launch.links or [launch]]

    @property
    def symbols(self) -> tuple[int, ...]:
        return tuple(symbol.value for symbol in self.scope.symbols)


class _Table(dict[Hashable, int]):
    """Numbers things in the order in which they are first asked for."""

    def __missing__(self, key: Hashable) -> int:
        return self.setdefault(key, len(self))


def plan_of(draft: Draft) -> Plan:
    sizes, weights, residents, checks = _Table(), dict[Value, int](), _Table(), list[Check]()
    results = [memory_of(base_of(each)) for each in draft.outputs]
    inputs = {_port(value): number for number, value in enumerate(draft.inputs)}
    ports = {_port(value): number for number, value in enumerate(results, len(draft.inputs))} | inputs
    slots = assign_slots(draft.unchained, set(results))
    slot_sizes: list[set[int]] = [set() for _ in set(slots.values())]
    for value, slot in slots.items():
        slot_sizes[slot].add(sizes[value.size * stored_as(value).itemsize])

    def operand(value: Value) -> Operand:
        itemsize = stored_as(value).itemsize
        if value in slots:
            return Operand("slot", slots[value], itemsize)
        if _port(value) in ports:
            return Operand("port", ports[_port(value)], itemsize)
        if isinstance(value.op, p.Input):
            return Operand("resident", residents[value.op.name], itemsize)
        assert value.is_constant
        return Operand("weight", weights.setdefault(value, len(weights)), itemsize)

    def entries(shape: Sequence[Size]) -> tuple[int, ...]:
        return tuple(sizes[each] for each in shape)

    def dispatch(launch: Launch) -> Dispatch:
        first_check = len(checks) if launch.checks else None
        checks.extend(_check(each, sizes) for each in launch.checks)
        return Dispatch(
            _kernel(launch), tuple(map(operand, launch.writes + launch.reads)), first_check, entries(launch.sizes),
            sizes[launch.groups], None if launch.repeats is None else sizes[launch.repeats], launch.group_size,
            launch.index_type, tuple(map(_kernel, launch.links)),
        )  # fmt: skip

    dispatches = tuple(map(dispatch, draft.launches))
    outputs = tuple(
        Output(entries(value.shape), stored_as(value), inputs.get(_port(result)))
        for value, result in zip(draft.outputs, results, strict=True)
    )
    return Plan(
        symbols=len(draft.scope.symbols),
        guards=tuple(draft.scope.guards),
        estimates=tuple((str(size), value) for size, value in draft.scope.estimates.items()),
        sizes=tuple(map(str, sizes)),
        inputs=len(draft.inputs),
        outputs=outputs,
        slots=tuple(map(tuple, slot_sizes)),
        weights=tuple(weights),
        residents=tuple(map(str, residents)),
        checks=tuple(checks),
        dispatches=dispatches,
    )


def assign_slots(launches: Sequence[Launch], outputs: Collection[Value]) -> dict[Value, int]:
    """Gives each intermediate value a slot that no value alive at the same time has."""
    last_use = {value: step for step, launch in enumerate(launches) for value in launch.writes + launch.reads}
    slots: dict[Value, int] = {}
    capacities: list[int] = []
    free: list[int] = []
    for step, launch in enumerate(launches):
        for value in launch.writes:
            if value in outputs or value in slots or isinstance(value.op, p.Input):
                continue
            needed = stored_bytes(value)
            if not free:
                free.append(len(capacities))
                capacities.append(0)
            # Of those that fit, the one freed last is the likeliest to be in the cache still.
            fitting = [slot for slot in reversed(free) if capacities[slot] >= needed]
            slot = fitting[0] if fitting else max(free, key=capacities.__getitem__)
            free.remove(slot)
            slots[value], capacities[slot] = slot, max(capacities[slot], needed)
        free += [slots[v] for v in dict.fromkeys(launch.reads + launch.writes) if v in slots and last_use[v] == step]
    return slots


def _port(value: Value) -> object:
    return value.op.name if isinstance(value.op, p.Input) else value


def _kernel(launch: Launch) -> Kernel:
    costs = str(launch.operations), str(launch.bytes_moved)
    key = launch.choice.key if launch.choice else None
    code = launch.code._replace(source=sys.intern(launch.code.source))  # so that a stored plan holds it once
    return Kernel(launch.name, code, launch.schedule, launch.origins, *costs, key)


def _check(value: Value, sizes: _Table) -> Check:
    origin = f"{value.origin}: " if value.origin else ""
    if isinstance(value.op, p.Require):
        return Check(origin + value.op.message, None)
    assert isinstance(value.op, p.Gather | p.Scatter | p.Write | p.Project)
    extent = value.inputs[1].shape[0] if isinstance(value.op, p.Project) else value.inputs[0].shape[value.op.axis]
    return Check(f"{origin}an index is out of range for an axis of size", sizes[extent])
