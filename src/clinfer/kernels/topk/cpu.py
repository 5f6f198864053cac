"""The CPU schedule: one pass over each row, through a short list of candidates."""

from clinfer.kernels.group import Group, scratch
from clinfer.kernels.launch import Launch
from clinfer.kernels.topk.keys import key_settings, key_type
from clinfer.runtime.target import Target

_ITEMS_PER_UNIT = 4
_SPARE_CANDIDATES = 256  # so that a small k is not selected anew after every few elements


def emit(group: Group, target: Target) -> Launch:
    top_k, (values, indices) = group.result, group.parts
    (x,), (rows, k) = top_k.inputs, top_k.shape
    items = min(rows, (1 if target.is_confined else _ITEMS_PER_UNIT) * target.limits.compute_units)
    capacity = k if k == x.shape[1] else 2 * k + _SPARE_CANDIDATES
    keys = scratch(items * 2 * capacity, key_type(top_k))
    signature = group.signature(target, values=values, indices=indices, all_keys=keys)
    signature.writes["all_places"] = scratch(keys.size, signature.index_type)
    signature.read_plainly(elements=x)
    settings = {"ROWS": rows, "LENGTH": x.shape[1], "K": k, "CAPACITY": capacity, "lanes": target.lanes}
    return group.launch(
        signature, "topk/cpu.cl", [], key_settings(top_k) | settings,
        groups=items, group_size=1, schedule="filter, select and sort", operations=x.size,
    )  # fmt: skip
