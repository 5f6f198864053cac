"""Safetensors hold a quantised matrix as two tensors, and may hold each expert apart. Here they become one."""

import math
import re
from collections import defaultdict

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.checkpoints.folder.config import Config
from clinfer.frontends.checkpoints.folder.safetensors import Raw
from clinfer.frontends.checkpoints.formats import TYPES, Stored, as_f32, fp8
from clinfer.frontends.checkpoints.quantizing import FLOATS, as_float32
from clinfer.frontends.checkpoints.tensors import Deferred, Tensor, stacked
from clinfer.ir.dtypes import Array

_EXPERT = re.compile(r"(.*\bexperts)\.([0-9]{1,9})(\..*)")


def check_method(config: Config) -> None:
    if (quantization := config.get("quantization_config")) is not None:
        method = quantization.get("quant_method", "an unknown method")
        if method not in ("fp8", "mxfp4"):
            raise config.error(f"is quantised by {method}, which clinfer lacks: use the original or a GGUF file")


def joined(model: str, raw: dict[str, Raw], config: Config) -> dict[str, Tensor]:
    found, left = dict[str, Tensor](), dict(raw)
    for name, (kind, array) in raw.items():
        if kind == "F8_E4M3" and f"{name}_scale_inv" in raw and array.ndim > 1:
            block = (config.get("quantization_config") or {}).get("weight_block_size") or array.shape[-2:]
            found[name] = _fp8(f"'{model}': {name!r:.80}", left.pop(name).array, left.pop(f"{name}_scale_inv"), *block)
        elif kind == "U8" and (scales := (stem := name.removesuffix("_blocks")) + "_scales") in raw:
            found[stem] = _mxfp4(f"'{model}': {name!r:.80}", left.pop(name).array, left.pop(scales).array)
    for name, (kind, array) in left.items():
        if kind not in FLOATS:
            raise ModelError(f"'{model}': tensor {name!r:.80} has the format {kind}, and no scales")
        is_whole = array.ndim > 1 and array.shape[-1] % TYPES[kind].format.length == 0
        found[name] = Stored(TYPES[kind], array.view(np.uint8)) if is_whole else as_f32(as_float32(array))
    return _with_experts_stacked(model, found)


def _with_experts_stacked(model: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    found, apart = {}, defaultdict[str, dict[int, Tensor]](dict)
    for name, tensor in tensors.items():
        if parts := _EXPERT.fullmatch(name):
            apart[parts[1] + parts[3]][int(parts[2])] = tensor
        else:
            found[name] = tensor
    for name, experts in apart.items():
        if max(experts) >= len(experts) or len({(each.type.number, each.shape) for each in experts.values()}) > 1:
            raise ModelError(f"'{model}' has experts for {name!r:.80} that differ or are missing")
        found[name] = stacked([experts[each] for each in range(len(experts))])
    return found


def _fp8(subject: str, codes: Array, raw: Raw, height: int, width: int) -> Tensor:
    """Each row gets its own copy of its blocks' scales."""
    *outer, rows, columns = codes.shape
    grid = (*outer, -(-rows // height), -(-columns // width))
    if raw.array.size != math.prod(grid) or raw.type == "F8_E4M3":
        raise ModelError(f"{subject} has scales of shape {list(raw.array.shape)}, but needs {list(grid)}")
    length = math.gcd(columns, width, 128)

    def make() -> Array:
        scales = as_float32(raw.array) if raw.type in FLOATS else np.ldexp(np.float32(1), raw.array.astype(int) - 127)
        spread = scales.reshape(grid)[..., np.arange(rows)[:, None] // height, np.arange(0, columns, length) // width]
        fields = np.ascontiguousarray(spread[..., None], "<f4").view(np.uint8), codes.reshape(*spread.shape, length)
        return np.concatenate(fields, -1).reshape(*outer, rows, -1)

    if length % 4:
        raise ModelError(f"{subject} has {columns} columns in blocks of {width}, which is not supported")
    return Deferred(fp8(length), codes.shape, make)


def _mxfp4(subject: str, blocks: Array, scales: Array) -> Tensor:
    """Neighbouring codes share a byte here, and codes 16 apart in ggml's blocks."""
    if blocks.shape != (*scales.shape, 16) or scales.dtype != np.uint8 or scales.ndim < 2:
        raise ModelError(f"{subject} of shape {list(blocks.shape)} does not fit its scales")

    def make() -> Array:
        packed, (low, high) = np.empty((*scales.shape, 17), np.uint8), np.split(blocks, 2, -1)
        packed[..., 0], packed[..., 1::2], packed[..., 2::2] = scales, low & 15 | high << 4, low >> 4 | high & 240
        return packed.reshape(*scales.shape[:-1], -1)

    return Deferred(TYPES["MXFP4"], (*scales.shape[:-1], 32 * scales.shape[-1]), make)
