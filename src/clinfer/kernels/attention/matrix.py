"""The GPU schedules for matrix instructions."""

from dataclasses import dataclass

from clinfer.codegen import capabilities
from clinfer.codegen.multiply import matrix_unit, quads_unit
from clinfer.ir.dtypes import FLOAT16
from clinfer.ir.expr import ceil_div
from clinfer.ir.sizes import estimate
from clinfer.kernels.attention.ports import Attention
from clinfer.kernels.launch import Launch
from clinfer.kernels.staging import CHUNK_BYTES, HALVES
from clinfer.kernels.vectors import power_of_two_from

_MOST_CHUNKS = 32  # of a head whose 16 keys and values fit in a warp's registers
_MOST_UNITS_A_GROUP = 4
_GROUP_PITCH = 8  # chunks in a line that warp groups read
_SPARE_REGISTERS = 104  # for addresses, and the chunks that pass through them


@dataclass(frozen=True)
class _Warps:
    count: int
    keys: int


@dataclass(frozen=True)
class _WarpGroups(_Warps):
    in_groups: bool = True  # only here, since the fields are the names under which tuning results are stored


def heads(attention: Attention) -> Launch | None:
    """With matrix instructions, if the heads are narrow enough, and the queries keep much of the device busy."""
    target, per_kv = attention.target, attention.heads_per_kv
    key_chunks, value_chunks = (ceil_div(size, HALVES) for size in (attention.key_size, attention.value_size))
    groups = attention.heads // per_kv * ceil_div(per_kv, 8) * attention.queries
    if (
        not (unit := quads_unit(target))
        or max(key_chunks, value_chunks) > _MOST_CHUNKS
        or _MOST_UNITS_A_GROUP * estimate(groups) < target.limits.compute_units
    ):
        return None

    def fits(warps: _Warps) -> bool:
        needed = warps.count * min(per_kv, 8) * (256 * ceil_div(value_chunks, 8) + 24)
        return needed <= target.limits.local_memory and 32 * warps.count <= target.group_size

    def emit(warps: _Warps) -> Launch:
        signature = attention.group.signature(target)
        signature.use(unit)
        staging = [each.chunk_of_halves(signature, "feature") for each in attention.operands]
        settings = {"KEY_CHUNKS": key_chunks, "VALUE_CHUNKS": value_chunks, "staging": staging}
        return attention.launch(
            signature, "gpu_heads", [], settings, groups=groups, group_size=32 * warps.count,
            schedule=f"fp16 matrix instructions, a query of {min(per_kv, 8)} heads a group",
        )  # fmt: skip

    counts = (4, 8, 2, 1) if estimate(groups) > 2 * target.limits.compute_units else (8, 4, 2, 1)
    return attention.tunable("gpu_heads", filter(fits, (_Warps(count, 16) for count in counts)), emit)


def tiles(attention: Attention) -> Launch | None:
    """With matrix instructions, if the heads are narrow enough."""
    target = attention.target
    if not (unit := matrix_unit(target, "attention")):
        return None
    key_chunks, value_chunks = (ceil_div(size, HALVES) for size in (attention.key_size, attention.value_size))
    key_pitch, value_pitch = (max(2, power_of_two_from(chunks)) for chunks in (key_chunks, value_chunks))

    def registers_left(warps: _Warps) -> int:
        sums = (HALVES * value_chunks + warps.keys) * unit.rows // unit.lanes
        return unit.registers - sums - _SPARE_REGISTERS

    def holds_queries(warps: _Warps) -> bool:
        return unit.copies or 2 * ceil_div(key_chunks, 2) * unit.row_words <= registers_left(warps)

    def fits(warps: _Warps) -> bool:
        values, queries = warps.keys * value_pitch, unit.rows * warps.count * key_pitch
        chunks = warps.keys * key_pitch + (max(values, queries) if holds_queries(warps) else values + queries)
        has_room = CHUNK_BYTES * chunks <= target.limits.local_memory
        return (
            has_room
            and (unit.copies or registers_left(warps) >= warps.keys - 16)
            and unit.lanes * warps.count <= target.group_size
        )

    def emit(warps: _Warps) -> Launch:
        signature, queries = attention.group.signature(target), unit.rows * warps.count
        signature.use(unit)
        if in_groups := isinstance(warps, _WarpGroups):
            signature.use(capabilities.warp_groups(target), warps.keys)
        copiers = {x.name: unit.copies and x.copier(signature, "feature", FLOAT16) for x in attention.operands}
        staging = [copiers[x.name] or x.chunk_of_halves(signature, "feature") for x in attention.operands]
        settings = {
            "BLOCK": warps.keys, "KEY_CHUNKS": key_chunks, "VALUE_CHUNKS": value_chunks, "KEY_PITCH": key_pitch,
            "VALUE_PITCH": value_pitch, "VALUE_SIZE": attention.value_size, "holds_queries": holds_queries(warps),
            "staging": staging, "copies": unit.copies, "copied": [name for name, hook in copiers.items() if hook],
            "in_groups": in_groups,
        }  # fmt: skip
        if in_groups:  # two stages of keys and values, and the queries
            settings["SHARED_CHUNKS"] = (4 * warps.keys + queries) * _GROUP_PITCH
        return attention.launch(
            signature, "gpu_matrix", [], settings, store_lanes=2,
            groups=attention.heads * ceil_div(attention.queries, queries), group_size=unit.lanes * warps.count,
            schedule=f"fp16 matrix instructions, tiles of {queries} queries by {warps.keys} keys"
            + ", in warp groups" * in_groups,
        )  # fmt: skip

    is_short = value_chunks <= 8 and estimate(attention.keys) <= 256  # so that a group has little to share
    options = [_Warps(2, 64)] * is_short + [_Warps(4, 64), _Warps(4, 32), _Warps(8, 64), _Warps(2, 64), _Warps(2, 32)]
    if not unit.copies:  # many work-items, so that few chunks pass through the registers of each
        options = [_Warps(items // unit.lanes, keys) for items in (128, 64) for keys in (32, 16)]
    are_few = is_short and estimate(attention.heads * attention.queries) < 64 * target.limits.compute_units
    if key_pitch == value_pitch == _GROUP_PITCH and not are_few and capabilities.warp_groups(target):
        options = [_WarpGroups(4, 64), _WarpGroups(8, 64), *options]
    candidates = list(filter(fits, options))
    return attention.tunable("gpu_matrix", candidates, emit) if candidates else None
