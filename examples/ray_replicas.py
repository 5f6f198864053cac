"""Serves replicas of a language model behind one address: python examples/ray_replicas.py MODEL --replicas 2

Each replica opens the model on its own node's best device. Needs `pip install 'ray[serve]'`, and joins the cluster that
RAY_ADDRESS names, if any.
"""

import argparse
import signal

import ray
from ray import serve

import clinfer


def start(model: str, replicas: int, port: int) -> None:
    @serve.deployment(num_replicas=replicas, max_ongoing_requests=128, ray_actor_options={"num_cpus": 0})
    @serve.ingress(lambda: clinfer.server.app(model))
    class Replica:
        pass

    ray.init(include_dashboard=False)
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    serve.run(Replica.bind())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an hf: name, or a path that every node can read")
    parser.add_argument("--replicas", type=int, default=2)
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()
    start(options.model, options.replicas, options.port)
    signal.pause()
