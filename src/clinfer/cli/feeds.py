"""A model's inputs from the command line: from files where there are some, and random otherwise."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from clinfer.cli import arrays
from clinfer.errors import InputError
from clinfer.frontends.onnx.model import Port
from clinfer.ir.dtypes import Array
from clinfer.session import InferenceSession


def gather(session: InferenceSession, files: Sequence[str] | None, shapes: Sequence[str] | None) -> dict[str, Array]:
    ports = {info.name: session._model.inputs[info.name] for info in session.get_inputs()}
    feeds = _from_files(ports, files or ())
    if files and not shapes:
        return feeds  # a forgotten file should be an error, not a random input
    known = _parse_shapes(ports, shapes or ()) | {name: array.shape for name, array in feeds.items()}
    dimensions = {name: shape[0] for name, shape in known.items() if name not in ports and shape}
    for name in known.keys() & ports.keys():
        pairs = zip(ports[name].info.shape, known[name], strict=False)
        dimensions |= {dimension: size for dimension, size in pairs if isinstance(dimension, str)}
    generator = np.random.default_rng(0)
    for name, port in ports.items():
        if name not in feeds:
            if port.dtype == object:
                raise InputError(f"the input {name!r} takes strings: pass them with --input")
            shape = known[name] if name in known else _declared_shape(port, dimensions)
            if math.prod(shape) * port.dtype.itemsize > session.device.limits.largest_buffer:
                raise InputError(f"the input {name!r} of shape {list(shape)} exceeds the device's largest buffer")
            # Integers are mostly indices or masks, for which 0 and 1 are always in range.
            is_real = port.dtype.kind == "f"
            numbers = generator.standard_normal(shape, np.float32) if is_real else generator.integers(0, 2, shape)
            feeds[name] = np.asarray(numbers, port.dtype)
    return feeds


def _from_files(ports: Mapping[str, Port], files: Sequence[str]) -> dict[str, Array]:
    feeds: dict[str, Array] = {}
    for argument in files:
        name = max((name for name in ports if argument.startswith(f"{name}=")), key=len, default=None)
        path = argument if name is None else argument[len(name) + 1 :]
        try:
            loaded = arrays.load(path)
        except InputError as failure:
            if name is None and "=" in argument:
                raise InputError(f"{failure}; the model's inputs are {_listed(ports)}") from failure
            raise
        if isinstance(loaded, dict) and name is not None and len(loaded) == 1:
            (loaded,) = loaded.values()
        elif isinstance(loaded, dict) and list(loaded) == [f"arr_{n}" for n in range(len(ports))] != list(ports):
            loaded = dict(zip(ports, loaded.values(), strict=True))  # as np.savez names what it gets in order
        if not isinstance(loaded, dict):
            if name is None and len(ports) != 1:
                raise InputError(f"say which input '{path}' is, as NAME={path}; the inputs are {_listed(ports)}")
            loaded = {name or next(iter(ports)): loaded}
        elif name is not None:
            raise InputError(f"'{path}' names its own arrays: pass it without '{name}='")
        if twice := loaded.keys() & feeds.keys():
            raise InputError(f"the input {min(twice)!r} is given twice")
        feeds |= loaded
    return {name: arrays.converted(name, x, ports[name].dtype) if name in ports else x for name, x in feeds.items()}


def _parse_shapes(ports: Mapping[str, Port], arguments: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """Shapes by the name of an input, and single sizes by the name of a dimension."""
    dimensions = {size for port in ports.values() for size in port.info.shape if isinstance(size, str)}
    shapes: dict[str, tuple[int, ...]] = {}
    for argument in arguments:
        name, _, text = argument.rpartition("=")
        sizes = re.findall(r"[^x,\s]+", text.strip("[]() "))
        if not all(size.isdecimal() and len(size) < 19 for size in sizes):
            raise InputError(f"--shape {argument!r} must hold sizes such as 1x3x224x224")
        shape = tuple(map(int, sizes))
        if not name:
            shapes = dict.fromkeys(ports, shape) | shapes
        elif name in ports or (name in dimensions and len(shape) == 1):
            shapes[name] = shape
        else:
            raise InputError(f"--shape {argument!r} fits no input or dimension; the inputs are {_listed(ports)}")
    return shapes


def _declared_shape(port: Port, dimensions: Mapping[str, int]) -> tuple[int, ...]:
    sizes = [dimensions.get(size) if isinstance(size, str) else size for size in port.info.shape]
    if sizes and sizes[0] is None:
        sizes[0] = 1  # the batch
    if None in sizes or not port.has_shape:
        raise InputError(f"the input {port.info.name!r} has the open shape {port.info.shape}: pass --shape or --input")
    return tuple(size or 0 for size in sizes)


def _listed(ports: Mapping[str, Port]) -> str:
    return ", ".join(f"{name!r} {port.info.shape}" for name, port in ports.items())
