"""An ONNX model that is built node by node, while an oracle computes each tensor for several runs.

Each run has a twin whose inputs hold one NaN, infinity or huge number. What the oracle computes alike for both does not
depend on that number, and so must be as accurate as ever.
"""

import warnings
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import clinfer

RUNS = 3
_OPSET = 24
_SLOW_IN_NUMPY = ("Conv", "ConvTranspose", "RoiAlign")


class Unfit(Exception):
    """A step does not apply to the tensor at hand."""


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: np.dtype
    arrays: list  # for each run, and then for each twin; halves are held as float32, as they are computed

    @property
    def shape(self):
        """A size that changes is a tuple, with one for each run."""
        return [sizes[0] if len(set(sizes)) == 1 else sizes for sizes in zip(*self._shapes, strict=True)]

    @property
    def rank(self):
        return self.arrays[0].ndim

    def least(self, axis):
        return min(shape[axis] for shape in self._shapes)

    @property
    def _shapes(self):
        return [each.shape for each in self.arrays[:RUNS]]


class Draft:
    def __init__(self, case):
        self.case, self.nodes, self._inputs, self._weights, self._count = case, [], [], [], 0
        self.outlier = case.choice([np.nan, np.inf, -np.inf, 1e6, 1e30, np.finfo(np.float32).min])

    def size(self, choices=(1, 2, 3, 5, 8, 16, 17, 33), changing=0.4):
        sizes = tuple(self.case.choice(choices) for _ in range(RUNS))
        return sizes if self.case.random() < changing and len(set(sizes)) > 1 else sizes[0]

    def input(self, shape, dtype, make=None, spoil=None):
        """`make` takes a shape and the run. `spoil` says whether the twins get an outlier, and by default some do."""
        dtype, shapes = np.dtype(dtype), [[n if isinstance(n, int) else n[run] for n in shape] for run in range(RUNS)]
        make = make or (lambda own, _: self.case.array(own, dtype))
        arrays = [np.asarray(make(own, run), dtype) for run, own in enumerate(shapes)]
        twins = [each.copy() for each in arrays]
        if dtype.kind == "f" and (self.case.random() < 0.4 if spoil is None else spoil):
            largest = float(np.finfo(dtype).max)
            for each in filter(np.size, twins):
                outlier = np.clip(self.outlier, -largest, largest) if np.isfinite(self.outlier) else self.outlier
                each.flat[self.case.randrange(each.size)] = outlier
        self._inputs.append(Tensor(self._name(), dtype, list(map(_widened, arrays + twins))))
        return self._inputs[-1]

    def constant(self, data, dtype=np.int64):
        self._weights.append(numpy_helper.from_array(array := np.asarray(data, dtype), self._name()))
        return Tensor(self._weights[-1].name, array.dtype, [_widened(array)] * 2 * RUNS)

    def operand(self, shape, dtype):
        if all(isinstance(size, int) for size in shape) and self.case.random() < 0.5:
            return self.constant(self.case.array(shape, dtype), dtype)
        return self.input(shape, dtype)

    def node(self, kind, *inputs, outputs=1, meaning=None, **attributes):
        """Its first output. `meaning` stands in for the oracle where that is known to be wrong."""
        _require_types(kind, inputs)
        names = [self._name() for _ in range(outputs)]
        node = helper.make_node(kind, [each.name if each else "" for each in inputs], names, **attributes)
        given = [each for each in inputs if each]
        compute = meaning or _oracle(node, given)
        with warnings.catch_warnings(action="ignore"):
            arrays = [np.asarray(compute(*(each.arrays[run] for each in given))) for run in range(2 * RUNS)]
        is_half = arrays[0].dtype == np.float32 and any(each.dtype == np.float16 for each in given) and kind != "Cast"
        self.nodes.append(node)
        return Tensor(names[0], np.dtype(np.float16) if is_half else arrays[0].dtype, arrays)

    def check(self, *outputs):
        inputs = [
            _declared(x.name, x.dtype, [n if isinstance(n, int) else str(n) for n in x.shape]) for x in self._inputs
        ]
        model = _model(self.nodes, inputs, [each.name for each in outputs], self._weights)
        print(onnx.printer.to_text(model.graph)[-3000:])
        with clinfer.InferenceSession(model) as session:
            for run in range(2 * RUNS):
                found = session.run(None, {each.name: each.arrays[run].astype(each.dtype) for each in self._inputs})
                for array, output in zip(found, outputs, strict=True):
                    assert array.dtype == output.dtype
                    self._compare(array, output.arrays[run], output.arrays[run % RUNS])

    def _compare(self, found, wanted, unspoiled):
        assert found.shape == wanted.shape
        if found.dtype.kind != "f":
            np.testing.assert_array_equal(found, wanted)
            return
        with np.errstate(over="ignore"):
            rounded = wanted.astype(found.dtype)
        # What a huge number reaches may be ill-conditioned, and so is not compared.
        is_compared = (wanted == unspoiled) | ~np.isfinite(self.outlier)
        precision = 2e-3 if found.dtype == np.float16 else 3e-5
        scale = float(np.abs(unspoiled[np.isfinite(unspoiled)]).max(initial=1))
        np.testing.assert_allclose(found[is_compared].astype(float), rounded[is_compared], precision, precision * scale)

    def _name(self):
        self._count += 1
        return f"t{self._count}"


def _widened(array):
    return array.astype(np.float32) if array.dtype == np.float16 else array


def _require_types(kind, inputs):
    schema = onnx.defs.get_schema(kind, _OPSET)
    for port, given in zip(schema.inputs, inputs, strict=False):
        name = given and onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(given.dtype)).lower()
        if given and f"tensor({name})" not in port.types:
            raise Unfit


def _oracle(node, inputs):
    names = [each.name for each in inputs]
    if node.op_type in _SLOW_IN_NUMPY:
        if any(each.dtype == np.float64 for each in inputs):
            raise Unfit  # onnxruntime lacks it
        declared = [_declared(each.name, each.arrays[0].dtype, None) for each in inputs]
        oracle = onnxruntime.InferenceSession(_model([node], declared, node.output, opset=21).SerializeToString())
    else:
        oracle = ReferenceEvaluator(node, opsets={"": _OPSET})
    return lambda *arrays: oracle.run(None, dict(zip(names, arrays, strict=True)))[0]


def _declared(name, dtype, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def _model(nodes, inputs, outputs, weights=(), opset=_OPSET):
    graph = helper.make_graph(nodes, "random", inputs, list(map(helper.make_empty_tensor_value_info, outputs)), weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
