"""Counting n-grams."""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise

import numpy as np

from clinfer.errors import InputError, ModelError
from clinfer.frontends.onnx.registry import operator
from clinfer.ir import build
from clinfer.ir.dtypes import FLOAT32, INT64
from clinfer.ir.expr import product
from clinfer.ir.indexing import axes_of
from clinfer.ir.value import Value, apply, constant, full

_MOST_SKIPS = 1024  # each adds to the graph


@operator("TfIdfVectorizer")
def tf_idf(
    x: Value, *, min_gram_length: int, max_gram_length: int, max_skip_count: int, mode: str,
    ngram_counts: list[int], ngram_indexes: list[int], weights: Sequence[float] = (),
    pool_int64s: Sequence[int] = (), pool_strings: Sequence[str] = (),
) -> Value:  # fmt: skip
    """Strings arrive as their last places in the pool, and those that it lacks as -1."""
    numbers = {word: place for place, word in enumerate(pool_strings)}
    pool = pool_int64s or [numbers[word] for word in pool_strings]
    if x.rank not in (1, 2):
        raise InputError("the input must be a vector or a matrix")
    if mode not in ("TF", "IDF", "TFIDF"):
        raise ModelError(f"the mode {mode!r} is not known")
    if not 0 <= max_skip_count <= _MOST_SKIPS:
        raise ModelError(f"max_skip_count is {max_skip_count}, but must be from 0 to {_MOST_SKIPS}")
    rows, width, first = x.cast(INT64).reshape([product(x.shape[:-1]), x.shape[-1]]), max(ngram_indexes) + 1, 0
    counts = full([rows.shape[0], width], 0, FLOAT32)
    for length, (start, end) in enumerate(pairwise([*ngram_counts, len(pool)]), 1):
        grams = np.array(pool[start:end], np.int64).reshape(-1, length)
        if len(grams) and min_gram_length <= length <= max_gram_length:
            steps = range(1, 2 if length == 1 else max_skip_count + 2)
            found = reduce(Value.__add__, (_occurrences(rows, constant(grams), step) for step in steps))
            found = apply("min", found, 1) if mode == "IDF" else found
            own = slice(first, first + len(grams))
            found = found * constant(weights[own], FLOAT32) if weights and mode != "TF" else found
            places = constant(ngram_indexes[own], INT64).broadcast_to(found.shape)
            counts = build.scatter(counts, places, found, 1, "add")
        first += len(grams)
    return counts.reshape([*x.shape[:-1], width])


def _occurrences(rows: Value, grams: Value, step: int) -> Value:
    """How often each row holds each gram, with its items `step` apart."""
    count, length = grams.shape
    starts = rows.shape[1] - (length - 1) * step
    if starts < 1:
        return full([rows.shape[0], count], 0, FLOAT32)
    shape = (rows.shape[0], count, starts, length)
    row, gram, start, item = axes_of(shape)
    agrees = apply("equal", rows.reindex(shape, [row, start + item * step]), grams.reindex(shape, [gram, item]))
    return build.reduce("add", build.reduce("min", agrees.cast(FLOAT32), [3]), [2]).reshape(shape[:2])
