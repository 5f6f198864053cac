"""What long use costs: memory over many runs and many sessions, and the time to compile ever larger graphs."""

import gc
import itertools
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np
import onnx

import clinfer
from benchmarks.graphs import BLOCKS, repeated
from benchmarks.startup import resident_megabytes
from benchmarks.zoo import MODELS, normal, sentences
from clinfer.cli.terminal import describe_device
from clinfer.runtime.devices import choose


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
