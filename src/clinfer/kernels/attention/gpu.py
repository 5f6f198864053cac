"""The GPU schedules."""

import itertools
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
from clinfer.runtime.target import Target

_MOST_CHUNKS = 32  # of a head whose 16 keys and values fit in a warp's registers
_MOST_UNITS_A_GROUP = 4
_LEAST_SPLITS, _MOST_SPLITS = 16, 64  # of a cache that is long enough; one work-item joins them all
_LEAST_SPLIT_KEYS, _KEYS_A_JOIN = 256, 48  # of tiles; a join takes as long as that many keys
_CLEAR_GAIN = 0.95  # a smaller one is not worth the memory
_MOST_CRAMPED_VECTORS = 32  # of the values, in one work-group
_SPARE_REGISTERS = 104  # for addresses, and the chunks that pass through them


@dataclass(frozen=True)
class _Split:
    keys: int  # at least
    items: int
    heads: int


@dataclass(frozen=True)
class _Tile:
    down: int  # work-items, each with four queries
    across: int
    keys: int  # of each work-item
    step: int  # vectors of the keys' features
    value_rows: int
    holds_queries: bool


@dataclass(frozen=True)
class _Warps:
    count: int
    keys: int


def row(attention: Attention) -> Launch:
    """A long cache is split among work-groups, unless the queries alone fill the device.

    Joining the splits takes a second launch, unless the device promises an order between work-groups.
    """
    target, window, per_kv = attention.target, attention.op.window, attention.heads_per_kv
    fence, result = capabilities.fence(target), attention.group.result

    def rows_of(split: _Split) -> Size:
        return attention.heads // per_kv * ceil_div(per_kv, split.heads) * attention.queries

    def splits_of(split: _Split) -> tuple[Size, Size]:
        """How many there are, and the keys of each."""
        keys = attention.keys if window is None or window > 2 * split.keys else window
        most = min(_MOST_SPLITS, power_of_two_from(ceil_div(4 * target.limits.compute_units, estimate(rows_of(split)))))
        each = split.keys * ceil_div(keys, split.keys * max(most, _LEAST_SPLITS))
        splits = ceil_div(keys, each)
        return (splits, each) if splits != 1 and rows_of(split) <= COUNTERS.size else (1, keys)

    def emit(split: _Split) -> Launch:
        (splits, keys), writes = splits_of(split), {"result": result}
        if is_split := splits != 1:
            writes |= {"partials": _partials(attention, splits)}
            writes |= {"counters": COUNTERS} if fence else {}
        signature = attention.group.signature(target, **writes)
        settings = {
            "SPLITS": splits, "SPLIT_KEYS": keys, "TILE_HEADS": split.heads, "AT_ONCE": _at_once(target),
            "tile_heads": split.heads, "is_split": is_split, "joins": is_split and signature.use(fence),
        }  # fmt: skip
        launch = attention.launch(
            signature, "gpu_row", attention.loaders(signature), settings, groups=rows_of(split) * splits,
            group_size=split.items, schedule=f"a query of {split.heads} heads a group" + ", keys split" * is_split,
        )  # fmt: skip
        return (
            replace(launch, sequel=_join(attention, writes["partials"], splits)) if is_split and not fence else launch
        )

    def fits(split: _Split) -> bool:
        sums = split.heads * max(split.items, attention.value_vectors)
        vectors = split.heads * attention.key_vectors + max(4 * split.items + 8, sums) + split.items + 17
        return 16 * vectors <= target.limits.local_memory

    sharing = dict.fromkeys(ceil_div(per_kv, ceil_div(per_kv, most)) for most in (4, 2, 1))
    sizes = (256, 128), (256, 256), (128, 128), (64, 64)
    splits = (_Split(keys, min(items, target.group_size), heads) for heads in sharing for keys, items in sizes)
    return attention.tunable("gpu_row", list(filter(fits, splits)) or [_Split(64, 1, 1)], emit)


def _partials(attention: Attention, splits: Size) -> Value:
    return scratch(attention.heads * attention.queries * splits * 4 * (attention.value_vectors + 1), FLOAT32)


