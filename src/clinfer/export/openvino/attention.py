"""Attention spelled out, for the forms that OpenVINO's own operation lacks: it hides a key by adding -inf."""

import math

from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT32
from clinfer.ir.value import Value, where
from clinfer.ir.views import narrow
from clinfer.nn import attention as nn


def spelled_out(op: p.Attention, queries: Value, keys: Value, values: Value, *changes: Value) -> Value:
    queries, keys, values = (each.cast(FLOAT32) for each in (queries, keys, values))
    logits = build.attention_logits(op, nn.scores(queries, keys, 1) * op.scale, *changes)
    if op.past is not None:
        age = nn.query_positions(queries.shape[2], op.past) - nn.key_positions(keys.shape[2])
        logits = nn.hide_unless((age >= 0) & (age < op.window) if op.window else age >= 0, logits)
    if not op.skips_hidden:
        return nn.attend(logits, values)
    # Infinities stay out of the product. Beside the finite values go two marks, which show the results that they reach.
    rises, falls, size = ~(values < math.inf), ~(values > -math.inf), values.shape[3]
    marked = build.concat([where(rises | falls, 0, values), rises.cast(FLOAT32), falls.cast(FLOAT32)], 3)
    product = nn.attend(logits, marked)
    y, risen, fallen = (narrow(product, 3, place * size, size) for place in range(3))
    y = where(risen > 0, y + math.inf, y)
    return where(fallen > 0, y - math.inf, y)
