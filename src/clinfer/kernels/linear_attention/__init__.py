"""Linear attention. A head's state stays in registers or the first-level cache while the tokens pass in order.

The columns of a state never meet, so they are what is shared out. On a GPU, both sums of a token are taken over the
state before it, so that they need one exchange: the output is decay * q' S + (q' k) u.
"""

import math
from dataclasses import dataclass

from clinfer.codegen.hooks import Hook
from clinfer.codegen.signature import Signature
from clinfer.ir.expr import Size, ceil_div
from clinfer.ir.sizes import estimate
from clinfer.ir.value import Value, placeholder
from clinfer.kernels.choosing import tunable
from clinfer.kernels.group import Group
from clinfer.kernels.launch import Launch
from clinfer.kernels.vectors import power_of_two_from
from clinfer.runtime.target import Target


@dataclass(frozen=True)
class _Team:
    columns: int
    slices: int  # of the rows
    chunk: int  # tokens


def emit(group: Group, target: Target) -> Launch:
    _, keys, values, *_ = group.result.inputs
    key_size, value_size = int(keys.shape[3]), int(values.shape[3])
    if target.is_cpu:
        # A lone token's state comes from memory, in whole rows if it can. A prompt's should stay in the nearest cache.
        across = ceil_div(value_size, target.lanes)
        vectors = math.gcd(across, 8 if estimate(values.shape[1]) == 1 else 4)
        words = f"{vectors * target.lanes} columns"
        return _launch(group, target, "cpu", target.lanes, across // vectors, 1, {"VECTORS": vectors}, words)

    def team_of(columns: int, rows: int) -> _Team:
        slices = min(power_of_two_from(ceil_div(key_size, rows)), target.group_size)
        columns = min(columns, power_of_two_from(value_size), target.group_size // slices)
        token_bytes = 4 * (8 * slices * ceil_div(key_size, 4 * slices) + columns + 2)
        return _Team(
            columns, slices, max(1, min(16, (target.limits.local_memory - 32 * columns * slices) // token_bytes))
        )

    def emit_team(team: _Team) -> Launch:
        settings = {"COLUMNS": team.columns, "SLICES": team.slices, "CHUNK": team.chunk}
        blocks, words = ceil_div(value_size, team.columns), f"{team.columns} columns in {team.slices} slices"
        return _launch(group, target, "gpu", 1, blocks, team.columns * team.slices, settings, words)

    shapes = (32, 32), (32, 16), (16, 16), (64, 32)
    teams = [team_of(*each) for each in (shapes if target.architecture.is_fitted else shapes[1:3])]
    return tunable("linear_attention/gpu", (int(values.shape[2]), key_size, value_size), teams, emit_team, target)


def _launch(
    group: Group, target: Target, template: str, lanes: int, blocks: int, items: int, own: dict[str, int], words: str
) -> Launch:
    _, keys, values, _, _, marks, *rates = group.result.inputs
    (batch, tokens, heads, value_size), key_size = values.shape, int(keys.shape[3])
    signature = group.signature(target, result=group.parts[0], states=group.parts[1])
    settings = {
        **own, "VECTOR": f"float{lanes}", "TOKENS": tokens, "HEADS": heads, "KEY_SIZE": key_size, "BLOCKS": blocks,
        "VALUE_SIZE": value_size, "HEADS_PER_KEY": int(heads) // int(keys.shape[2]), "MARKS": marks.shape[1],
        "has_rates": bool(rates),
    }  # fmt: skip
    return group.launch(
        signature, f"linear_attention/{template}.cl", _hooks(group, signature, lanes), settings,
        groups=batch * heads * blocks, group_size=items, schedule=words, operations=7 * values.size * key_size,
    )  # fmt: skip


def _hooks(group: Group, signature: Signature, lanes: int) -> list[str]:
    def hook_for(name: str, value: Value, axes: str) -> Hook:
        sizes: dict[str, Size] = dict(zip(axes.split(), value.shape, strict=True))
        is_vector = lanes > 1 and "column" in sizes
        return Hook(signature, name, sizes, vector="column" if is_vector else None, lanes=lanes if is_vector else 1)

    def loader(name: str, value: Value, axes: str) -> str:
        hook = hook_for(f"load_{name}", value, axes)
        return hook.load(value, hook.index, past_end=0)

    def storer(name: str, part: Value, axes: str) -> str:
        hook, given = hook_for(f"store_{name}", part, axes), placeholder(name, part.shape, part.dtype)
        hook.give(given, "x", lanes)
        hook.body.store(part, hook.index, hook.body.element(given, hook.index))
        return hook.function("void")

    axes = {
        "query": "batch token head row", "key": "batch token head row", "value": "batch token head column",
        "decay": "batch token head", "state": "batch head row column", "mark": "batch mark", "rate": "batch token head",
    }  # fmt: skip
    return [
        *(loader(name, each, own) for (name, own), each in zip(axes.items(), group.result.inputs, strict=False)),
        storer("output", group.parts[0], axes["value"]),
        storer("state", group.parts[1], "batch mark head row column"),
    ]
