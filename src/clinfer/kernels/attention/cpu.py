"""The CPU schedules."""

from dataclasses import dataclass

from clinfer.ir.expr import ceil_div
from clinfer.ir.sizes import estimate
from clinfer.kernels.attention.ports import Attention
from clinfer.kernels.launch import Launch


@dataclass(frozen=True)
class _Tile:
    vectors: int  # of queries


def row(attention: Attention) -> Launch:
    signature = attention.group.signature(attention.target)
    return attention.launch(
        signature, "cpu_row", attention.loaders(signature), {},
        groups=attention.heads * attention.queries, group_size=1, schedule="a query an item", scores_along="key",
    )  # fmt: skip


def tiles(attention: Attention) -> Launch:
    lanes = attention.target.lanes

    def emit(tile: _Tile) -> Launch:
        signature, queries = attention.group.signature(attention.target), tile.vectors * lanes
        return attention.launch(
            signature, "cpu_tiles", attention.loaders(signature), {"TILE_VECTORS": tile.vectors},
            groups=attention.heads * ceil_div(attention.queries, queries), group_size=1,
            schedule=f"tiles of {queries} queries", scores_along="query",
        )  # fmt: skip

    most = min(4 if lanes == 16 else 2, ceil_div(estimate(attention.queries), lanes))
    return attention.tunable("cpu_tiles", map(_Tile, range(most, 0, -1)), emit)
