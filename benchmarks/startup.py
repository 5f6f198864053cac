"""What a model costs before it runs at full speed: the first answer, memory, and sizes not seen before.

`python -m benchmarks.startup` measures ResNet-50 and MiniLM, each time in a new process with a cache of its own.
"""

import argparse
import importlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_WARM_UP_LENGTHS = (1, 4, 16, 64, 256)
_UNSEEN_LENGTHS = range(5, 125, 4)
_SESSIONS = 8


def first_answer(engine: str, model: str, feeds_file: str) -> dict[str, float]:
    start = time.perf_counter()
    import numpy as np

    module = importlib.import_module(engine)
    if engine == "onnxruntime":
        module.set_default_logger_severity(3)
    session = module.InferenceSession(model)
    session.run(None, dict(np.load(feeds_file)))
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "megabytes": resident_megabytes()}


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def unseen_lengths(model: str) -> str:
    import clinfer
    from benchmarks.zoo import sentences

    def milliseconds(session: clinfer.InferenceSession, length: int) -> float:
        feeds = dict(zip((each.name for each in session.get_inputs()), sentences(1, length), strict=True))
        start = time.perf_counter()
        session.run(None, feeds)
        return 1e3 * (time.perf_counter() - start)

    # A length is new only once in a session, and one run is too noisy to show a millisecond.
    sessions = [clinfer.InferenceSession(model) for _ in range(_SESSIONS)]
    for session, length in itertools.product(sessions, _WARM_UP_LENGTHS):
        milliseconds(session, length)
    builds, extras = sessions[0].stats().builds, []
    for length in _UNSEEN_LENGTHS:
        first, again = zip(*([milliseconds(each, length) for _ in range(2)] for each in sessions), strict=True)
        extras.append(min(first) - min(again))
    return (
        f"{len(extras)} unseen lengths built {sessions[0].stats().builds - builds} programs, and cost "
        f"{statistics.median(extras):.2f} ms extra in the median, {max(extras):.2f} ms at most"
    )


def in_new_process(engine: str, model: str, feeds_file: Path, cache: Path) -> dict[str, float]:
    caches = dict.fromkeys(("CLINFER_CACHE", "POCL_CACHE_DIR", "CUDA_CACHE_PATH"), str(cache))
    command = [sys.executable, "-m", "benchmarks.startup", "--child", engine, model, str(feeds_file)]
    return json.loads(subprocess.run(command, env=os.environ | caches, stdout=subprocess.PIPE, check=True).stdout)


def main(folder: Path) -> None:
    import numpy as np

    from benchmarks import networks, zoo
    from clinfer.cli.terminal import describe_device
    from clinfer.runtime.devices import choose

    print(describe_device(choose(None)))
    (folder / "resnet50.onnx").write_bytes(networks.resnet50()[1])
    minilm = str(zoo.MODELS["minilm"].path())
    words = dict(zip(("input_ids", "attention_mask", "token_type_ids"), zoo.sentences(1, 128), strict=True))
    for name, model, feeds in (
        ("ResNet-50", str(folder / "resnet50.onnx"), {"input0": zoo.normal(1, 3, 224, 224)}),
        ("MiniLM", minilm, words),
    ):
        np.savez(folder / "feeds.npz", **feeds)
        for caches in ("empty", "warm"):
            cost = in_new_process("clinfer", model, folder / "feeds.npz", folder / name)
            print(
                f"{name}, {caches} caches: first answer after {cost['seconds']:.1f} s, "
                f"{cost['megabytes']:.0f} MB resident for {Path(model).stat().st_size / 1e6:.0f} MB of weights"
            )
    print(f"MiniLM: {unseen_lengths(minilm)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    if child := parser.parse_args().child:
        print(json.dumps(first_answer(*child)))
    else:
        with tempfile.TemporaryDirectory() as temporary:
            main(Path(temporary))
