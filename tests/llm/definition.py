"""A checkpoint's logits by the NumPy reference of its family's functions, with no cache."""

from functools import partial

from clinfer.frontends.checkpoints.decoder import Decoder, constants_of
from clinfer.ir import build, reference
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import INT32
from clinfer.ir.value import constant, iota
from clinfer.ir.views import narrow
from clinfer.models.layer import split_heads


def by_definition(checkpoint, ids):
    decoder, (outer, *inner) = Decoder(checkpoint.settings), constants_of(checkpoint)
    x, positions = decoder.embed(outer, constant(list(ids))), iota(len(ids), INT32)
    for layer, weights in zip(checkpoint.settings.layers, inner, strict=True):
        table = layer.rope.table(positions, constant([len(ids)]))
        x = decoder.layer(layer, weights, x, table, partial(_attend, layer, positions))
    return reference.evaluate([decoder.logits(outer, x)])[0]


def _attend(layer, positions, heads):
    kept, queries = (each.reshape([1, *each.shape]).permute([0, 2, 1, 3]) for each in split_heads(heads, layer))
    keys, values = (narrow(kept, 1, start, layer.kv_heads) for start in (0, layer.kv_heads))
    found = build.attention(queries, keys, values, p.Attention(layer.scale, layer.window), ends=positions + 1)
    return found.permute([0, 2, 1, 3]).reshape([positions.size, layer.heads * layer.head_size])
