"""Checkpoints with no files: random weights for whatever a family asks of a config.json."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.definition import Whole
from benchmarks.weights import random_stored
from clinfer.frontends.checkpoints.checkpoint import Checkpoint
from clinfer.frontends.checkpoints.decoder import Block, Decoder
from clinfer.frontends.checkpoints.folder.config import Config
from clinfer.frontends.checkpoints.folder.dialects import dialect_of
from clinfer.frontends.checkpoints.formats import as_f32
from clinfer.frontends.checkpoints.tensors import reshaped
from clinfer.ir.dtypes import FLOAT32
from clinfer.ir.value import placeholder
from clinfer.models.weights import Source


def random_model(entries, kind="Q8_0"):
    with TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(entries))
        settings = dialect_of(Config(Path(folder))).settings(entries["vocab_size"])
    generator, tensors, has_biases = np.random.default_rng(0), {}, settings.family in ("gpt_oss", "bert")

    def make(name, shape, is_packed):
        if not is_packed:
            return as_f32(
                {"decay_rates": -0.7, "conv": 0}.get(name, "bias" not in name) + 0.2 * generator.standard_normal(shape)
            )
        own = kind if shape[-1] % 32 == 0 else "F32"
        return reshaped(
            random_stored(generator, own, int(np.prod(shape[:-1])), shape[-1], shape[-1] ** -0.5), *shape[:-1]
        )

    def source(layer):
        def give(request):
            tensors.update({(layer, each.name): make(*each) for each in request})
            return placeholder("", [sum(each.shape[0] for each in request), *request[0].shape[1:]], FLOAT32)

        return Source(lambda name: has_biases and name.endswith(".bias"), give)

    decoder, whole = Decoder(settings), Whole([0], is_causal=True)
    x = whole.embeddings = decoder.embed(source(None), whole)
    (decoder.logits if settings.has_logits else decoder.finish)(source(None), x)
    for whole.layer, own in enumerate(settings.layers):
        for half in "mix", "feed":
            decoder.apply(Block(whole.layer, half, own), source(whole.layer), x, whole)
    return Checkpoint("random", settings, tensors, str, None)
