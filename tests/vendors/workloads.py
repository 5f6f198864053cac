"""The kernels that models would get on a device that is not here."""

import functools
from types import SimpleNamespace

import numpy as np

from benchmarks import checkpoints, shapes
from benchmarks.weights import random_stored
from clinfer import compiler
from clinfer.frontends.checkpoints.decoder import Decoder, parts_of
from clinfer.frontends.checkpoints.gguf import interpret
from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT16, FLOAT32, INT32
from clinfer.ir.graph import Graph
from clinfer.ir.sizes import Scope
from clinfer.ir.value import constant, placeholder
from clinfer.llm import batch, residents
from clinfer.llm.paging import STATES
from clinfer.llm.stack import Stack
from clinfer.nn import activations, reductions, windows


def _weights(*shape):
    return constant(np.broadcast_to(np.float32(0.5), shape))


def _window(side, stride):
    return p.Window((side,) * 2, (stride,) * 2, (1, 1), (side // 2,) * 2, (side // 2,) * 2)


def resnet50(images):
    """With two blocks of each stage, since the others repeat the second."""

    def conv(x, filters, side, stride=1):
        return build.conv(x, _weights(filters, x.shape[1], side, side), _weights(filters), _window(side, stride), 1)

    relu = activations.relu
    x = windows.pool("max", relu(conv(placeholder("x", [images, 3, 224, 224], FLOAT32), 64, 7, 2)), _window(3, 2))
    for width in 64, 128, 256, 512:
        for stride in 1 + (width > 64), 1:
            shortcut = x if x.shape[1] == 4 * width else conv(x, 4 * width, 1, stride)
            x = relu(conv(relu(conv(relu(conv(x, width, 1)), width, 3, stride)), 4 * width, 1) + shortcut)
    return build.matmul(reductions.mean(x, [2, 3]).reshape([images, 2048]), _weights(2048, 1000), _weights(1000))


def bert_layer(texts, length):
    def dense(x, width):
        return build.matmul(x, _weights(x.shape[-1], width), _weights(width))

    def norm(x):
        return reductions.standardize(x, [2], 1e-12)[0] * _weights(768) + _weights(768)

    x, mask = placeholder("x", [texts, length, 768], FLOAT32), placeholder("mask", [texts, 1, 1, length], FLOAT32)
    q, k, v = (dense(x, 768).reshape([texts, length, 12, 64]).permute([0, 2, 1, 3]) for _ in range(3))
    x = norm(
        x + dense(build.attention(q, k, v, p.Attention(1 / 8), bias=mask).permute([0, 2, 1, 3]).reshape(x.shape), 768)
    )
    return norm(x + dense(activations.gelu(dense(x, 3072)), 768))


def product_of_bytes():
    return build.matmul(placeholder("a", [1024, 256], INT32), placeholder("b", [256, 1024], INT32), of_bytes=True)


@functools.cache
def _model(name):
    if name == "dense":  # as Q4_K_M mixes them
        contents = checkpoints.random_llama("Q4_K", layers=1)
        for each in "blk.0.attn_v.weight", "blk.0.ffn_down.weight":
            contents.tensors[each] = random_stored(np.random.default_rng(0), "Q6_K", *contents.tensors[each].shape)
    elif name == "experts":
        contents = shapes.qwen3_moe("Q4_K", layers=1, vocabulary=4096)
    else:
        contents = shapes.qwen3_5("Q4_K", layers=4, vocabulary=4096)
    checkpoint = interpret(name, contents)
    return Decoder(checkpoint.settings), parts_of(checkpoint)[1]


def language_model(name, sequences, tokens, target):
    decoder, blocks = _model(name)
    nowhere = SimpleNamespace(target=target, keep=lambda *_: None, weights=SimpleNamespace(compute=lambda _: None))
    weights = residents.load([each.tensors for each in blocks], nowhere, lambda: None)
    scope, layout = Scope(), batch.Layout((None,), any(each.states for each in blocks), True)
    sizes = (each if each == 1 else scope.symbol(each) for each in (sequences, tokens))
    rows = batch.unpack(*sizes, [scope.symbol(128)], layout)
    stack = Stack(decoder, rows, {None: scope.symbol(128), STATES: scope.symbol(128)}, FLOAT16, target)
    x = placeholder("x", [rows.ids.size, decoder.settings.width], FLOAT32)
    return stack.apply(dict(zip(blocks, weights, strict=True)), x, x)[1]


def _graph(make, *sizes):
    return lambda target: compiler.lower(Graph((make(*sizes),)), target)[1]


NETWORKS = {
    "ResNet-50, 1": _graph(resnet50, 1),
    "ResNet-50, 16": _graph(resnet50, 16),
    "BERT, 1x128": _graph(bert_layer, 1, 128),
    "BERT, 8x384": _graph(bert_layer, 8, 384),
    "int8": _graph(product_of_bytes),
}
LANGUAGE_MODELS = {
    f"{name}, {step}": functools.partial(language_model, name, *sizes)
    for name in ("dense", "experts", "hybrid")
    for step, sizes in (("a token", (1, 1)), ("16 replies", (16, 1)), ("a prompt", (1, 512)))
}