def _join(attention: Attention, partials: Value, splits: Size) -> Launch:
    target = attention.target
    signature, items = attention.group.signature(target), min(64, target.group_size)
    signature.read_plainly(partials=partials)
    launch = attention.launch(
        signature, "gpu_join", [], {"SPLITS": splits, "AT_ONCE": _at_once(target)}, group_size=items,
        groups=ceil_div(attention.heads * attention.queries * attention.value_vectors, items) * (1 - 1 // splits),
        schedule="joining a query's splits",
    )  # fmt: skip
    return replace(launch, operations=partials.size, bytes_moved=partials.size * FLOAT32.itemsize)


def _at_once(target: Target) -> int:
    """Vectors that a work-item has on their way from memory."""
    return 16 if target.architecture.is_fitted else 4 if target.architecture.is_cramped else 8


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

    def fitted(down: int, across: int, keys: int) -> _Tile | None:
        """With the longest steps that local memory has room for."""
        block, features = across * keys, attention.key_vectors
        steps = [(features, True)] * (features <= 16) + [(8, True)] * (features % 8 == 0) + [(min(features, 8), False)]
        for (step, holds), rows in itertools.product(steps, (block // n for n in (1, 2, 4, 8, 16) if block % n == 0)):
            queries, powers = 4 * down * ((features if holds else step) | 1), block * (down | 1)
            staged = queries + max(block * (step | 1), powers) if holds else max(queries + block * (step | 1), powers)
            is_short = rows < min(block, 16) and holds
            if not is_short and 16 * (staged + rows * vectors + down * across) <= target.limits.local_memory:
                return _Tile(down, across, keys, step, rows, holds) if down * across <= target.group_size else None
        return None

    def emit(tile: _Tile) -> Launch:
        groups = parts * attention.heads * ceil_div(attention.queries, 4 * tile.down)
        splits = _splits_of_tiles(attention, estimate(groups))
        writes = {"partials": _partials(attention, splits)} if splits > 1 else {}
        signature = attention.group.signature(target, result=attention.group.result, **writes)
        settings = {
            "DOWN": tile.down, "ACROSS": tile.across, "OWN_KEYS": tile.keys, "STEP": tile.step, "PARTS": parts,
            "VALUE_ROWS": tile.value_rows, "PART_VECTORS": vectors, "holds_queries": tile.holds_queries,
            "SPLITS": splits, "AT_ONCE": _at_once(target), "is_split": splits > 1,
        }  # fmt: skip
        launch = attention.launch(
            signature, "gpu_tiles", attention.loaders(signature), settings, groups=groups * splits,
            group_size=tile.down * tile.across,
            schedule=f"tiles of {4 * tile.down} queries" + f", keys split {splits} ways" * (splits > 1),
        )  # fmt: skip
        return replace(launch, sequel=_join(attention, writes["partials"], splits)) if writes else launch

    candidates = dict.fromkeys(filter(None, itertools.starmap(fitted, _shapes(attention, vectors))))
    return attention.tunable("gpu_tiles", list(candidates)[:3] or [_Tile(1, 1, 4, 1, 1, False)], emit)


def _splits_of_tiles(attention: Attention, groups: int) -> int:
    """So that each compute unit gets an even share. With ends, a plan cannot tell how many keys there will be."""
    if "ends" in attention.extras:
        return 1
    units, keys = attention.target.limits.compute_units, estimate(attention.keys)

    def cost(splits: int) -> float:
        return ceil_div(groups * splits, units) * (keys / splits + _KEYS_A_JOIN if splits > 1 else _CLEAR_GAIN * keys)

    return min((1, *(splits for splits in (2, 3, 4, 8) if keys >= splits * _LEAST_SPLIT_KEYS)), key=cost)


def _shapes(attention: Attention, vectors: int) -> list[tuple[int, int, int]]:
    """Work-items down and across, and the keys of each, the best first. Fewer across hold more sums each."""
    architecture, queries = attention.target.architecture, estimate(attention.queries)
    are_few = estimate(attention.heads) * ceil_div(queries, 64) < attention.target.limits.compute_units
    squares = [(16, 16, 4), (8, 8, 4), (4, 4, 4), (2, 2, 4), (1, 1, 4)]
    if not architecture.is_fitted:
        is_narrow = (vectors <= 16 and queries <= 256) or (are_few and vectors <= 32)
        return [(8, 8, 4)] * (is_narrow and not architecture.is_cramped) + squares
    if are_few or vectors > 16:
        return [(8, 16, 4)] * (vectors <= 32) + squares
    if queries > 256:
        return [(16, 4, 8)] * (vectors <= 12) + [(16, 8, 8), (8, 16, 4), *squares]
    return [(16, 8, 4), (16, 8, 8), *squares]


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
