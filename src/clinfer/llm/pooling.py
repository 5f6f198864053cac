"""From the hidden states of texts to their embeddings. A long text comes in chunks, whose sums add up."""

from collections.abc import Sequence

import numpy as np

from clinfer.frontends.checkpoints.checkpoint import Pooling
from clinfer.ir import build
from clinfer.ir.dtypes import FLOAT32, Array
from clinfer.ir.expr import Size
from clinfer.ir.value import Value, apply, placeholder, where
from clinfer.llm.batch import Work

SHARES = "shares"  # the resident that says how much each row counts


def shares(works: Sequence[Work], how: Pooling) -> Array:
    found = np.zeros((len(works), max(each.size for each in works)), FLOAT32)
    for own, (tokens, lease, size) in zip(found, works, strict=True):
        positions = lease.length + np.arange(size)
        own[:size] = 1 / len(tokens) if how.kind == "mean" else positions == (len(tokens) - 1) * (how.kind == "last")
    return found


def pool(hidden: Value, count: Size, tokens: Size, how: Pooling, before: Value | None = None) -> list[Value]:
    """The sums so far, and the embeddings."""
    width = hidden.shape[1]
    own = placeholder(SHARES, [count, tokens, 1], FLOAT32)
    counted = where(own > 0, hidden.reshape([count, tokens, width]) * own, 0)
    total = build.reduce("add", counted, [1]).reshape([count, width])
    total = total + before if before else total
    length = apply("max", apply("sqrt", build.reduce("add", total * total, [1])), 1e-12)
    return [total, total / length if how.normalizes else total]
