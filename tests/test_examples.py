import os

import numpy as np
import pytest
from distributed import Client

import clinfer
from examples.embed_corpus import embed_batches
from tests.models import parse


@pytest.mark.slow
def test_a_corpus_loses_no_row_when_a_worker_dies(case):
    table, inputs = case.array([50, 8]), "int64[B, T] input_ids, int64[B, T] attention_mask, int64[B, T] token_type_ids"
    model = parse(f"({inputs}) => (float[B, T, 8] y)", "rows = Gather(table, input_ids) y = Tanh(rows)", table=table)
    tokens = np.random.default_rng(0).integers(0, 50, (300, 4, 6))
    batches, found = [(each, np.ones_like(each)) for each in tokens], {}
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        before = client.run(os.getpid)
        for number, vectors in embed_batches(client, clinfer.InferenceSession(model), batches):
            found[number] = vectors
            if len(found) == 10:
                busiest = max(client.has_what().items(), key=lambda pair: len(pair[1]))[0]
                os.kill(before[busiest], 9)
        assert before[busiest] not in client.run(os.getpid).values()
    sums = np.tanh(table[tokens]).sum(axis=2)
    wanted = sums / np.linalg.norm(sums, axis=2, keepdims=True)
    np.testing.assert_allclose([found[number] for number in range(len(batches))], wanted, atol=1e-5)
