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
    blocks = stored.data.reshape(-1, kind.size)
    shape = len(blocks), {"NVFP4": 4}.get(name, max(len(kind.halves) // 2, 1))
    scales = generator.uniform(0.5, 1, shape) * generator.choice([-1, 1], (len(blocks), 1))
    _set_scales(kind, blocks, scales)
    _set_scales(kind, blocks, scales * spread / Stored(kind, stored.data[:8]).decoded().std())
    return stored


def _set_scales(kind, blocks, scales):
    match kind.format.name:
        case "MXFP4":
            blocks[:, :1] = 128 + np.log2(abs(scales)).round()
        case "NVFP4":
            blocks[:, :4] = np.clip(8 * (7 + np.log2(abs(scales))), 1, 126)
        case "IQ1_M":
            blocks[:, 49::2] = (
                blocks[:, 49::2] & 15 | (scales.astype("<f2").view("<u2") >> np.arange(0, 16, 4) & 15) << 4
            )
        case _:
            blocks[:, kind.halves] = scales.astype("<f2").view(np.uint8)
