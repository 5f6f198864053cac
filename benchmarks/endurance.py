"""What long use costs: memory over many runs and many sessions, and the time to compile ever larger graphs."""

import gc
import itertools
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np
import onnx.parser

import clinfer
from benchmarks.startup import resident_megabytes
from benchmarks.zoo import MODELS, normal, sentences
from clinfer.cli.terminal import describe_device
from clinfer.runtime.devices import choose

# Each gives the nodes from t{n} to t{n + 1}.
BLOCKS: dict[str, Callable[[int], str]] = {
    "pointwise": lambda n: f"a{n} = Tanh(t{n}) t{n + 1} = Add(a{n}, t{n})",
    "layers": lambda n: f"a{n} = MatMul(t{n}, w) b{n} = Softmax(a{n}) c{n} = Relu(b{n}) t{n + 1} = Add(c{n}, t{n})",
    "views": lambda n: f"a{n} = Transpose(t{n}) s{n} = Shape(t{n}) t{n + 1} = Reshape(a{n}, s{n})",
    "branches": lambda n: f"a{n} = MatMul(t0, w) b{n} = Mul(a{n}, t{n}) t{n + 1} = Max(b{n}, t0)",
    "segments": lambda n: f"s{n} = SequenceConstruct(t{n}) a{n} = ConcatFromSequence<axis=0>(s{n}) t{n + 1} = Neg(a{n})",
}


def repeated(block: str, count: int) -> onnx.ModelProto:
    nodes = " ".join(map(BLOCKS[block], range(count)))
    header = f'<ir_version: 9, opset_import: ["" : 19]> m (float[N, 8] t0) => (float[N, 8] t{count})'
    model = onnx.parser.parse_model(f"{header} {{ {nodes} }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(8, 8) / 8, "w"))
    return model


def _memory(title: str, count: int, step: Callable[[], object]) -> None:
    megabytes = []
    for _ in range(5):
        for _ in range(count // 5):
            step()
        gc.collect()
        megabytes.append(f"{resident_megabytes():.0f}")
    print(f"{count:,} {title}: {', '.join(megabytes)} MB resident after each fifth", flush=True)


def _seconds_to_answer(model: onnx.ModelProto) -> float:
    start = time.perf_counter()
    clinfer.InferenceSession(model).run(None, {"t0": normal(3, 8)})
    return time.perf_counter() - start


def main() -> None:
    print(describe_device(choose(None)))
    code = "import time; start = time.perf_counter(); {}; print(time.perf_counter() - start)"
    for statement in "import clinfer", "from clinfer import InferenceSession":
        times = [float(subprocess.check_output([sys.executable, "-c", code.format(statement)])) for _ in range(5)]
        print(f"{statement}: {statistics.median(times):.2f} s")

    path, generator = MODELS["minilm"].path(), np.random.default_rng(0)

    def run(session: clinfer.InferenceSession) -> None:
        inputs = sentences(generator.integers(1, 4), generator.integers(1, 41))
        session.run(None, dict(zip((each.name for each in session.get_inputs()), inputs, strict=True)))

    def open_and_close() -> None:
        with clinfer.InferenceSession(path) as session:
            run(session)

    with clinfer.InferenceSession(path) as session:
        _memory("runs of MiniLM on changing shapes", 10_000, lambda: run(session))
    _memory("rounds of open, run and close", 200, open_and_close)

    for block in BLOCKS:
        models = repeated(block, 300), repeated(block, 3000)
        small, large = (min(map(_seconds_to_answer, itertools.repeat(each, 2))) for each in models)
        nodes = [len(each.graph.node) for each in models]
        print(f"{block}: {nodes[0]:,} nodes in {small:.2f} s, {nodes[1]:,} in {large:.2f} s: {large / small:.1f}x")


if __name__ == "__main__":
    main()
