"""The portable GPU schedules."""

import itertools
from dataclasses import dataclass, replace

from clinfer.codegen import capabilities
from clinfer.ir.expr import Size, ceil_div
from clinfer.ir.sizes import estimate
from clinfer.kernels.attention.joining import join, partials_for
from clinfer.kernels.attention.ports import Attention
from clinfer.kernels.launch import COUNTERS, Launch
from clinfer.kernels.vectors import power_of_two_from

_LEAST_SPLITS, _MOST_SPLITS = 16, 64  # of a cache that is long enough; one work-item joins them all
_LEAST_SPLIT_KEYS, _KEYS_A_JOIN = 256, 48  # of tiles; a join takes as long as that many keys
_CLEAR_GAIN = 0.95  # a smaller one is not worth the memory
_MOST_CRAMPED_VECTORS = 32  # of the values, in one work-group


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
            writes |= {"partials": partials_for(attention, splits)}
            writes |= {"counters": COUNTERS} if fence else {}
        signature = attention.group.signature(target, **writes)
        settings = {
            "SPLITS": splits, "SPLIT_KEYS": keys, "TILE_HEADS": split.heads, "AT_ONCE": attention.at_once,
            "tile_heads": split.heads, "is_split": is_split, "joins": is_split and signature.use(fence),
        }  # fmt: skip
        launch = attention.launch(
            signature, "gpu_row", attention.loaders(signature), settings, groups=rows_of(split) * splits,
            group_size=split.items, schedule=f"a query of {split.heads} heads a group" + ", keys split" * is_split,
        )  # fmt: skip
        return replace(launch, sequel=join(attention, writes["partials"], splits)) if is_split and not fence else launch

    def fits(split: _Split) -> bool:
        sums = split.heads * max(split.items, attention.value_vectors)
        vectors = split.heads * attention.key_vectors + max(4 * split.items + 8, sums) + split.items + 17
        return 16 * vectors <= target.limits.local_memory

    sharing = dict.fromkeys(ceil_div(per_kv, ceil_div(per_kv, most)) for most in (4, 2, 1))
    sizes = (256, 128), (256, 256), (128, 128), (64, 64)
    splits = (_Split(keys, min(items, target.group_size), heads) for heads in sharing for keys, items in sizes)
    return attention.tunable("gpu_row", list(filter(fits, splits)) or [_Split(64, 1, 1)], emit)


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
        writes = {"partials": partials_for(attention, splits)} if splits > 1 else {}
        signature = attention.group.signature(target, result=attention.group.result, **writes)
        settings = {
            "DOWN": tile.down, "ACROSS": tile.across, "OWN_KEYS": tile.keys, "STEP": tile.step, "PARTS": parts,
            "VALUE_ROWS": tile.value_rows, "PART_VECTORS": vectors, "holds_queries": tile.holds_queries,
            "SPLITS": splits, "AT_ONCE": attention.at_once, "is_split": splits > 1,
        }  # fmt: skip
        launch = attention.launch(
            signature, "gpu_tiles", attention.loaders(signature), settings, groups=groups * splits,
            group_size=tile.down * tile.across,
            schedule=f"tiles of {4 * tile.down} queries" + f", keys split {splits} ways" * (splits > 1),
        )  # fmt: skip
        return replace(launch, sequel=join(attention, writes["partials"], splits)) if writes else launch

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
        return [(8, 16, 4)] * (are_few and vectors <= 32) + squares
    if queries > 256:
        return [(16, 4, 8)] * (vectors <= 12) + [(16, 8, 8), (8, 16, 4), *squares]
    return [(16, 8, 4), (16, 8, 8), *squares]
