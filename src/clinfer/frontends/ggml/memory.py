"""What each root tensor holds as the nodes run. A write gives its root a new value, which later readers then view."""

import numpy as np

from clinfer.frontends.checkpoints.formats import TYPES
from clinfer.frontends.ggml import elements
from clinfer.frontends.ggml.regions import Region, region_of
from clinfer.frontends.ggml.tensors import Tensor, without_leading_ones
from clinfer.ir.dtypes import FLOAT32, NARROW, Array, computed_as, for_numpy
from clinfer.ir.value import Value, constant, placeholder


class Memory:
    def __init__(self, inputs: dict[Tensor, Value]) -> None:
        self._contents = {leaf: _fed(value, leaf) for leaf, value in inputs.items()}
        self._has_inputs = bool(inputs)
        self.unset: dict[Value, Tensor] = {}  # stand-ins for leaves without data, which may serve as destinations

    def read(self, tensor: Tensor) -> Value:
        root, region = tensor.root, region_of(tensor)
        if root not in self._contents and (packed := self._packed(root, region)):
            return packed
        return region.read(self._whole(root))

    def write(self, tensor: Tensor, value: Value) -> None:
        root = tensor.root
        self._contents[root] = value if tensor is root else region_of(tensor).write(self._whole(root), value)

    def _whole(self, root: Tensor) -> Value:
        if root in self._contents:
            return self._contents[root]
        if root.data is None:
            value = placeholder(root.name, root.shape, computed_as(elements.array_type(root.type)))
            self.unset[value] = root
            return value
        return self._packed(root, region_of(root)) or _unpacked(root, root.data)

    def _packed(self, leaf: Tensor, region: Region) -> Value | None:
        """A view of a leaf as weights of their own that stay packed, if its rows are runs of whole blocks."""
        kind = TYPES.get(leaf.type.name)
        if kind is None or leaf.data is None or not region.size:
            return None
        # Plain constants are folded while loading. With no input, that would take the whole graph off the device.
        if leaf.type.name == "F32" and self._has_inputs:
            return None
        *outer, length = region.shape
        if length % kind.format.length or (region.steps[-1] != 1 and length > 1):
            return None
        offset, row, *strides = (
            count // leaf.type.block_length * leaf.type.block_size
            for count in (region.offset, length, *region.steps[:-1])
        )
        rows = np.lib.stride_tricks.as_strided(leaf.data[offset:], (*outer, row), (*strides, 1), writeable=False)
        rows = rows.reshape(without_leading_ones(rows.shape, 2))
        return kind.value(rows, (leaf, region)).reshape(region.shape)


def _fed(value: Value, leaf: Tensor) -> Value:
    if leaf.type.name in elements.PLAIN:
        return value.cast(computed_as(value.dtype))
    return elements.stored(value, leaf.type)


def _unpacked(leaf: Tensor, data: Array) -> Value:
    array = as_array(leaf, data)
    return constant(array, key=leaf).cast(computed_as(array.dtype))


def as_array(leaf: Tensor, data: Array) -> Array:
    """The elements of a leaf that is not quantised."""
    shape = without_leading_ones(leaf.shape)
    if leaf.type.name == "BF16":
        return data.view(for_numpy(NARROW["bfloat16"])).astype(FLOAT32).reshape(shape)
    return data.view(elements.array_type(leaf.type)).reshape(shape)
