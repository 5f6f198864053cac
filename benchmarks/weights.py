"""Random tensors in ggml's formats."""

import numpy as np

from clinfer.frontends.checkpoints.formats import TYPES, Stored


def random_stored(generator, name, rows, columns, spread=1.0):
    """Any bits at all for the codes, under scales that give the weights about this standard deviation."""
    kind = TYPES[name]
    if name in ("F32", "F16", "BF16"):
        real = (spread * generator.standard_normal((rows, columns), np.float32)).astype(
            "<f2" if name == "F16" else "<f4"
        )
        return Stored(kind, np.ascontiguousarray(real.view("<u2")[:, 1::2] if name == "BF16" else real).view(np.uint8))
    size = columns // kind.format.length * kind.size
    stored = Stored(kind, np.frombuffer(bytearray(generator.bytes(rows * size)), np.uint8).reshape(rows, size))
    halves, _ = kind.fields(stored.data)
    halves[...] = generator.uniform(0.5, 1, halves.shape) * generator.choice([-1, 1], (*halves.shape[:-1], 1))
    halves *= spread / Stored(kind, stored.data[:8]).decoded().std()
    return stored
