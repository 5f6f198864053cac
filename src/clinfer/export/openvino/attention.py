"""Attention spelled out, for the forms that OpenVINO's own operation lacks: it hides a key by adding -inf."""

import math
from collections.abc import Mapping

from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT32, INT64
from clinfer.ir.value import Value, where
from clinfer.ir.views import along_axis, narrow
from clinfer.nn import attention as nn


def spelled_out(op: p.Attention, queries: Value, keys: Value, values: Value, extras: Mapping[str, Value]) -> Value:
    queries, keys, values = (each.cast(FLOAT32) for each in (queries, keys, values))
    logits = build.attention_logits(op, nn.scores(queries, keys, 1) * op.scale, extras.get("bias"), extras.get("mask"))
    sinks = along_axis(extras["sinks"].cast(FLOAT32), 1, 4) if "sinks" in extras else None
    if ends := extras.get("ends"):
        age = ends.cast(INT64).reshape([ends.shape[0], 1, ends.shape[1], 1]) - 1 - nn.key_positions(keys.shape[2])
        is_seen = (age >= 0) & (age < op.window) if op.window else age >= 0
        logits = nn.hide_unless(is_seen, logits)
        values = where(build.reduce("max", is_seen, [2]).permute([0, 1, 3, 2]), values, 0)
    if not op.skips_hidden:
        return nn.attend(logits, values, sinks)
    # Infinities stay out of the product. Beside the finite values go two marks, which show the results that they reach.
    rises, falls, size = ~(values < math.inf), ~(values > -math.inf), values.shape[3]
    marked = build.concat([where(rises | falls, 0, values), rises.cast(FLOAT32), falls.cast(FLOAT32)], 3)
    product = nn.attend(logits, marked, sinks)
    y, risen, fallen = (narrow(product, 3, place * size, size) for place in range(3))
    y = where(risen > 0, y + math.inf, y)
    return where(fallen > 0, y - math.inf, y)
