"""Embeds each line of a text file on a Dask cluster: python examples/embed_corpus.py corpus.txt vectors.npy

Each worker opens one session, on its own device. Needs `pip install 'dask[distributed]' tokenizers`.
"""

import argparse
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from distributed import Client, WorkerPlugin, as_completed, get_worker
from tokenizers import Padding, Tokenizer

import clinfer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
BATCH, LONGEST = 32, 256


class Embedder(WorkerPlugin):
    """Dask pickles a plugin once, and gives it to every worker, even one that replaces a dead one."""

    name = "embedder"

    def __init__(self, session: clinfer.InferenceSession) -> None:
        self.session = session


def embed(tokens: np.ndarray, mask: np.ndarray) -> np.ndarray:
    session = get_worker().plugins[Embedder.name].session
    (hidden,) = session.run(None, {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * tokens})
    sums = (hidden * mask[..., None].astype(np.float32)).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def embed_batches(
    client: Client, session: clinfer.InferenceSession, batches: Iterable[tuple[np.ndarray, np.ndarray]]
) -> Iterator[tuple[int, np.ndarray]]:
    """Each batch's number and vectors, as they come. Dask computes again whatever a dead worker held."""
    client.register_plugin(Embedder(session))
    numbers = {client.submit(embed, *batch, pure=False): number for number, batch in enumerate(batches)}
    for future in as_completed(list(numbers)):
        yield numbers.pop(future), future.result()


def tokenized(lines: list[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    tokenizer = Tokenizer.from_pretrained(REPOSITORY).compile()
    for start in range(0, len(lines), BATCH):
        encodings = tokenizer.encode_batch(lines[start : start + BATCH], padding=Padding())
        tokens, mask = np.array([x.ids for x in encodings]), np.array([x.attention_mask for x in encodings])
        yield tokens[:, :LONGEST], mask[:, :LONGEST]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="UTF-8 text")
    parser.add_argument("output", type=Path, help="an .npy file, with a row for each line")
    parser.add_argument("--scheduler", help="a cluster's address; by default, two workers on this machine")
    options = parser.parse_args()
    with options.corpus.open(encoding="utf-8-sig") as file:
        lines = [line.rstrip("\n") for line in file]
    if not lines:
        sys.exit(f"{options.corpus} is empty")
    session = clinfer.InferenceSession(f"hf:{REPOSITORY}/onnx/model.onnx")
    local = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with Client(options.scheduler) if options.scheduler else Client(**local) as client:
        found = dict(embed_batches(client, session, tokenized(lines)))
    np.save(options.output, np.concatenate([found[number] for number in sorted(found)]))
    print(f"Embedded {len(lines)} lines")


if __name__ == "__main__":
    try:
        main()
    except (clinfer.Error, OSError, UnicodeError) as failure:
        sys.exit(str(failure))
