"""llama.cpp as a peer: its Python package on a CPU, and whichever of its benchmarks are on the PATH for a GPU."""

import json
import os
import statistics
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

ROUNDED_ACTIVATIONS = 0.15  # llama.cpp rounds them to 8 bits, which moves its logits by up to half of this


class OnCpu:
    name = "llama.cpp, CPU"

    def __init__(self, path: Path, context: int) -> None:
        from llama_cpp import Llama

        threads = os.cpu_count()
        self.model = Llama(str(path), n_ctx=context, n_threads=threads, n_threads_batch=threads, verbose=False)

    def logits(self, ids: list[int]) -> np.ndarray:
        """Of the last token."""
        self.model.eval(ids)
        return np.ctypeslib.as_array(self.model._ctx.get_logits_ith(-1), [self.model.n_vocab()])

    def tokens(self, ids: list[int]) -> Iterator[int]:
        """Greedy, without the Python wrapper's sampler, which takes longer than a token."""
        self.model.reset()
        while True:
            ids = [int(self.logits(ids).argmax())]
            yield ids[0]


def bench(
    path: Path, prefilled: int, decoded: int, depths: Sequence[int] = (0,), has_matrices: bool = True
) -> tuple[str, list[float]]:
    """The peer's name, and at each depth its median milliseconds for the prompt and for the decoding."""
    command = ["llama-bench", "-m", path, "-fa", "1", "-p", str(prefilled), "-n", str(decoded), "-o", "json"]
    command += ["-r", "3", "-d", ",".join(map(str, depths))]
    switches = {} if has_matrices else {"GGML_VK_DISABLE_COOPMAT": "1", "GGML_VK_DISABLE_COOPMAT2": "1"}
    rows = json.loads(subprocess.run(command, check=True, capture_output=True, env=os.environ | switches).stdout)
    return f"llama.cpp, {rows[0]['backends']}", [statistics.median(row["samples_ns"]) / 1e6 for row in rows]


def batched_bench(path: Path, counts: Sequence[int], decoded: int) -> list[float]:
    """Milliseconds to decode for so many sequences, from the second time, since the first builds pipelines."""
    command = ["llama-batched-bench", "-m", path, "-c", str(max(counts) * 2 * decoded), "-fa", "on", "-npp", "1"]
    command += ["-ntg", str(decoded), "-npl", ",".join(map(str, [*counts] * 2)), "--output-format", "jsonl"]
    lines = subprocess.run(command, check=True, capture_output=True).stdout.splitlines()
    return [1e3 * json.loads(each)["t_tg"] for each in lines if each.startswith(b"{")][len(counts) :]
