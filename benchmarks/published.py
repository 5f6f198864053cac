"""Published models and programs beside onnxruntime: warm speed, and a new process's first answer."""

import argparse
import os
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx.parser

from benchmarks import programs, startup, zoo
from benchmarks.harness import Row, check, medians
from clinfer.cli.check import TOLERANCE
from clinfer.cli.terminal import describe_device
from clinfer.frontends.onnx.model import Model
from clinfer.runtime.devices import choose

_NAMES = ["resnet50", *zoo.MODELS, *programs.PROGRAMS]
_STARTS = 5


def measure_model(name: str, folder: Path) -> tuple[Row, list[float]]:
    # Imported here, since each program's process imports this module, and must not have onnxruntime by then.
    from benchmarks import contenders, networks

    if name in zoo.MODELS:
        path, inputs, tolerance = zoo.MODELS[name].path(), zoo.MODELS[name].inputs(), zoo.MODELS[name].tolerance
    else:
        path, inputs, tolerance = folder / "resnet50.onnx", [zoo.normal(1, 3, 224, 224)], TOLERANCE
        path.write_bytes(networks.trained_resnet50())
    feeds, cache = folder / "feeds.npz", folder / name
    np.savez(feeds, **{port.name: each for port, each in zip(Model(path).required_inputs, inputs, strict=True)})
    seconds = [
        startup.in_new_process("clinfer", str(path), feeds, cache)["seconds"],
        *warm_starts(path, feeds, cache, folder),
    ]
    os.environ["CLINFER_CACHE"] = str(cache)  # which saves building everything again
    ours = replace(contenders.clinfer_model(path, inputs, choose(None)), tolerance=tolerance)
    error = check(name, ours, contenders.onnxruntime_model(path, inputs, is_exact=True))
    peer = contenders.onnxruntime_model(path, inputs)
    return Row(name, peer.name, *medians(ours, peer), error), seconds


def warm_starts(path: Path, feeds: Path, cache: Path, folder: Path) -> list[float]:
    """The best of several, in turn: ours, the peer's, and ours for one node, which is what any first answer costs."""
    text = '<ir_version: 9, opset_import: ["" : 19]> m (float[1] x) => (float[1] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), one := folder / "one.onnx")
    np.savez(one_feeds := folder / "one.npz", x=np.ones(1, np.float32))
    starts = [("clinfer", str(path), feeds), ("onnxruntime", str(path), feeds), ("clinfer", str(one), one_feeds)]
    rounds = [[startup.in_new_process(*each, cache)["seconds"] for each in starts] for _ in range(_STARTS)]
    return list(map(min, *rounds))


def main(names: list[str], folder: Path) -> None:
    print(describe_device(choose(None)))
    titles = "".join(f" {each:>8}" for each in ("error", "empty s", "warm s", "peer s", "1 node s"))
    print(f"{'':22} {'ms':>9} {'peer ms':>9} {'speed':>7}{titles}")
    for name in names:
        row, seconds = (programs.race_program(name), []) if name in programs.PROGRAMS else measure_model(name, folder)
        first_answers = "".join(f" {each:8.2f}" for each in seconds)
        print(
            f"{name:22} {row.ms:9.2f} {row.peer_ms:9.2f} {row.speed:6.2f}x {row.error:8.0e}{first_answers}", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.published", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(_NAMES)} (default: all)")
    chosen = parser.parse_args().names or _NAMES
    if unknown := set(chosen) - set(_NAMES):
        parser.error(f"there is no model or program {min(unknown)!r}")
    with TemporaryDirectory() as temporary:
        main(chosen, Path(temporary))
