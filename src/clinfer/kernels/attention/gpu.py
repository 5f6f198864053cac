"""The GPU schedules."""

from dataclasses import dataclass, replace

from clinfer.codegen import capabilities
from clinfer.codegen.multiply import matrix_unit, quads_unit
from clinfer.ir.dtypes import FLOAT16, FLOAT32
from clinfer.ir.expr import Size, ceil_div
from clinfer.ir.sizes import estimate
from clinfer.ir.value import Value
from clinfer.kernels.attention.ports import Attention
from clinfer.kernels.group import scratch
from clinfer.kernels.launch import COUNTERS, Launch
from clinfer.kernels.staging import CHUNK_BYTES, HALVES
from clinfer.kernels.vectors import power_of_two_from

_MOST_CHUNKS = 32  # of a head whose 16 keys and values fit in a warp's registers
_MOST_UNITS_A_GROUP = 4
_MOST_CRAMPED_VECTORS = 32  # of the values, in one work-group
_SPARE_REGISTERS = 104  # for addresses, and the chunks that pass through them


@dataclass(frozen=True)
class _Split:
    keys: int
    items: int


@dataclass(frozen=True)
class _Square:
    side: int  # in work-items, each with four queries and four keys


@dataclass(frozen=True)
class _Warps:
    count: int
    keys: int


def row(attention: Attention) -> Launch:
    """A long cache is split among work-groups, unless the queries alone fill the device.

    Joining the splits takes a second launch, unless the device promises an order between work-groups.
    """
    target, window, rows = attention.target, attention.op.window, attention.heads * attention.queries
    fence, result = capabilities.fence(target), attention.group.result

    def splits_of(split: _Split) -> tuple[Size, Size]:
        """How many there are, and the keys of each."""
        keys = attention.keys if window is None or window > 2 * split.keys else window
        splits = ceil_div(keys, split.keys)
        return (splits, split.keys) if splits != 1 and rows <= COUNTERS.size else (1, keys)

    def emit(split: _Split) -> Launch:
        (splits, keys), writes = splits_of(split), {"result": result}
        if is_split := splits != 1:
            writes |= {"partials": scratch(rows * splits * 4 * (attention.value_vectors + 1), FLOAT32)}
            writes |= {"counters": COUNTERS} if fence else {}
        signature = attention.group.signature(target, **writes)
        settings = {"SPLITS": splits, "SPLIT_KEYS": keys, "is_split": is_split}
        settings["joins"] = is_split and signature.use(fence)
        launch = attention.launch(
            signature, "gpu_row", attention.loaders(signature), settings, groups=rows * splits,
            group_size=split.items, schedule="a query a group" + f", {split.keys} keys each" * is_split,
        )  # fmt: skip
        return replace(launch, sequel=join(writes["partials"], splits)) if is_split and not fence else launch

    def join(partials: Value, splits: Size) -> Launch:
        signature = attention.group.signature(target)
        signature.read_plainly(partials=partials)
        launch = attention.launch(
            signature, "gpu_join", [], {"SPLITS": splits}, groups=rows * (1 - 1 // splits),
            group_size=min(128, target.group_size), schedule="joining a query's splits",
        )  # fmt: skip
        return replace(launch, operations=partials.size, bytes_moved=partials.size * FLOAT32.itemsize)

    sizes = (256, 256), (512, 256), (128, 128), (256, 128), (64, 64)
    return attention.tunable("gpu_row", [_Split(keys, min(items, target.group_size)) for keys, items in sizes], emit)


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


def tiles(attention: Attention) -> Launch:
    target, whole = attention.target, attention.value_vectors
    parts = ceil_div(whole, _MOST_CRAMPED_VECTORS) if target.architecture.is_cramped else 1
    vectors = ceil_div(whole, parts)

    def value_rows(side: int) -> int:
        return min(4 * side, max(4, power_of_two_from(2 * side * side // vectors + 1) // 2))

    def fits(side: int) -> bool:
        needed = 16 * (4 * side * max(18, side + 1) + value_rows(side) * vectors + side * side)
        return side == 1 or (side * side <= target.group_size and needed <= target.limits.local_memory)

    def emit(square: _Square) -> Launch:
        signature, side = attention.group.signature(target), square.side
        settings = {"SIDE": side, "VALUE_ROWS": value_rows(side), "PARTS": parts, "PART_VECTORS": vectors}
        return attention.launch(
            signature, "gpu_tiles", attention.loaders(signature), settings,
            groups=parts * attention.heads * ceil_div(attention.queries, 4 * side), group_size=side * side,
            schedule=f"tiles of {4 * side} queries",
        )  # fmt: skip

    are_few = estimate(attention.heads) * ceil_div(estimate(attention.queries), 64) < target.limits.compute_units
    are_small = vectors <= 16 and estimate(attention.queries) <= 256
    is_narrow = (are_small or (are_few and vectors <= 32)) and not target.architecture.is_cramped
    sides = (8, 16, 4, 2, 1) if is_narrow else (16, 8, 4, 2, 1)
    return attention.tunable("gpu_tiles", [_Square(side) for side in sides if fits(side)][:2], emit)


def matrix(attention: Attention) -> Launch | None:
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
        copiers = {x.name: unit.copies and x.copier(signature, "feature", FLOAT16) for x in attention.operands}
        staging = [copiers[x.name] or x.chunk_of_halves(signature, "feature") for x in attention.operands]
        settings = {
            "BLOCK": warps.keys, "KEY_CHUNKS": key_chunks, "VALUE_CHUNKS": value_chunks, "KEY_PITCH": key_pitch,
            "VALUE_PITCH": value_pitch, "VALUE_SIZE": attention.value_size, "holds_queries": holds_queries(warps),
            "staging": staging, "copies": unit.copies, "copied": [name for name, hook in copiers.items() if hook],
        }  # fmt: skip
        return attention.launch(
            signature, "gpu_matrix", [], settings, store_lanes=2,
            groups=attention.heads * ceil_div(attention.queries, queries), group_size=unit.lanes * warps.count,
            schedule=f"fp16 matrix instructions, tiles of {queries} queries by {warps.keys} keys",
        )  # fmt: skip

    is_short = value_chunks <= 8 and estimate(attention.keys) <= 256  # so that a group has little to share
    options = [_Warps(2, 64)] * is_short + [_Warps(4, 64), _Warps(4, 32), _Warps(8, 64), _Warps(2, 64), _Warps(2, 32)]
    if not unit.copies:  # many work-items, so that few chunks pass through the registers of each
        options = [_Warps(items // unit.lanes, keys) for items in (128, 64) for keys in (32, 16)]
    candidates = list(filter(fits, options))
    return attention.tunable("gpu_matrix", candidates, emit) if candidates else None
