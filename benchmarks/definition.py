"""A checkpoint's results by the NumPy reference of its family's functions, for one whole sequence and with no cache."""

from clinfer.frontends.checkpoints.decoder import Decoder, constants, parts_of
from clinfer.ir import reference
from clinfer.ir.dtypes import FLOAT32, INT32
from clinfer.ir.value import constant, full, iota
from clinfer.ir.views import narrow, pad_axis
from clinfer.models import FAMILIES
from clinfer.models.sequences import Sequences


class Whole(Sequences):
    def __init__(self, ids, is_causal):
        self.count, self.tokens, self.ids = 1, len(ids), constant(list(ids), INT32)
        self.positions, self.lengths = iota(len(ids), INT32), full([len(ids)], len(ids), INT32)
        self.ends = self.by_sequence(self.positions + 1 if is_causal else self.lengths)
        self.marks, self.layer, self.kept = full([1, 1], len(ids), INT32), 0, {}

    def rope_table(self, rope):
        return rope.table(self.positions, self.lengths)

    def extend(self, name, heads, kept):
        self.kept[self.layer, name] = pad_axis(self.by_sequence(narrow(heads, 1, 0, kept)), 1, 0, -self.tokens % 16)
        return narrow(heads, 1, kept, heads.shape[1] - kept), self.kept[self.layer, name]

    def recall(self, layer, name, kept, size):
        return self.kept[layer, name]

    def state(self, name, *shape):
        return full([1, *shape], 0, FLOAT32)

    def keep(self, name, states):
        pass


def by_definition(checkpoint, ids, *, hidden=False):
    """The logits, or else the hidden states."""
    decoder, (outer, blocks), values = Decoder(checkpoint.settings), parts_of(checkpoint), constants()
    whole = Whole(ids, FAMILIES[checkpoint.settings.family].is_causal)
    x = whole.embeddings = decoder.embed(values(outer), whole)
    for block in blocks:
        whole.layer = block.layer
        x = decoder.apply(block, values(block.tensors), x, whole)
    return reference.evaluate([(decoder.finish if hidden else decoder.logits)(values(outer), x)])[0]
